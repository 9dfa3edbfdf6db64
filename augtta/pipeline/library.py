"""Running an op in its own library: a module on each group of one size, and a `Foreign` op image by image."""

import contextlib
import functools
import random
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import kornia.augmentation as K
import numpy as np
import torch
from torch import Tensor, nn

from augtta.batch import ImageBatch, all_equal
from augtta.devices import CPU, move
from augtta.pipeline import traced
from augtta.pipeline.foreign import Foreign
from augtta.pipeline.held import Held, HeldBatch, as_held, as_pixels
from augtta.pipeline.lowering.registry import Carries, inherited
from augtta.pipeline.stream import PrivateGenerator
from augtta.pipeline.targets import Bundle, Masks, Pixels
from augtta.pipeline.targets.rasters import narrowest
from augtta.pixels import to_unit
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
_LOOKED = "its draw depends on the mask, so it cannot be repeated for a second image or a replay"
_UNTRACED = "it can carry masks, but augtta cannot tell where it moves the pixels of a second image or a prediction"

_MASK_DTYPES = (torch.uint8, torch.uint16, torch.int16, torch.float32)
"""Those that OpenCV and torchvision move without changing a label."""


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
    if op.motion.outliner is not None:
        return "all"
    return "masks" if op.motion.takes_masks else "no"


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
    """One call of an op on the samples that are ``on``. The seeds make it repeatable."""

    op: nn.Module
    on: np.ndarray
    seed: np.ndarray
    """One for each sample. The frames of a clip have the same."""
    source_sizes: np.ndarray
    clip: bool = False
    """Whether the samples are frames, which a module gets one by one."""
    mask_fill: float | None = None
    params: dict[str, Any] = field(default_factory=dict)
    """Parameters that replace the op's own draw; see `Lowered`."""
    known: list[Geometry] | None = None
    """The op's coordinate maps, if a lowering gave them."""
    raw: bool = False
    """Whether values are in the data's own units, and so are never scaled."""
    sizes: np.ndarray = field(init=False)
    _once: str | None = field(init=False, default=None)
    """Why the call cannot be repeated, once that is known."""
    _traces: dict[int, dict[int, Tensor]] = field(init=False, default_factory=dict)
    """By the id of the op that made them."""

    def apply(self, bundle: Bundle, backend: str) -> None:
        if self._once:
            raise ValueError(self._once)
        if self.known is None:
            check_carries(self.op, bundle)
        if not self.on.any():
            self.sizes = self.source_sizes
            if bundle.images is not None and not isinstance(self.op, Foreign):
                bundle.images = self._run(bundle.images, self._transform)
            return
        if isinstance(self.op, K.RandomTransplantation):
            self._transplant(bundle)
            return
        if bundle.images is not None:
            self._channels = bundle.images.channels
        handed: list[Masks] = []
        with self._watching_generators():
            if isinstance(self.op, Foreign):
                handed = self._run_foreign(self.op, bundle)
            elif bundle.images is not None:
                tracing = bool(bundle.targets) and self.known is None and carries(self.op) == "masks"
                bundle.images = self._run(bundle.images, self._transform_and_trace if tracing else self._transform)
                self.sizes = bundle.images.sizes
        for target in bundle.targets.values():
            if target not in handed:
                for geometry in self._for_pixels if isinstance(target, Masks | Pixels) else self.geometries:
                    target.move(geometry, backend, self.mask_fill)

    @functools.cached_property
    def geometries(self) -> list[Geometry]:
        """The op's coordinate maps."""
        op = self.op
        if self.known is not None or not self.on.any():
            return self.known or []
        if carries(op) == "still":
            if (self.sizes != self.source_sizes).any():
                raise ValueError("it changes the size of the images, but not of their targets")
            return []
        if carries(op) == "no":
            raise ValueError(_LOST)
        if not isinstance(op, Foreign):
            if carries(op) == "all":
                return [self._from_matrices()]
            if id(op) not in self._traces:
                blanks = [torch.zeros(self._channels, *size) for size in self.source_sizes.tolist()]
                self._run(ImageBatch.of(blanks), self._transform_and_trace)
            return [traced.map_for_pixels(self._traces[id(op)], self.source_sizes, self.sizes)]
        if op.motion.resizes:
            return [compose(self.source_sizes, [stages.resize(self.source_sizes, self.sizes)], self.sizes, LINEAR)]
        if op.motion.outliner is None:
            return self._for_pixels
        return [traced.map_for_shapes(self._trace(op, op.motion.outliner), self.source_sizes, self.sizes)]

    @functools.cached_property
    def _for_pixels(self) -> list[Geometry]:
        """The maps that masks and second images follow, which show mirror images as the op does."""
        op = self.op
        if not isinstance(op, Foreign) or op.motion.still or op.motion.resizes:
            return self.geometries
        if op.motion.tracer is None:
            raise ValueError(_UNTRACED)
        return [traced.map_for_pixels(self._trace(op, op.motion.tracer), self.source_sizes, self.sizes)]

    @contextlib.contextmanager
    def _watching_generators(self) -> Iterator[None]:
        before = _global_states(self.op)
        yield
        if before != _global_states(self.op):
            self._once = _UNSEEDED
            if self.clip:
                raise ValueError(_UNSEEDED)

    def _seed(self, row: int) -> int:
        return int(self.seed[row])

    def _run_foreign(self, op: Foreign, bundle: Bundle) -> list[Masks]:
        """Hand the op each image together with its masks. Returns the targets that it has moved."""
        handed = self._masks_for(op, bundle)
        if bundle.images is None and not handed:
            return []
        if op.motion.looks:
            self._once = _LOOKED
            if self.clip:
                raise ValueError("its draw depends on the mask, so the frames of a clip cannot share it")
        if bundle.images is None:  # a replay for masks alone
            blank = torch.zeros((), dtype=torch.uint8)
            source = as_held(ImageBatch.gather([blank.expand(self._channels, *size) for size in self.source_sizes]))
        else:
            source = as_held(bundle.images)
        results: list[Held] = list(source.images)

        def work(row: int) -> None:
            present = [masks for _, masks in handed if len(masks[row])]  # an image may have no instances
            given = [masks[row] for masks in present]
            results[row], moved = op.run(results[row], given, self._seed(row), self.raw, row in source.private)
            for masks, mask in zip(present, moved, strict=True):
                masks[row] = mask

        differentiable = any(isinstance(image, Tensor) and image.requires_grad for image in results)
        self._each_row(op, work, threads=not differentiable)
        private = source.private if op.contained else {*source.private, *np.flatnonzero(self.on).tolist()}
        images = self._batch(results, source.device, private)
        self.sizes = images.sizes
        if bundle.images is not None:
            bundle.images = images
        for target, masks in handed:
            sizes = self.sizes.tolist()
            if any(len(mask) and list(mask.shape[1:]) != size for mask, size in zip(masks, sizes, strict=True)):
                raise ValueError("it gives an image and its mask different sizes")
            target.replace([mask.reshape(len(mask), *size) for mask, size in zip(masks, sizes, strict=True)])
        return [target for target, _ in handed]

    def _masks_for(self, op: Foreign, bundle: Bundle) -> list[tuple[Masks, list[Tensor]]]:
        """The targets that the op can move itself, each with its (C,H,W) masks. The others follow a traced map."""
        motion = op.motion
        handed = []
        for target in bundle.targets.values() if motion.takes_masks else ():
            if not isinstance(target, Masks):
                continue
            if motion.paints:
                handed.append((target, _on_host(target.each(), motion.mask_fill)))
            elif motion.mask_fill in (None, target.fill_for(self.mask_fill)):
                masks = _on_host(target.each(), motion.mask_fill or 0)
                if masks[0].dtype in _MASK_DTYPES:
                    handed.append((target, masks))
        return handed

    def _each_row(self, op: Foreign, work: Callable[[int], None], threads: bool = True) -> None:
        """Do the work for the samples that drew the op."""
        rows = np.flatnonzero(self.on).tolist()
        with torch.autocast("cpu", enabled=False):
            if op.contained and threads:
                op.pace.run(work, rows, int(self.source_sizes[rows].prod(1).sum()))
                return
            with _STATEFUL:
                for row in rows:
                    work(row)

    def _trace(self, op: Foreign, tracer: Any) -> traced.Traces:
        if id(tracer) not in self._traces:
            traces: dict[int, Tensor] = {}

            def work(row: int) -> None:
                traces[row] = op.trace(tracer, self.source_sizes[row].tolist(), self._seed(row))

            self._each_row(op, work)
            self._traces[id(tracer)] = traces
        return self._traces[id(tracer)]

    def _batch(self, results: list[Held], device: torch.device, private: Collection[int] = ()) -> HeldBatch:
        images = HeldBatch(results, device, private)
        if self.raw and images.mixed:  # or each dtype's white would be scaled to 1
            return HeldBatch([as_pixels(image).float() for image in results], device)
        return images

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
        first = int(rows[0])
        return PrivateGenerator(self._seed(first) + (0 if self.clip else first))

    def _groups(self) -> list[np.ndarray]:
        if self.clip:
            return list(np.flatnonzero(self.on)[:, None])
        # Kornia takes one order of ColorJitter's steps a call.
        keys = np.hstack([self.source_sizes, self.params["order"]]) if "order" in self.params else self.source_sizes
        if all_equal(keys):
            return [np.flatnonzero(self.on)] if self.on.any() else []
        groups = np.unique(keys, axis=0, return_inverse=True)[1]
        return [np.flatnonzero(self.on & (groups == group)) for group in np.unique(groups[self.on])]

    def _run(self, images: ImageBatch, call: Callable[[np.ndarray, Tensor], Tensor]) -> ImageBatch:
        if images.device.type != "cpu":  # where kernels would be compiled for each mix of dtypes that is drawn
            images = images if self.raw else images.float()
        self.params = {name: value(images.device) if callable(value) else value for name, value in self.params.items()}
        results: dict[int, Tensor] = {}
        for rows in self._groups():
            everyone = len(rows) == len(images)
            pixels = self._own_floats(images if everyone else images.take(rows))
            with _STATEFUL, self._generator(rows), torch.autocast(images.device.type, enabled=False):
                out = call(rows, pixels).float()
            if everyone:
                return ImageBatch.stack(out)
            results.update(zip(rows.tolist(), out, strict=True))
        kept = as_held(images).images
        return self._batch([results.get(row, image) for row, image in enumerate(kept)], images.device)

    def _own_floats(self, images: ImageBatch) -> Tensor:
        """(B,C,H,W) floats that are not the caller's, since the op may work in place."""
        pixels = images.tensor()
        floats = pixels.float() if self.raw else to_unit(pixels)
        return floats.clone() if images.stacked and floats is pixels else floats

    def _transform(self, rows: np.ndarray, pixels: Tensor) -> Tensor:
        out = self.op(pixels) if gates_itself(self.op) else self.op(pixels, params=self._draw(rows, pixels))
        if not isinstance(out, Tensor) or out.ndim != 4 or len(out) != len(rows):
            raise ValueError("it must take and return one (B,C,H,W) tensor")
        return out

    def _transform_and_trace(self, rows: np.ndarray, pixels: Tensor) -> Tensor:
        """Each pixel's coordinates go through the op too, as further channels."""
        grids = move(traced.grid(*pixels.shape[2:]), pixels.device).expand(len(rows), -1, -1, -1)
        out = self._transform(rows, torch.cat([pixels, grids], 1))
        traces = self._traces.setdefault(id(self.op), {})
        traces.update(zip(rows.tolist(), move(out[:, -3:].detach(), CPU), strict=True))
        return out[:, :-3]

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
        with _STATEFUL, PrivateGenerator(self._seed(0)):
            images, labels = self.op(self._own_floats(bundle.images), labels, data_keys=["input", "mask"])
        bundle.images, self.sizes = ImageBatch.stack(images), self.source_sizes
        masks.overwrite(labels)


def _on_host(masks: list[Tensor], fill: float | None) -> list[Tensor]:
    """Masks as libraries take them. Wide integers become narrow ones, if ``fill`` is the only label that may come."""
    masks = [move(mask, CPU) for mask in masks]
    dtype = masks[0].dtype if fill is None else narrowest(masks, fill)
    return [mask.to(torch.uint8 if dtype == torch.bool else dtype) for mask in masks]


def _global_states(op: nn.Module) -> tuple[Any, ...]:
    """Where the global generators stand, unless the op is known to leave them alone. Other threads may not."""
    if op.contained if isinstance(op, Foreign) else library_of(op) in ("kornia", "augtta"):
        return ()
    _, words, position, *_ = np.random.get_state()
    return random.getstate(), bytes(words), position, torch.get_rng_state().numpy().tobytes()  # type: ignore[arg-type]
