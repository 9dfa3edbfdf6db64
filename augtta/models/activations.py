"""Telling probabilities from logits, so that no softmax is taken twice and none is left out."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from augtta.devices import move

_PROBE_ROWS = 4


def distributions(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Two (B,) flags: the rows that are distributions along axis 1, and those that are not. One with a NaN is neither.

    A sum may miss 1 by the precision that the row seems to have been computed in.
    """
    top = scores.amax(1).float()
    total = scores.sum(1, dtype=torch.float32)
    slack = torch.where(top.half() == top, 1e-3, 1e-4).masked_fill(top.bfloat16() == top, 8e-3)
    fitting = ((scores.amin(1) >= 0) & ((total - 1).abs() <= slack)).reshape(scores.shape[0], -1)
    unknown = total.isnan().reshape(scores.shape[0], -1)
    other = ~(fitting | unknown).all(1)
    return fitting.any(1) & ~other, other


def log_of(probs: Tensor) -> Tensor:
    """Finite float32 logits."""
    return probs.float().clamp_min(torch.finfo(torch.float32).tiny).log()


def as_logits(table: Tensor) -> Tensor:
    """Float32 logits from all of one model's predictions, which are probabilities if every row is."""
    return table.float() if distributions(table)[1].any() else log_of(table)


def noise_like(x: Tensor) -> Tensor:
    """A few inputs of the form of ``x``'s rows, always the same, on which to try a model."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.rand(_PROBE_ROWS, *x.shape[1:], generator=generator, device="cpu")
    noise[_PROBE_ROWS // 2 :] = 4 * noise[_PROBE_ROWS // 2 :] - 2  # the range of normalised pixels
    return move(noise.to(x.dtype), x.device)


@dataclass
class Activation:
    """Whether one model ends in a softmax. That is a fact of the model, so it never depends on the images at hand."""

    probabilities: bool = False
    _checked: bool = False

    def logits(self, scores: Tensor, probe: Callable[[], Tensor] | None) -> Tensor:
        """Float32 logits. ``probe`` gives the model's scores for noise; None says that they are probabilities."""
        if torch.compiler.is_compiling() or torch.jit.is_tracing():  # a graph can neither probe nor raise
            return self._in_graph(scores, probe is None)
        if self._checked and not scores.is_cpu:  # looking again would wait for the device in every step
            if not self.probabilities:
                return scores.float()
            return log_of(scores).masked_fill(_rows(distributions(scores)[1], scores), torch.nan)
        if probe and not self.probabilities and (scores.amin(tuple(range(1, scores.ndim))) < 0).all():
            self._checked = True  # no row can be a distribution, which is far quicker to see than whether one is
            return scores.float()
        fitting, other = (bool(flags.any()) for flags in distributions(scores))
        if probe is None:
            if other:
                raise ValueError('activation="none" needs probabilities that sum to 1, and the model returned others.')
            self.probabilities = True
        elif other if self.probabilities else fitting:  # logits may sum to 1 by chance, but not for noise too
            self.probabilities = not distributions(probe())[1].any()
            if self.probabilities and other:
                raise ValueError(
                    "The model's outputs sum to 1 for some images and not for others. "
                    'Pass activation="softmax" if they are logits.'
                )
        self._checked = fitting or other
        return log_of(scores) if self.probabilities else scores.float()

    def _in_graph(self, scores: Tensor, stated: bool) -> Tensor:
        if stated or self._checked:
            return log_of(scores) if stated or self.probabilities else scores.float()
        return torch.where(_rows(distributions(scores)[0], scores), log_of(scores), scores.float())


def _rows(flags: Tensor, like: Tensor) -> Tensor:
    return flags.view(-1, *[1] * (like.ndim - 1))
