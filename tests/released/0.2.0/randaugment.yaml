version: 1
ops:
- RandomResizedCrop:
    size: [224, 224]
- RandomHorizontalFlip: {}
- RandAugment: {}
- Normalize:
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
