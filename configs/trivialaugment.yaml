# The standard recipe with TrivialAugment (Müller and Hutter 2021) and random erasing.
version: 1
ops:
  - RandomResizedCrop: {size: 224}
  - RandomHorizontalFlip
  - TrivialAugment
  - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
  - Erasing: {p: 0.1}
