"""One file for each task: how its output is read, undone and merged. A new task is a `Task` and an entry here."""

from augtta.tasks import (
    base,
    classification,
    detection,
    embedding,
    heatmaps,
    keypoints,
    multilabel,
    regression,
    segmentation,
)

TASKS: dict[str, type[base.Task]] = {
    "classification": classification.Classification,
    "multilabel": multilabel.Multilabel,
    "regression": regression.Regression,
    "embedding": embedding.Embedding,
    "segmentation": segmentation.Segmentation,
    "heatmaps": heatmaps.Heatmaps,
    "keypoints": keypoints.KeypointDetection,
    "detection": detection.Detection,
}
