"""Boxes, outlines and keypoints from COCO, YOLO and VOC files."""
