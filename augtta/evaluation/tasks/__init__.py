"""One file for each task of the command line: how its predictions are scored, written and shown."""

from augtta.evaluation.tasks import base, classification, detection, multilabel, regression, segmentation

SCORERS: dict[str, type[base.Scorer]] = {
    "classification": classification.ClassScorer,
    "binary": classification.BinaryScorer,
    "multilabel": multilabel.LabelScorer,
    "regression": regression.NumberScorer,
    "segmentation": segmentation.MaskScorer,
    "detection": detection.BoxScorer,
}
