"""Several models as one, and choosing among them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from augtta.models.activations import Activation, as_logits, noise_like
from augtta.models.outputs import ModelOutput
from augtta.models.preprocessing import Preprocessing
from augtta.models.wrappers import Combination, members_of, unwrap
from augtta.regularize.borrowing import evaluating


def _check_class_order(members: Iterable[nn.Module]) -> None:
    """Models from `load_model` may know their classes."""
    heads = [head.names for member in members if (head := vars(unwrap(member)).get("head_classes"))]
    for names in heads[1:]:
        if names != heads[0] and sorted(names) == sorted(heads[0]):
            raise ValueError(
                f"The members have their classes in different orders, {heads[0][:5]} and {names[:5]}, so their "
                "outputs cannot be averaged. Put the rows of their last layers in one order."
            )


class Ensemble(Combination):
    """The ``members`` are models with the same outputs, whose predictions are averaged with ``weights``.

    Give it to `TTA`, which cuts each member's views at that member's size and normalisation, for any task. Called by
    itself, it takes a batch that is ready for all members, and gives their mean class probabilities.
    """

    def __init__(self, members: Iterable[nn.Module], weights: Sequence[float] | None = None) -> None:
        super().__init__()
        if isinstance(members, nn.Module) and not isinstance(members, nn.ModuleList):
            raise TypeError("Give an Ensemble a list of models: Ensemble([first, second]).")
        members = list(members)
        weights = [1.0] * len(members) if weights is None else list(map(float, weights))
        if not members or len(weights) != len(members) or not all(0 < weight < math.inf for weight in weights):
            raise ValueError(
                f"Expected one or more members and a weight above 0 for each, got {len(members)} and {weights}."
            )
        pairs = [
            (model, share * weight / sum(weights))
            for member, weight in zip(members, weights, strict=True)
            for model, share in members_of(member)
        ]
        self.members = nn.ModuleList(model for model, _ in pairs)
        self.weights = tuple(share for _, share in pairs)
        self._activations: dict[nn.Module, Activation] = {}
        _check_class_order(self.members)

    @staticmethod
    def top_k(members: Sequence[nn.Module], scores: Sequence[float], k: int) -> "Ensemble":
        """The ``k`` of the ``members`` with the highest ``scores``, such as their accuracies in cross-validation."""
        if len(scores) != len(members) or not 1 <= k <= len(members) or any(map(math.isnan, scores)):
            raise ValueError(f"Expected a score for each of the {len(members)} members, and a k from 1 to that number.")
        return Ensemble(members[index] for index in sorted(range(len(members)), key=lambda index: -scores[index])[:k])

    @staticmethod
    def greedy(members: Sequence[nn.Module], predictions: Sequence[Tensor], labels: Tensor) -> "Ensemble":
        """Start from the best of the ``members``, and add the one that lowers the log loss most, until none does.

        ``predictions`` are each member's (N,K) probabilities or logits for images that none of them was trained on, and
        ``labels`` are the classes of those images.
        """
        labels = torch.as_tensor(labels).cpu()
        predictions = [torch.as_tensor(own) for own in predictions]
        if len(predictions) != len(members) or any(p.ndim != 2 or p.shape[:1] != labels.shape for p in predictions):
            raise ValueError(f"Expected (N,K) predictions from each of the {len(members)} members, and (N,) labels.")
        if labels.is_floating_point() or not 0 <= labels.min() <= labels.max() < predictions[0].shape[1]:
            raise ValueError(f"The labels must be class indices, from 0 to {predictions[0].shape[1] - 1}.")
        likelihoods = torch.stack(
            [as_logits(p.detach().cpu()).softmax(1).gather(1, labels[:, None].long())[:, 0] for p in predictions]
        )
        chosen: list[int] = []
        lowest = math.inf
        while len(chosen) < len(members):
            means = (likelihoods[chosen].sum(0) + likelihoods) / (len(chosen) + 1)
            losses = -means.clamp_min(1e-30).log().mean(1)
            losses[losses.isnan()] = math.inf
            losses[chosen] = math.inf
            if not losses.min() < lowest:
                break
            lowest = float(losses.min())
            chosen.append(int(losses.argmin()))
        if not chosen:
            raise ValueError("No member's predictions are finite.")
        return Ensemble(members[index] for index in chosen)

    def forward(self, x: Any) -> Tensor:
        needs = {(p.size, p.mean, p.std) for p in map(Preprocessing.of, self.members) if p.mean}
        if len(needs) > 1:
            raise ValueError(
                'The members differ in input size or normalisation. Give raw images to TTA(ensemble, "center").'
            )
        probs = [self._logits(member, x).softmax(1) for member in self.members]
        if probs[0].shape[1] == 1:
            raise ValueError('A softmax over one class is always 1. Use TTA(ensemble, "center", task=...).')
        return torch.stack([own * weight for own, weight in zip(probs, self.weights, strict=True)]).sum(0)

    def _logits(self, member: nn.Module, x: Tensor) -> Tensor:
        def probe() -> Tensor:
            with evaluating(member), torch.no_grad():
                return ModelOutput.of(member(noise_like(x))).scores

        outputs = ModelOutput.of(member(x))
        outputs.check_main(unwrap(member))
        return self._activations.setdefault(member, Activation()).logits(outputs.scores, probe)
