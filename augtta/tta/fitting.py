"""Learning the views' weights and a temperature from labelled images."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from augtta.tta.policy import Policy
from augtta.tta.tasks import EXCLUDED

MAX_VALUES = 2**28
"""The most logits that a fit holds."""
_PRIOR = 2.0
"""The precision of a normal prior on the log weights and the log temperature, so that few images move them little."""


def fit(policy: Policy, logits: Tensor, labels: Tensor, order: np.ndarray, shares: np.ndarray) -> Policy:
    """The policy with the weights and temperature of the lowest log loss.

    ``logits`` are (N,S,M,K), ``order`` gives each step's view, and ``shares`` each member's weight.
    """
    if policy.merge == "vote":
        raise ValueError('A vote has no log loss to lower. Fit with merge="learned".')
    valid = labels.shape == logits.shape[:1] and not labels.is_floating_point()
    if not (valid and 0 <= labels.min() <= labels.max() < logits.shape[3]):
        raise ValueError(
            f"Expected an integer label from 0 to {logits.shape[3] - 1} for each of the {len(logits)} images."
        )
    if (logits[torch.arange(len(labels)), 0, 0, labels.long()] <= EXCLUDED).any():
        raise ValueError("Some labels are not among classes=.")
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(logits.device.type, enabled=False):
        logits, labels = logits.flatten(1, 2).clone(), labels.to(logits.device, torch.long, copy=True)
        steps, members = torch.tensor(order, device=logits.device), logits.new_tensor(shares).log()
        values = logits.new_zeros(int(order.max()) + 2, requires_grad=True)  # log weights, then the log temperature
        optimiser = torch.optim.LBFGS([values], max_iter=50, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            weights, sharpness = (values[steps, None] + members).flatten().log_softmax(0), (-values[-1]).exp()
            if policy.merge == "probs":
                own = (logits * sharpness).log_softmax(2)[torch.arange(len(labels)), :, labels]
                total = -(own + weights).logsumexp(1).mean()
            else:
                total = functional.cross_entropy(torch.einsum("nsk,s->nk", logits, weights.exp() * sharpness), labels)
            total = total + _PRIOR / 2 * values.square().sum() / len(labels)
            optimiser.zero_grad()
            total.backward()
            return total.detach()

        optimiser.step(loss)
    *weights, temperature = (
        float(f"{value:.4g}") for value in (*values.detach()[:-1].softmax(0), values.detach()[-1].exp())
    )
    return replace(policy, weights=tuple(weights), temperature=temperature)
