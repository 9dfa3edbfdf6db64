# The standard recipe with RandAugment (Cubuk et al. 2020).
version: 1
ops:
  - RandomResizedCrop: {size: 224}
  - RandomHorizontalFlip
  - RandAugment: {num_ops: 2, magnitude: 9}
  - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
