"""Where a pipeline's time goes."""

import collections
import time
from collections.abc import Callable, Sequence

import torch

from augtta.pipeline.library import Call, library_of
from augtta.pipeline.plan import Fused, Part, apply
from augtta.pipeline.targets import Bundle

Apply = Callable[[Sequence[tuple[str, Part]], Bundle, str], None]

_DRAWS = 5


def time_parts(augment: Callable[[int, Apply], object]) -> str:
    """A line for each fused run and each op in its own library, the slowest first.

    ``augment(number, apply)`` augments one batch by the draw of that number.
    """
    seconds: dict[tuple[str, object], float] = collections.defaultdict(float)

    def timed(parts: Sequence[tuple[str, Part]], bundle: Bundle, backend: str) -> None:
        for name, part in parts:
            start = _now(bundle)
            apply([(name, part)], bundle, backend)
            seconds[_label(name, part), getattr(part, "op", None)] += _now(bundle) - start

    with torch.no_grad():
        for number in range(_DRAWS):  # so that all that these draws need is compiled
            augment(number, timed)
        seconds.clear()
        start = time.perf_counter()
        for number in range(_DRAWS):
            augment(number, timed)
        total = time.perf_counter() - start
    rows = [(spent, label) for (label, _), spent in seconds.items()]
    rows.append((total - sum(seconds.values()), "reading the batch, drawing, and gathering the results"))
    lines = [f"{spent / _DRAWS * 1e3:9.2f} ms {spent / total:4.0%}  {label}" for spent, label in sorted(rows)[::-1]]
    return "\n".join([f"A batch takes {total / _DRAWS * 1e3:.2f} ms, over {_DRAWS} draws:", *lines])


def _label(name: str, part: Part) -> str:
    if isinstance(part, Fused):
        return f"fused: {', '.join(part.ops) or 'writing the result'}"
    return f"{name} in {library_of(part.op)}" if isinstance(part, Call) else name


def _now(bundle: Bundle) -> float:
    if bundle.images is not None and bundle.images.device.type != "cpu":
        torch.accelerator.synchronize(bundle.images.device)
    return time.perf_counter()
