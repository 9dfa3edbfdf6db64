"""Training pipelines: Kornia modules in, fused runs out."""
