"""Choosing the fastest form of a model while it runs, where the work to come repays the set-up."""

import collections
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten

from augtta.checks import summary
from augtta.devices import wait_for
from augtta.regularize.borrowing import fingerprint
from augtta.tta.forms import FORMS, Form, Forward, computing_dtype

Size = tuple[int, int]
PLAIN = "the model as it is"

_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 6e-2}
_FULL_TOLERANCE = 1e-4
"""How far an output may be from the plain model's, as a share of that one's largest value."""
_LEAST_GAIN = 1.05
_FIRST_PASSES = 2
"""Of a size, before anything is tried for it. The very first also warms up."""
_TRIAL_PASSES = 2
_TIMING_SHARE = 0.01
"""Of the time to come, that may go into timing a form more than once."""
_MOST_TIMINGS = 5
_MOST_SIZES = 4  # that get a form of their own, since each holds the weights again


@dataclass
class Workload:
    """One model's work, from which to tell how much is left."""

    expected: int = 0
    """Images, those so far included."""
    images: int = 0
    """Those so far."""
    planned: dict[Size, float] = field(default_factory=lambda: collections.defaultdict(float))
    """How many pictures of each size they are likely to ask for."""
    done: collections.Counter[Size] = field(default_factory=collections.Counter)

    def pixels_to_come(self, size: Size | None) -> float:
        """In pictures of one size, or of all. Where the end is not known, as much is to come as has been."""
        if size is None:
            return sum(map(self.pixels_to_come, self.planned))
        planned = self.planned[size]
        waiting = max(planned - self.done[size], 0)
        if self.images > self.expected:
            return math.prod(size) * max(waiting, self.done[size])
        return math.prod(size) * (waiting + planned * (self.expected / max(self.images, 1) - 1))


class _Choice(NamedTuple):
    description: str
    forward: Forward
    speed: float
    """As a multiple of the plain model's."""


class Chooser:
    """Runs one model's passes. A form takes over once it has given the same output as the model, in less time."""

    def __init__(self, forms: Sequence[Form] = FORMS, clock: Callable[[], float] = time.perf_counter) -> None:
        self.workload = Workload()
        self._forms = forms
        self._clock = clock
        self._weights: list[Any] | None = None
        self._setting: tuple | None = None
        self._forget()

    def _forget(self) -> None:
        self._chosen: dict[Size | None, _Choice] = {}  # under None, the one for all other sizes
        self._used: dict[str, None] = {}  # the descriptions of those that have run
        self._tried: set[tuple[str, Size | None]] = set()
        self._rejections: dict[str, str] = {}
        self._passes = collections.Counter[Size]()
        self._rates: list[float] = []  # the plain model's seconds a pixel, in the largest passes
        self._timed_pixels = 0

    def __reduce__(self) -> tuple:
        return Chooser, ()

    def follow(self, model: nn.Module) -> None:
        """Start anew if the model has changed, since the forms hold copies of its weights."""
        weights = fingerprint(model)
        if self._weights not in (None, weights):
            self._forget()
            self.workload = Workload()
        self._weights = weights

    def __str__(self) -> str:
        rejected = "; ".join(f"{name}: {reason}" for name, reason in self._rejections.items())
        if not (self._chosen or rejected):
            return f"{PLAIN} (no other form would repay its set-up)"
        return "; ".join(self._used or [PLAIN]) + (f" ({rejected})" if rejected else "")

    def __call__(self, model: nn.Module, pictures: Tensor) -> Any:
        count, channels, height, width = pictures.shape
        size = height, width
        setting = channels, pictures.device, pictures.dtype, computing_dtype(pictures)
        if setting != self._setting:
            self._setting = setting
            self._forget()
        self.workload.done[size] += count
        self._passes[size] += 1
        pixels = count * height * width
        if not self._chosen and pixels > 2 * self._timed_pixels:
            self._timed_pixels = pixels
            self._rates = []
        if len(self._rates) < _FIRST_PASSES:
            output, seconds = self._timed(model, pictures)
            self._rates.append(seconds / pixels)
            return output
        # A small pass says little of a form's speed.
        if 2 * pixels >= self._timed_pixels and (form := self._worth_trying(model, pictures, size)):
            return self._try(form, model, pictures, size)
        choice = self._choice(model, size)
        if choice.forward is not model:
            self._used[choice.description] = None
        return choice.forward(pictures)

    def _choice(self, model: nn.Module, size: Size | None) -> _Choice:
        """The fastest so far for pictures of a size, or for any."""
        fitting = [self._chosen[key] for key in (size, None) if key in self._chosen]
        return max(fitting, key=lambda choice: choice.speed, default=_Choice(PLAIN, model, 1.0))

    def _worth_trying(self, model: nn.Module, pictures: Tensor, size: Size) -> Form | None:
        rate = min(self._rates) / self._choice(model, size).speed
        trial = _TRIAL_PASSES * rate * len(pictures) * math.prod(size)
        has_room = len(self._chosen.keys() - {None}) < _MOST_SIZES and self._passes[size] > _FIRST_PASSES
        for form in self._forms:
            key = None if form.any_size else size
            if (form.name, key) in self._tried or form.name in self._rejections or not (form.any_size or has_room):
                continue
            saved = form.saving * rate * self.workload.pixels_to_come(key) - trial - form.seconds
            if saved > 0 and saved > form.seconds_per_module * sum(1 for _ in model.modules()):
                self._tried.add((form.name, key))
                if form.suits(model, pictures):
                    return form
        return None

    def _try(self, form: Form, model: nn.Module, pictures: Tensor, size: Size) -> Any:
        """Keep the form if it proves itself on these pictures. Returns the plain model's output for them."""
        wanted, seconds = self._timed(model, pictures.clone())  # a model may write to its input
        key = None if form.any_size else size
        try:
            if any(module._forward_hooks for module in model.modules()):
                raise ValueError("the model has hooks")
            forward = form.make(model, pictures)
            error = difference(forward(pictures.clone()), wanted)
            if not error <= _tolerance(pictures):
                raise ValueError(f"its outputs differ by {error:.0e}")
            budget = _TIMING_SHARE * min(self._rates) * self.workload.pixels_to_come(key)
            speed = self._race(model, forward, pictures, seconds, budget)
            if speed < _LEAST_GAIN * self._choice(model, key).speed:
                raise ValueError("no faster")
        except Exception as failure:  # whatever a model trips in an exporter or a compiler, it still runs as it is
            self._rejections[form.name] = _reason(failure)
        else:
            name = form.name if form.any_size else f"{form.name} at {size[0]}×{size[1]}"
            description = f"{name}, {speed:.1f}× as fast as the plain model and within {error:.0e} of it"
            self._chosen[key] = _Choice(description, forward, speed)
        return wanted

    def _timed(self, forward: Forward, pictures: Tensor) -> tuple[Any, float]:
        wait_for(pictures.device)
        start = self._clock()
        output = forward(pictures)
        wait_for(pictures.device)
        return output, self._clock() - start

    def _race(self, model: nn.Module, forward: Forward, pictures: Tensor, seconds: float, budget: float) -> float:
        """How many times as fast the form is as the model, which has taken ``seconds`` once.

        They take turns, so that a busy moment hits both, for as long as the ``budget`` of seconds lasts.
        """
        plain = [seconds]
        own = [self._timed(forward, pictures.clone())[1]]
        while sum(plain) + sum(own) < budget and len(own) < _MOST_TIMINGS:
            plain.append(self._timed(model, pictures.clone())[1])
            own.append(self._timed(forward, pictures.clone())[1])
        return min(plain) / min(own)


def difference(output: Any, wanted: Any) -> float:
    """The largest difference in any entry, as a share of its largest value. Infinite if their forms differ."""
    leaves, structure = tree_flatten(output)
    wanted_leaves, wanted_structure = tree_flatten(wanted)
    if structure != wanted_structure:
        return math.inf
    largest = 0.0
    for own, other in zip(leaves, wanted_leaves, strict=True):
        if not isinstance(other, Tensor):
            continue
        if own.shape != other.shape or not torch.equal(own.isfinite(), other.isfinite()):
            return math.inf
        if other.numel():
            got, reference = (values.float().nan_to_num(0, 0, 0) for values in (own, other))
            largest = max(largest, float((got - reference).abs().max() / reference.abs().max().clamp_min(1e-30)))
    return largest


def _tolerance(pictures: Tensor) -> float:
    """CUDA's default for convolutions of float32 is TF32, which has the precision of float16."""
    dtype = computing_dtype(pictures)
    cudnn: Any = torch.backends.cudnn
    if pictures.is_cuda and dtype == torch.float32 and cudnn.conv.fp32_precision == "tf32":
        dtype = torch.float16
    return _TOLERANCES.get(dtype, _FULL_TOLERANCE)


def _reason(failure: Exception) -> str:
    if type(failure) is ValueError:
        return str(failure).partition("\n")[0].removesuffix(".")
    return summary(failure)
