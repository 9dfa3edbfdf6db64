"""The CSV files and their cells."""

import re
from pathlib import Path
from typing import TextIO

NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")


def text_file(path: Path) -> TextIO:
    """Open for writing. A file's name need not be UTF-8."""
    return path.open("w", newline="", encoding="utf-8", errors="backslashreplace")


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula. A number is none."""
    formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not NUMBER.fullmatch(cell)
    return f"'{cell}" if formula else cell
