version: 1
views: [10crop]
merge: probs
temperature: 1.0
threshold: 0.6
input:
  size: 28
  resize: 32
  interpolation: bicubic
  mean: [0.0, 0.0, 0.0]
  std: [1.0, 1.0, 1.0]
