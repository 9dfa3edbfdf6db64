"""(B,K,h,w) maps of keypoints. They are merged as a segmenter's are, but a mirror is known to swap some of them."""

from augtta.tasks.segmentation import Segmentation


class Heatmaps(Segmentation):
    keys = ("heatmaps",)
    sided = True
