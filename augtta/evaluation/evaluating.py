"""One evaluation: a model and labelled data that have been checked against each other."""

from collections.abc import Mapping

import numpy as np
import torch

from augtta.data.sources import Source
from augtta.evaluation.loaded_model import LoadedModel, ModelRequest
from augtta.evaluation.report import Report
from augtta.evaluation.scoring import Advance, score
from augtta.models.classes import match_classes
from augtta.tta.policy import Policy


class Evaluation:
    """With ``only_present``, the model chooses only among the classes that the data has."""

    def __init__(self, source: Source, request: ModelRequest, only_present: bool = False) -> None:
        if source.labels is None or not source.classes:
            raise ValueError("The data has no labels. To label it, use augtta predict.")
        if source.labels.min() < 0:
            name = source.name(int(source.labels.argmin()))
            raise ValueError(f"{name} has a negative label. Leave out the rows of unlabelled images.")
        self.source = source
        self.model = model = LoadedModel(request)
        used = source.labels.unique().tolist()
        found, self.matched = match_classes(source.classes, used, model.head, source.numbered, source.doubt)
        # Each image's class, as an output of the model.
        self.labels = torch.tensor([found.get(index, -1) for index in range(len(source.classes))])[source.labels]
        self.present = sorted(set(found.values()))
        self.class_names = model.head.names
        if not model.head.aliases:
            for index, output in found.items():
                self.class_names[output] = source.classes[index]
        if only_present:
            model.keep_classes(self.present)
        self.classes_scored = len(self.present) if only_present else model.head.count

    def run(
        self,
        policies: Mapping[str, Policy],
        advance: Advance,
        keep_probs: bool = False,
        subset: np.ndarray | None = None,
    ) -> Report:
        """Score the policies on all images, or on the ``subset`` of their indices.

        An error in mid-run is left in the report for the caller to raise.
        """
        source = self.source if subset is None else self.source.take(subset)
        labels = self.labels if subset is None else self.labels[subset]
        scored = score(self.model, policies, source, advance, labels, keep_probs=keep_probs)
        about = {"merge": next(iter(policies.values())).merge, "classes_scored": self.classes_scored}
        return Report(scored, source, self.model, self.class_names, self.model.about() | about)
