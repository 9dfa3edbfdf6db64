# Mosaic (Bochkovskiy et al. 2020), then a random scale and shift, a flip and colour jitter, as YOLO detectors train.
# The mosaic is twice the result's size, but is never drawn: all of this is one resampling of the four sources.
version: 1
min_visibility: 0.1
ops:
  - Mosaic: {size: 1280, fill: 0.447}
  - Affine: {scale: [0.5, 1.5], translate_x: 0.05, translate_y: 0.05, fill: 0.447, p: 1.0}
  - CenterCrop: {size: 640}
  - RandomHorizontalFlip
  - DropBoxes: {min_width: 2, min_height: 2}
  - ColorJitter: {brightness: 0.4, saturation: 0.7, hue: 0.015}
