# The standard recipe, then rotation and strong colour jitter.
version: 1
ops:
  - RandomResizedCrop: {size: 224}
  - RandomHorizontalFlip
  - RandomRotation: {degrees: 15, p: 1}
  - ColorJitter: {brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1}
  - RandomGrayscale: {p: 0.2}
  - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
