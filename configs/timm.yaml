# timm's usual recipe, as DeiT, Swin and ConvNeXt train with it: rand-m9-mstd0.5-inc1, and erasing with noise.
version: 1
ops:
  - ResizedCrop: {size: 224, resample: bicubic, align_corners: false}
  - RandomHorizontalFlip
  - TimmRandAugment:
      edits: [AutoContrast, Equalize, Invert, PosterizeIncreasing, SolarizeIncreasing, SolarizeAdd,
              BrightnessIncreasing, ColorIncreasing, ContrastIncreasing, SharpnessIncreasing,
              Rotate, ShearX, ShearY, TranslateXRel, TranslateYRel]
      magnitude: 9
      magnitude_std: 0.5
      resample: bicubic
      fill: [0.485, 0.456, 0.406]
  - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
  - Erasing: {scale: [0.02, 0.3333], ratio: [0.3, 3.3333], fill: normal, p: 0.25}
