# Scale jitter from half to double, crop, flip and colour jitter. Padding gets the ignore index 255.
version: 1
mask_fill: 255
ops:
  - ScaleJitterCrop: {size: 512, short_side: [256, 1024]}
  - RandomHorizontalFlip
  - ColorJitter: {brightness: 0.25, contrast: 0.25, saturation: 0.25, hue: 0.05, p: 0.5}
  - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
