"""Lowering turns one op into plan data. All knowledge of what a Kornia op means lives here."""

from augtta.pipeline.lowering import colour, counterparts, crops, filters, own, policies, targets, warps  # noqa: F401  (they register)
from augtta.pipeline.lowering.registry import lower, lowering

__all__ = ["lower", "lowering"]
