"""Pipelines as YAML files."""

from augtta.pipeline.config.file import load, presets, save
from augtta.pipeline.config.names import register_op

__all__ = ["load", "presets", "register_op", "save"]
