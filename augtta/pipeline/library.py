"""Running an op in its own library, size group by size group."""

import functools
import random
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import kornia.augmentation as K
import numpy as np
import torch
from torch import Tensor, nn

from augtta.batch import ImageBatch, all_equal
from augtta.pipeline.foreign import Foreign, Motion
from augtta.pipeline.lowering.registry import Carries, inherited
from augtta.pipeline.stream import PrivateGenerator
from augtta.pipeline.targets import Bundle, Masks, Pixels
from augtta.plan import stages
from augtta.plan.geometry import LINEAR, Geometry, compose

_STATEFUL = threading.RLock()  # Kornia's and Albumentations' ops keep their last draw on themselves

_STILL_PACKAGES = ("kornia.color", "kornia.enhance", "kornia.filters", "kornia.morphology")
_LOST = (
    "augtta cannot tell where it moves the pixels or what it does to targets, so no mask, box or keypoint can follow "
    "it. Keep this op in the data set, ahead of the pipeline"
)
_UNSEEDED = (
    "it draws from a global generator, so its draw cannot be repeated for a second image, another frame or a replay. "
    "Use an op of Kornia, torchvision or Albumentations in its place"
)


def name_of(op: nn.Module) -> str:
    """What messages call an op."""
    return op.name if isinstance(op, Foreign) else type(op).__name__


def library_of(op: nn.Module) -> str:
    """The package whose code an op runs."""
    code = op.transform if isinstance(op, Foreign) else op
    code = getattr(code, "lambd", code)  # torchvision's Lambda only calls it
    code = getattr(code, "func", code)  # so does functools.partial
    return (getattr(code, "__module__", None) or "__main__").partition(".")[0]


def mixes_samples(op: nn.Module) -> bool:
    """Whether an op or one inside it takes pixels from other samples."""
    return any(
        isinstance(part, K.MixAugmentationBaseV2) and not isinstance(part, K.RandomJigsaw) for part in op.modules()
    )


def gates_itself(op: nn.Module) -> bool:
    """Whether the op's ``p`` is left to the op."""
    return not isinstance(op, K.AugmentationBase2D | Foreign)


def carries(op: nn.Module) -> Carries:
    """Which targets can follow an op that runs in its own library."""
    if not isinstance(op, Foreign):
        return "still" if type(op).__module__.startswith(_STILL_PACKAGES) else inherited(op, "carries")
    if op.motion.still:
        return "still"
    return "all" if op.motion.resizes else "no" if op.motion.tracer is None else "masks"


def check_carries(op: nn.Module, bundle: Bundle) -> None:
    """Raise if something in the bundle would be left behind."""
    if bundle.labels and mixes_samples(op) and not isinstance(op, K.RandomTransplantation):
        raise ValueError("it mixes samples but not their labels; use augtta.MixUp or augtta.CutMix")
    if bundle.targets and carries(op) == "no" and not isinstance(op, K.RandomTransplantation):
        raise ValueError(_LOST)
    if carries(op) == "masks" and not all(isinstance(target, Masks | Pixels) for target in bundle.targets.values()):
        cause = f", since it is not fused because of {op.reason}" if isinstance(op, Foreign) and op.reason else ""
        raise ValueError(f"it can carry masks and images, but not boxes or keypoints{cause}")


@dataclass(eq=False)
class Call:
    """One call of an op on the samples that are ``on``. The seed makes it repeatable."""

    op: nn.Module
    on: np.ndarray
    seed: int
    source_sizes: np.ndarray
    clip: bool = False
    """Whether the samples are frames, which the op gets one by one under the same seed."""
    mask_fill: float | None = None
    params: dict[str, Any] = field(default_factory=dict)
    """Parameters that replace the op's own draw; see `Lowered`."""
    known: list[Geometry] | None = None
    """The op's coordinate maps, if a lowering gave them."""
    sizes: np.ndarray = field(init=False)
    seeded: bool = field(init=False, default=True)
    """False once the op has been seen to draw from a generator that the seed does not reach."""

    def apply(self, bundle: Bundle, backend: str) -> None:
        if not self.seeded:
            raise ValueError(_UNSEEDED)
        if self.known is None:
            check_carries(self.op, bundle)
        if isinstance(self.op, K.RandomTransplantation) and self.on.any():
            self._transplant(bundle)
            return
        if bundle.images is not None:
            self._channels = bundle.images.channels
            before = _global_states(self.op)
            bundle.images = self._run(bundle.images, self._transform)
            self.sizes = bundle.images.sizes
            self.seeded = before == _global_states(self.op)
            if self.clip and not self.seeded:
                raise ValueError(_UNSEEDED)
        motion = self.op.motion if isinstance(self.op, Foreign) and self.on.any() else Motion()
        for target in bundle.targets.values():
            if isinstance(target, Masks) and motion.paints:
                target.repaint(self._paint)
            elif isinstance(target, Masks) and motion.tracer is not None:
                target.move(self._traced, backend, self.mask_fill)
            else:
                for geometry in self.geometries:
                    target.move(geometry, backend, self.mask_fill)

    @functools.cached_property
    def geometries(self) -> list[Geometry]:
        """The op's coordinate maps."""
        if self.known is not None or carries(self.op) == "still" or not self.on.any():
            return self.known or []
        if carries(self.op) == "no":
            raise ValueError(_LOST)
        if isinstance(self.op, Foreign) and self.op.motion.resizes:
            return [compose(self.source_sizes, [stages.resize(self.source_sizes, self.sizes)], self.sizes, LINEAR)]
        return [self._traced if carries(self.op) == "masks" else self._from_matrices()]

    def _from_matrices(self) -> Geometry:
        op: Any = self.op
        matrices = np.tile(np.eye(3), (len(self.on), 1, 1))
        for rows in self._groups():
            blank = torch.zeros(()).expand(len(rows), self._channels, *self.source_sizes[rows[0]])
            with _STATEFUL, self._generator(rows):
                matrices[rows] = op.generate_transformation_matrix(blank, self._draw(rows, blank), op.flags).cpu()
        stage = stages.from_index_matrices(stages.FILL, self.source_sizes, matrices)
        return compose(self.source_sizes, [stage], self.sizes, LINEAR)

    def _generator(self, rows: np.ndarray) -> PrivateGenerator:
        return PrivateGenerator(self.seed if self.clip else self.seed + int(rows[0]))

    def _groups(self) -> list[np.ndarray]:
        if self.clip:
            return list(np.flatnonzero(self.on)[:, None])
        # Kornia takes one order of ColorJitter's steps a call.
        keys = np.hstack([self.source_sizes, self.params["order"]]) if "order" in self.params else self.source_sizes
        if all_equal(keys):
            return [np.flatnonzero(self.on)] if self.on.any() else []
        groups = np.unique(keys, axis=0, return_inverse=True)[1]
        return [np.flatnonzero(self.on & (groups == group)) for group in np.unique(groups[self.on])]

    def _run(self, images: ImageBatch, call: Callable[[np.ndarray, Tensor], Tensor | list[Tensor]]) -> ImageBatch:
        images = images.float()
        self.params = {name: value(images.device) if callable(value) else value for name, value in self.params.items()}
        results: dict[int, Tensor] = {}
        for rows in self._groups():
            everyone, exact = len(rows) == len(images), torch.autocast(images.device.type, enabled=False)
            with _STATEFUL, self._generator(rows), exact:
                out = call(rows, (images if everyone else images.take(rows)).tensor())
            if everyone and isinstance(out, Tensor):
                return ImageBatch.stack(out.float())
            results.update(zip(rows.tolist(), out, strict=True))
        return ImageBatch.of([results[row].float() if row in results else images[row] for row in range(len(images))])

    def _transform(self, rows: np.ndarray, pixels: Tensor) -> Tensor | list[Tensor]:
        if isinstance(self.op, Foreign):
            return self.op(pixels)
        pixels = pixels.clone()  # they may be the caller's, and the op may work in place
        out = self.op(pixels) if gates_itself(self.op) else self.op(pixels, params=self._draw(rows, pixels))
        if not isinstance(out, Tensor) or out.ndim != 4 or len(out) != len(rows):
            raise ValueError("it must take and return one (B,C,H,W) tensor")
        return out

    def _draw(self, rows: np.ndarray, pixels: Tensor) -> dict[str, Tensor]:
        params: dict[str, Tensor] = self.op.forward_parameters(pixels.shape)  # type: ignore[operator]
        params["batch_prob"] = torch.ones_like(params["batch_prob"])
        for name, value in self.params.items():
            if name == "order":
                params[name] = torch.tensor(value[rows[0]]).long()
            elif isinstance(value, ImageBatch):
                params[name] = value.take(rows).tensor()
            else:
                params[name] = torch.tensor(value[rows], dtype=params[name].dtype).view_as(params[name])
        return params

    def _paint(self, masks: list[Tensor]) -> list[Tensor]:
        """Send each image's (C,H,W) mask through the op, under the same draws."""
        assert isinstance(self.op, Foreign)
        painted = list(masks)
        for rows in self._groups():
            with _STATEFUL, self._generator(rows):
                for row in rows.tolist():
                    painted[row] = self.op.paint(masks[row], self._channels)
        return painted

    @functools.cached_property
    def _traced(self) -> Geometry:
        """The map, found by sending each pixel's own coordinates through the op, under the same draws."""
        op = self.op
        call = (lambda _, grids: op.trace(grids, self._channels)) if isinstance(op, Foreign) else self._transform
        moved = self._run(ImageBatch.of([_grid(*size) for size in self.source_sizes.tolist()]), call)
        blocks = [torch.where(grid[2] > 0.5, grid[:2] / grid[2] - _grid(*grid.shape[1:])[:2], -1e6) for grid in moved]
        stage = stages.place_fields(stages.displace(stages.FILL, self.source_sizes, self.sizes))
        return compose(self.source_sizes, [stage], self.sizes, LINEAR, field=torch.cat([b.flatten() for b in blocks]))

    def _transplant(self, bundle: Bundle) -> None:
        masks = next(iter(bundle.targets.values()), None)
        if (
            bundle.images is None
            or not bundle.images.uniform
            or len(bundle.targets) != 1
            or not isinstance(masks, Masks)
            or not self.on.all()
        ):
            raise ValueError('it needs images of one size, with a "mask" and no other target')
        labels = masks.result(bundle.images.sizes)
        labels = labels if isinstance(labels, Tensor) else torch.stack(labels)
        with _STATEFUL, PrivateGenerator(self.seed):
            images, labels = self.op(bundle.images.float().tensor(), labels, data_keys=["input", "mask"])
        bundle.images, self.sizes = ImageBatch.stack(images), self.source_sizes
        masks.overwrite(labels)


def _global_states(op: nn.Module) -> tuple[Any, ...]:
    """Where the global generators stand, unless the op is known to leave them alone. Other threads may not."""
    if library_of(op) in ("kornia", "augtta", "torchvision", "albumentations"):
        return ()
    _, words, position, *_ = np.random.get_state()
    return random.getstate(), bytes(words), position, torch.get_rng_state().numpy().tobytes()  # type: ignore[arg-type]


def _grid(height: int, width: int) -> Tensor:
    """(3,H,W): each pixel's x and y, and 1."""
    y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)])
