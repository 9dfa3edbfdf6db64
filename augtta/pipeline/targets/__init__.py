"""What travels with the images."""

from augtta.pipeline.targets.bundle import Bundle, Target, as_given
from augtta.pipeline.targets.coordinates import Boxes, Keypoints
from augtta.pipeline.targets.rasters import Masks, Pixels, as_mask

__all__ = ["Boxes", "Bundle", "Keypoints", "Masks", "Pixels", "Target", "as_given", "as_mask"]
