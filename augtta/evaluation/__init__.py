"""Measuring a classifier under test-time augmentation."""
