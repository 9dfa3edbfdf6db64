# ResNet's scale jitter, crop and flip (He et al. 2016).
version: 1
ops:
  - ScaleJitterCrop: {size: 224, short_side: [256, 480]}
  - RandomHorizontalFlip
  - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
