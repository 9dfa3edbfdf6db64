"""Which columns of a table are the labels, and which of its rows are wanted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from augtta.data.cells import Condition
from augtta.data.sources.labels import LabelTypes, as_floats, class_names, named, type_of, with_indices, with_labels
from augtta.data.sources.protocol import Source

LabelColumn = str | Sequence[str] | Mapping[str, str | Sequence[str]] | None
"""One column; several, which become one row of floats for each image; or such for each of several named targets."""

Cells = Mapping[str | None, Sequence[Any]]
"""By heading. None stands for the one column that can be the label."""


@dataclass(frozen=True)
class Columns:
    """What is asked of a label file, or of the tables within shards."""

    label_column: LabelColumn = None
    label_type: LabelTypes = None
    conditions: Sequence[Condition] = ()
    image_column: str | None = None

    @property
    def _targets(self) -> Mapping[Any, Any]:
        """Each target's column or columns. The only target has no name."""
        return self.label_column if isinstance(self.label_column, Mapping) else {None: self.label_column}

    @property
    def headings(self) -> list[str | None]:
        """Of all columns that hold labels."""
        listed = (own if _is_several(own) else [own] for own in self._targets.values())
        return list(dict.fromkeys(heading for own in listed for heading in own))

    @property
    def lists(self) -> list[str | None]:
        """Of the columns whose cells each list any number of labels."""
        single = {target: own for target, own in self._targets.items() if not _is_several(own)}
        return [own for target, own in single.items() if type_of(self.label_type, target) == "multilabel"]

    def label(self, source: Source, cells: Cells, other_cells: Cells, names: Cells | None = None) -> Source:
        """The source with its labels. The cells of the other rows count as classes too, so that all folds agree.

        ``names`` has the classes of columns whose cells are indices.
        """
        parts = {}
        for target, own in self._targets.items():
            kind = type_of(self.label_type, target)
            if not _is_several(own):
                if names and own in names and kind != "float":
                    parts[target] = with_indices(source, cells[own], names[own])
                else:
                    parts[target] = with_labels(source, cells[own], kind, other_cells[own])
                continue
            advice = f"Columns in a list must hold numbers. For named targets, pass {dict(zip(own, own, strict=True))}."
            matrix = torch.stack([as_floats(source, cells[heading], advice) for heading in own], 1)
            parts[target] = replace(with_labels(source, matrix, kind), classes=list(own), numbered=False)
        return parts[None] if None in parts else named(source, parts)

    def has_several(self, target: str | None) -> bool:
        """Whether a target has a list of columns, whose order is then that of its classes."""
        return _is_several(self._targets[target])

    def classes_among(self, target: str | None, cells: Cells) -> list[str]:
        """The sorted classes that another table's cells give a target."""
        return class_names(cells[self._targets[target]], type_of(self.label_type, target))


def _is_several(columns: Any) -> bool:
    return not (columns is None or isinstance(columns, str))
