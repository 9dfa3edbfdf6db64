"""One evaluation: a model and labelled data that have been checked against each other."""

from collections.abc import Mapping

import numpy as np
import torch

from augtta.data.sources import Source
from augtta.evaluation.report import Report
from augtta.evaluation.scoring import Advance, score
from augtta.evaluation.subject import Subject
from augtta.models.classes import match_classes
from augtta.tta.setting import Setting


def check_labels(source: Source) -> torch.Tensor:
    """The source's class indices, if every image has one."""
    if source.labels is None or not source.classes:
        raise ValueError("The data has no labels. To label it, use augtta predict.")
    if source.labels.min() < 0:
        raise ValueError(
            f"{source.name(int(source.labels.argmin()))} has a negative label. Leave out the rows of unlabelled images."
        )
    return source.labels


class Evaluation:
    """With ``only_present``, the model chooses only among the classes that the data has."""

    def __init__(self, source: Source, subject: Subject, only_present: bool = False) -> None:
        self.source, self.subject, head, labels = source, subject, subject.head, check_labels(source)
        found, self.matched = match_classes(
            source.classes, labels.unique().tolist(), head, source.numbered, source.doubt
        )
        self.labels = torch.tensor([found.get(index, -1) for index in range(len(source.classes))])[labels]
        """Each image's class, as an output of the model."""
        self.present, self.class_names = sorted(set(found.values())), head.names
        if not head.aliases:
            for index, output in found.items():
                self.class_names[output] = source.classes[index]
        subject.tta.task.classes = self.present if only_present else None
        self.classes_scored = len(self.present) if only_present else head.count

    def run(
        self,
        settings: Mapping[str, Setting],
        keep_probs: bool = False,
        advance: Advance = lambda count: None,
        subset: np.ndarray | None = None,
        keep_partial: bool = False,
    ) -> Report:
        """Score the settings on all images, or on the ``subset`` of their indices.

        With ``keep_partial``, an error in mid-run is left in the report for the caller to raise.
        """
        source, labels = (
            (self.source, self.labels) if subset is None else (self.source.take(subset), self.labels[subset])
        )
        scored = score(self.subject, settings, source, labels, 1, keep_probs, advance)
        if scored.failure is not None and not keep_partial:
            raise scored.failure
        merge = next(iter(settings.values())).policy.merge
        about = self.subject.about() | {"merge": merge, "classes_scored": self.classes_scored}
        return Report(scored, source, self.class_names, self.subject.names, about, assumptions=self.subject.assumptions)
