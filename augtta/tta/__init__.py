"""Test-time augmentation: fixed views of an image, through a model, merged."""
