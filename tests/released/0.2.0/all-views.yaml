# A comment.
version: 1
views:
- center@42
- scales: [1, 1.25]
  flips: [none, horizontal]
weights: [2.0, 1.0, 1.0, 1.0, 3.0]
merge: logits
temperature: 0.9
input:
  size: 28
  resize: 32
  interpolation: bicubic
  mean: [0.0, 0.0, 0.0]
  std: [1.0, 1.0, 1.0]
