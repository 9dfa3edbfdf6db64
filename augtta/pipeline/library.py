"""Running an op in its own library, size group by size group."""

import functools
import threading
from dataclasses import dataclass, field
from typing import Any

import kornia.augmentation as K
import numpy as np
import torch
from torch import Tensor, nn

from augtta.batch import ImageBatch, all_equal
from augtta.pipeline.foreign import Foreign
from augtta.pipeline.stream import PrivateGenerator
from augtta.pipeline.targets import Bundle, Masks
from augtta.plan import stages
from augtta.plan.coordinates import from_index_matrices
from augtta.plan.geometry import LINEAR, Geometry, compose

_STATEFUL = threading.RLock()  # Kornia's and Albumentations' ops keep their last draw on themselves

_STILL_PACKAGES = ("kornia.color", "kornia.enhance", "kornia.filters", "kornia.morphology")
_BENDING = (K.RandomThinPlateSpline, K.RandomGridDistortion, K.RandomJigsaw)


def name_of(op: nn.Module) -> str:
    """What messages call an op."""
    return op.name if isinstance(op, Foreign) else type(op).__name__


def is_still(op: nn.Module) -> bool:
    """Whether an op is known to leave every pixel in its place."""
    if isinstance(op, Foreign):
        return op.still
    return isinstance(op, K.IntensityAugmentationBase2D | nn.Identity) or type(op).__module__.startswith(
        _STILL_PACKAGES
    )


def mixes_samples(op: nn.Module) -> bool:
    """Whether an op or one inside it takes pixels from other samples."""
    return any(
        isinstance(part, K.MixAugmentationBaseV2) and not isinstance(part, K.RandomJigsaw) for part in op.modules()
    )


def gates_itself(op: nn.Module) -> bool:
    """Whether the op's ``p`` is left to the op."""
    return not isinstance(op, K.AugmentationBase2D | Foreign)


@dataclass(eq=False)
class Call:
    """One call of an op on the samples that are ``on``. The seed makes it repeatable."""

    op: nn.Module
    on: np.ndarray
    seed: int
    source_sizes: np.ndarray
    params: dict[str, Any] = field(default_factory=dict)
    """Parameters that replace the op's own draw; see `Lowered`."""
    known: list[Geometry] | None = None
    """The op's coordinate maps, if a lowering gave them."""
    sizes: np.ndarray = field(init=False)

    def apply(self, bundle: Bundle, backend: str) -> None:
        op = self.op
        if isinstance(op, K.RandomTransplantation):
            self._transplant(bundle)
            return
        if bundle.labels and mixes_samples(op):
            raise ValueError("it mixes samples but not their labels; use augtta.MixUp or augtta.CutMix")
        if bundle.images is not None:
            bundle.images = self._run(bundle.images)
            self.sizes = bundle.images.sizes
        if bundle.targets:
            if isinstance(op, _BENDING) and not all(hasattr(target, "sizes") for target in bundle.targets.values()):
                raise ValueError("it can carry masks and images, but not boxes or keypoints")
            for geometry in self.geometries:
                bundle.move(geometry, backend)

    @functools.cached_property
    def geometries(self) -> list[Geometry]:
        """The op's coordinate maps."""
        if self.known is not None or is_still(self.op):
            return self.known or []
        if isinstance(self.op, _BENDING):
            return [self._trace()]
        if not isinstance(self.op, K.GeometricAugmentationBase2D):
            raise ValueError("augtta cannot tell where it moves the pixels, so no mask, box or keypoint can follow it")
        matrices = np.tile(np.eye(3), (len(self.on), 1, 1))
        for rows in self._groups():
            blank = torch.zeros(()).expand(len(rows), self._channels, *self.source_sizes[rows[0]])
            with _STATEFUL, PrivateGenerator(self.seed + int(rows[0])):
                matrices[rows] = self.op.generate_transformation_matrix(
                    blank, self._draw(rows, blank, {}), self.op.flags
                ).cpu()
        return [
            compose(
                self.source_sizes, [from_index_matrices(stages.FILL, self.source_sizes, matrices)], self.sizes, LINEAR
            )
        ]

    def _groups(self) -> list[np.ndarray]:
        # Kornia takes one order of ColorJitter's steps a call.
        keys = np.hstack([self.source_sizes, self.params["order"]]) if "order" in self.params else self.source_sizes
        if all_equal(keys):
            return [np.flatnonzero(self.on)]
        groups = np.unique(keys, axis=0, return_inverse=True)[1]
        return [np.flatnonzero(self.on & (groups == group)) for group in np.unique(groups[self.on])]

    def _run(self, images: ImageBatch) -> ImageBatch:
        images, self._channels = images.float(), images.channels
        given = {name: value(images.device) if callable(value) else value for name, value in self.params.items()}
        results: dict[int, Tensor] = {}
        for rows in self._groups():
            pixels = images.tensor() if len(rows) == len(images) else images.take(rows).tensor()
            with (
                _STATEFUL,
                PrivateGenerator(self.seed + int(rows[0])),
                torch.autocast(images.device.type, enabled=False),
            ):
                if isinstance(self.op, Foreign):
                    out = self.op(pixels)
                else:
                    out = (
                        self.op(pixels)
                        if gates_itself(self.op)
                        else self.op(pixels, params=self._draw(rows, pixels, given))
                    )
                    if not isinstance(out, Tensor) or out.ndim != 4 or len(out) != len(rows):
                        raise ValueError("it must take and return one (B,C,H,W) tensor")
                    if len(rows) == len(images):
                        return ImageBatch.stack(out.float())
            results.update(zip(rows.tolist(), out, strict=True))
        return ImageBatch.of([results[row].float() if row in results else images[row] for row in range(len(images))])

    def _draw(self, rows: np.ndarray, pixels: Tensor, given: dict[str, Any]) -> dict[str, Tensor]:
        params: dict[str, Tensor] = self.op.forward_parameters(pixels.shape)  # type: ignore[operator]
        params["batch_prob"] = torch.ones_like(params["batch_prob"])
        for name, value in given.items():
            if name == "order":
                params[name] = torch.tensor(value[rows[0]])
            else:
                own = (
                    value.take(rows).tensor()
                    if isinstance(value, ImageBatch)
                    else torch.tensor(value[rows], dtype=params[name].dtype)
                )
                params[name] = own.view(params[name].shape) if own.numel() == params[name].numel() else own
        return params

    def _trace(self) -> Geometry:
        """Find the map by sending each pixel's own coordinates through the op."""
        grids = [
            torch.cartesian_prod(torch.ones(1), torch.arange(h) + 0.5, torch.arange(w) + 0.5).T.reshape(3, h, w).flip(0)
            for h, w in self.source_sizes.tolist()
        ]
        blocks = []
        for grid, moved in zip(grids, self._run(ImageBatch.of(grids)), strict=True):
            blocks.append(torch.where(moved[2] > 0.5, moved[:2] / moved[2] - grid[:2], -1e6).flatten())
        stage = stages.displace(stages.FILL, self.source_sizes, self.source_sizes)
        return compose(self.source_sizes, [stage], self.source_sizes, LINEAR, field=torch.cat(blocks))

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
