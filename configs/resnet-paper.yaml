# The ResNet recipe with AlexNet's colour noise, as the paper trains.
version: 1
ops:
  - ScaleJitterCrop: {size: 224, short_side: [256, 480]}
  - RandomHorizontalFlip
  - PCALighting: {std: 0.1}
  - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
