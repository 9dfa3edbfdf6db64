"""What travels with the images."""

from augtta.pipeline.targets.boxes import Boxes
from augtta.pipeline.targets.bundle import Bundle, Paste, Target, as_given
from augtta.pipeline.targets.keypoints import Keypoints
from augtta.pipeline.targets.objects import Objects
from augtta.pipeline.targets.polygons import Polygons
from augtta.pipeline.targets.rasters import InstanceMasks, Masks, Pixels, as_mask

__all__ = [
    "Boxes",
    "Bundle",
    "InstanceMasks",
    "Keypoints",
    "Masks",
    "Objects",
    "Paste",
    "Pixels",
    "Polygons",
    "Target",
    "as_given",
    "as_mask",
]
