# One of DINO's local crops, of which it takes eight (Caron et al. 2021).
version: 1
ops:
  - ResizedCrop: {size: 96, scale: [0.05, 0.4], resample: bicubic, align_corners: false}
  - RandomHorizontalFlip
  - ColorJitter: {brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1, p: 0.8}
  - RandomGrayscale: {p: 0.2}
  - RandomGaussianBlur: {kernel_size: 13, sigma: [0.1, 2.0], border_type: replicate, p: 0.5}
  - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
