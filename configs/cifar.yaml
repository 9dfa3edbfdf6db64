# Pad by four, crop and flip, with CIFAR-10's statistics.
version: 1
ops:
  - RandomCrop: {size: 32, padding: 4}
  - RandomHorizontalFlip
  - Normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.247, 0.2435, 0.2616]}
