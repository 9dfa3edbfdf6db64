# Scale jitter, crop, flip and colour jitter. A box needs a quarter of itself in the crop to stay.
version: 1
min_visibility: 0.25
ops:
  - ScaleJitterCrop: {size: 640, short_side: [320, 800]}
  - RandomHorizontalFlip
  - ColorJitter: {brightness: 0.25, contrast: 0.25, saturation: 0.25, hue: 0.05, p: 0.5}
  - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
