version: 1
antialias: false
dtype: float16
channels_last: true
mask_fill: 255
min_visibility: 0.25
flip_pairs:
- [0, 1]
ops:
- RandomResizedCrop:
    size: [24, 32]
    scale: [0.3, 1.0]
- RandomHorizontalFlip: {p: 0.25}
- OneOf:
    weights: [1.0, 1.0]
    p: 0.75
    ops:
    - LensDistortion:
        k1: [-0.4, 0.4]
        k2: [-0.0, 0.0]
        p1: [-0.0, 0.0]
        p2: [-0.0, 0.0]
        k3: [-0.0, 0.0]
        p: 1.0
    - RandomGaussianBlur:
        kernel_size: 9
        sigma: [0.5, 2.0]
        p: 1.0
- Normalize:
    mean: [0.1, 0.2, 0.3]
    std: [0.4, 0.5, 0.6]
