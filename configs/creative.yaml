# The standard recipe, then one to three of seven distortions for each sample.
version: 1
ops:
  - RandomResizedCrop: {size: 224}
  - RandomHorizontalFlip
  - SomeOf:
      n: [1, 3]
      ops:  # geometry first, so that the whole mix resamples once
        - Affine: {translate_x: 0.15, translate_y: 0.15, p: 1}
        - Affine: {degrees: 25, p: 1}
        - Affine: {scale: [0.75, 1.3], scale_y: [0.75, 1.3], p: 1}
        - Affine: {shear_x: 15, shear_y: 15, p: 1}
        - LensDistortion: {k1: [-0.5, 0.7], p1: 0.03, p2: 0.03, p: 1}
        - ColorJitter: {contrast: 0.5}
        - ColorJitter: {brightness: 0.4}
  - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
