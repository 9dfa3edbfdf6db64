"""Measuring a model under test-time augmentation."""
