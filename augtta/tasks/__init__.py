"""One file for each task: how its output is read, undone and merged. A new task is a `Task` and an entry here."""

from augtta.tasks import (
    base,
    classification,
    detection,
    embedding,
    heatmaps,
    keypoints,
    masks,
    multilabel,
    regression,
    segmentation,
)

TASKS: dict[str, type[base.Task]] = {
    "classification": classification.Classification,
    "binary": multilabel.Binary,
    "multilabel": multilabel.Multilabel,
    "regression": regression.Regression,
    "embedding": embedding.Embedding,
    "segmentation": segmentation.Segmentation,
    "masks": masks.Masks,
    "heatmaps": heatmaps.Heatmaps,
    "keypoints": keypoints.KeypointDetection,
    "detection": detection.Detection,
}
