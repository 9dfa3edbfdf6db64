"""The logits of every view, from which policies are fitted and judged without running the model again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from augtta.devices import take_rows
from augtta.tta import early_exit
from augtta.tta.merging import EXCLUDED, Merge
from augtta.tta.policy import Policy
from augtta.tta.schedule import round_weights

MAX_VALUES = 2**28
"""The most logits that are held."""
_PRIOR = 2.0
"""The precision of a normal prior on the log weights and the log temperature, so that few images move them little."""


@dataclass(frozen=True, eq=False)
class ViewLogits:
    """What `TTA.view_logits` gives. In each of R rounds, all M members saw one view under one sample of their noise."""

    logits: Tensor
    """(B,R,M,K)."""
    costs: Tensor
    """(B,R) what each round costs by itself, on the CPU."""
    views: np.ndarray
    """(R,) each round's view, counted as the policy lists them."""
    shares: np.ndarray
    """(M,) each member's weight."""
    extras: Sequence[Any] = ()
    """What came next to each batch's images, such as its labels."""

    def select(self, views: Sequence[int]) -> "ViewLogits":
        """Those of a policy that has only these ``views``, in this order."""
        rounds = np.stack([np.flatnonzero(self.views == view) for view in views], 1).ravel()
        renumbered = np.arange(len(rounds)) % len(views)
        logits = take_rows(self.logits, rounds, axis=1)
        return replace(self, logits=logits, costs=self.costs[:, rounds], views=renumbered)

    def fit(self, policy: Policy, labels: Tensor) -> Policy:
        """The ``policy`` with the weights and the temperature of the lowest log loss on these ``labels``."""
        count, _, _, classes = self._finite().shape
        if policy.merge == "vote":
            raise ValueError('A vote has no log loss to lower. Fit with merge="learned".')
        valid = labels.shape == (count,) and not labels.is_floating_point()
        if not (valid and 0 <= labels.min() <= labels.max() < classes):
            raise ValueError(f"Expected an integer label from 0 to {classes - 1} for each of the {count} images.")
        if (self.logits[torch.arange(count), 0, 0, labels.long()] <= EXCLUDED).any():
            raise ValueError("Some labels are not among classes=.")
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast(self.logits.device.type, enabled=False):
            values = self._minimised(policy.merge, labels.to(self.logits.device, torch.long, copy=True))
        *weights, temperature = (float(f"{value:.4g}") for value in (*values[:-1].softmax(0), values[-1].exp()))
        return replace(policy, weights=tuple(weights), temperature=temperature)

    def _minimised(self, merge: str, labels: Tensor) -> Tensor:
        """The views' log weights, and then the log temperature."""
        logits = self.logits.flatten(1, 2).clone()
        views = torch.tensor(self.views, device=logits.device)
        members = logits.new_tensor(self.shares).log()
        values = logits.new_zeros(int(self.views.max()) + 2, requires_grad=True)
        optimiser = torch.optim.LBFGS([values], max_iter=50, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            weights = (values[views, None] + members).flatten().log_softmax(0)
            sharpness = (-values[-1]).exp()
            if merge == "probs":
                likelihoods = (logits * sharpness).log_softmax(2)[torch.arange(len(labels)), :, labels]
                total = -(likelihoods + weights).logsumexp(1).mean()
            else:
                total = functional.cross_entropy(torch.einsum("nsk,s->nk", logits, weights.exp() * sharpness), labels)
            total = total + _PRIOR / 2 * values.square().sum() / len(labels)
            optimiser.zero_grad()
            total.backward()
            return total.detach()

        optimiser.step(loss)
        return values.detach()

    def critical_thresholds(self, policy: Policy) -> Tensor:
        """For each image, the least exit threshold from which on it keeps the class of all views of ``policy``.

        The result is (B,), on the CPU.
        """
        return early_exit.critical_thresholds(self._finite(), *self._merging(policy)).cpu()

    def mean_cost(self, policy: Policy) -> float:
        """What an image costs under ``policy``, with its early exit if it has one."""
        spent = self.costs.mean(0).cumsum(0)
        if policy.threshold is None:
            return float(spent[-1])
        taken = early_exit.rounds_taken(self.logits, *self._merging(policy), policy.threshold)
        return float(spent[taken.cpu() - 1].mean())

    def _merging(self, policy: Policy) -> tuple[np.ndarray, Merge]:
        return round_weights(policy, self.views, self.shares), Merge("softmax", policy.merge, policy.temperature)

    def _finite(self) -> Tensor:
        if not self.logits.isfinite().all():
            raise ValueError("The model's outputs are not all finite.")
        return self.logits
