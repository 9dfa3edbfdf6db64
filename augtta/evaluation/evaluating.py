"""One evaluation: a model and data that have been checked against each other."""

from collections.abc import Mapping

import numpy as np

from augtta.data.sources import Source
from augtta.evaluation.loaded_model import LoadedModel, ModelRequest
from augtta.evaluation.report import Report
from augtta.evaluation.scoring import Advance, score
from augtta.evaluation.tasks import SCORERS
from augtta.evaluation.tasks.base import Scoring
from augtta.tta.policy import Policy


class Evaluation:
    """Loads the model, and chooses the scorer of its task."""

    def __init__(self, source: Source, request: ModelRequest, asked: Scoring) -> None:
        self.model = LoadedModel(request)
        self.scorer = SCORERS[self.model.task](source, self.model, asked)
        self.source = self.scorer.source
        self.model.expect(len(source))

    def run(self, policies: Mapping[str, Policy], advance: Advance, subset: np.ndarray | None = None) -> Report:
        """Run the policies on all images, or on the ``subset`` of their indices.

        An error in mid-run is left in the report for the caller to raise.
        """
        scored = score(self.scorer, policies, advance, subset)
        about = self.model.about()
        if self.scorer.asked.labelled:
            about |= {"metric": self.scorer.metric, "classes_scored": self.scorer.classes_scored}
        return Report(scored, self.scorer, about | {"merge": scored.results[0].merge})
