version: 1
ops:
- RandomResizedCrop:
    size: [224, 224]
- RandomHorizontalFlip: {}
- SomeOf:
    n: [1, 3]
    weights: [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0]
    ops:
    - Affine:
        degrees: [-0.0, 0.0]
        scale: [1.0, 1.0]
        shear_x: [-0.0, 0.0]
        shear_y: [-0.0, 0.0]
        translate_x: [-0.15, 0.15]
        translate_y: [-0.15, 0.15]
        p: 1.0
    - Affine:
        degrees: [-25, 25]
        scale: [1.0, 1.0]
        shear_x: [-0.0, 0.0]
        shear_y: [-0.0, 0.0]
        translate_x: [-0.0, 0.0]
        translate_y: [-0.0, 0.0]
        p: 1.0
    - Affine:
        degrees: [-0.0, 0.0]
        scale: [0.75, 1.3]
        scale_y: [0.75, 1.3]
        shear_x: [-0.0, 0.0]
        shear_y: [-0.0, 0.0]
        translate_x: [-0.0, 0.0]
        translate_y: [-0.0, 0.0]
        p: 1.0
    - Affine:
        degrees: [-0.0, 0.0]
        scale: [1.0, 1.0]
        shear_x: [-15, 15]
        shear_y: [-15, 15]
        translate_x: [-0.0, 0.0]
        translate_y: [-0.0, 0.0]
        p: 1.0
    - LensDistortion:
        k1: [-0.5, 0.7]
        k2: [-0.0, 0.0]
        p1: [-0.03, 0.03]
        p2: [-0.03, 0.03]
        k3: [-0.0, 0.0]
        p: 1.0
    - ColorJitter: {contrast: 0.5}
    - ColorJitter: {brightness: 0.4}
- Normalize:
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
