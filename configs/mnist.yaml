# Small turns, scales and shifts of digits. No flip, which would change a digit.
version: 1
ops:
  - Resize: {size: [28, 28], align_corners: false}
  - Affine: {degrees: 12, scale: [0.9, 1.1], shear_x: 8, translate_x: 0.08, translate_y: 0.08, p: 1}
  - Normalize: {mean: 0.1307, std: 0.3081}
