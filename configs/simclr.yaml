# One view for contrastive learning (Chen et al. 2020).
version: 1
ops:
  - RandomResizedCrop: {size: 224}
  - RandomHorizontalFlip
  - ColorJitter: {brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2, p: 0.8}
  - RandomGrayscale: {p: 0.2}
  - RandomGaussianBlur: {kernel_size: 23, sigma: [0.1, 2.0], p: 0.5}
  - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
