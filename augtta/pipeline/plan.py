"""One batch's draws, ready to be applied again or undone."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from augtta.batch import ImageBatch, all_equal
from augtta.devices import CPU, from_host
from augtta.executors import execute_all
from augtta.ops.effects import Holes, Mix
from augtta.pipeline.clips import Clips
from augtta.pipeline.collages import NO_INVERSE, mix_targets
from augtta.pipeline.conventions import read_arguments
from augtta.pipeline.foreign import Form, form_of
from augtta.pipeline.inputs import Inputs
from augtta.pipeline.looking import BoxCheck
from augtta.pipeline.options import TargetOptions
from augtta.pipeline.roles import Keys
from augtta.pipeline.targets import Boxes, Bundle, Keypoints, Masks, Pixels
from augtta.pipeline.values import check_unit
from augtta.plan import stages, steps
from augtta.plan.geometry import Geometry, compose
from augtta.plan.run import Run

NOT_RECORDABLE = (
    "A Pipeline cannot be traced or exported strictly: it plans each batch on the host, so the graph would hold one "
    "batch's result. Use augtta.export, or torch.export.export with strict=False, on pipeline.for_testing()."
)


class Part(Protocol):
    """One stretch of a plan."""

    def apply(self, bundle: Bundle, backend: str) -> None:
        """Replace the bundle's contents by what this part makes of them."""

    @property
    def geometries(self) -> list[Geometry]:
        """The maps that pixels follow. Raises ValueError if there are none to give."""


@dataclass(frozen=True, eq=False)
class Fused:
    """A run for the executor."""

    run: Run
    geometries: list[Geometry]
    mask_fill: float | None = None
    holes: Sequence[Holes] = ()
    ops: tuple[str, ...] = ()
    """The names of those that are in it."""

    @staticmethod
    def copying(sizes: np.ndarray, output: "Output") -> "Fused":
        """A run that only changes the form of the pixels."""
        return Fused(Run(compose(sizes, [], sizes), dtype=output.dtype, channels_last=output.channels_last), [])

    @staticmethod
    def padding(sizes: np.ndarray, multiple: int, output: "Output") -> "Fused":
        """A run that pads with zeros, at the right and the bottom, to one size that is a multiple."""
        padded = np.tile(-(-sizes.max(0) // multiple) * multiple, (len(sizes), 1))
        moved = compose(sizes, [stages.crop(sizes, 0, 0, stages.FILL)], padded)
        return Fused(Run(moved, dtype=output.dtype, channels_last=output.channels_last), [moved])

    def apply(self, bundle: Bundle, backend: str) -> None:
        _execute([self.run], bundle, backend)
        self.move_targets(bundle, backend)

    def move_targets(self, bundle: Bundle, backend: str) -> None:
        """All of `apply` that does not concern the images."""
        for geometry in self.geometries:
            bundle.move(geometry, backend, self.mask_fill)
        for holes in self.holes:
            _make_holes(holes, bundle)


def _execute(runs: Sequence[Run], bundle: Bundle, backend: str) -> None:
    if runs and bundle.images is not None:
        bundle.images = execute_all(bundle.images, runs, backend)


def _make_holes(holes: Holes, bundle: Bundle) -> None:
    drawn = np.flatnonzero(holes.flags.steps[0, :, steps.KIND] != steps.SKIP)
    if not len(drawn):
        return
    rendering = replace(holes.flags, sizes=holes.flags.sizes[drawn], steps=holes.flags.steps[:, drawn])
    flags_on = functools.cache(lambda device: dict(zip(drawn.tolist(), rendering(device), strict=True)))
    for target in bundle.targets.values():
        if isinstance(target, Masks) and holes.mask_fill is not None:
            masks = target.each()
            for row, flags in flags_on(masks[0].device).items():
                masks[row] = masks[row].masked_fill(flags > 0, target.fill_for(holes.mask_fill))
            target.replace(masks)
        elif holes.hide and isinstance(target, Boxes | Keypoints):
            hidden = {row: flags.numpy()[0] > 0 for row, flags in flags_on(CPU).items()}
            target.cover([hidden.get(row) for row in range(len(holes.flags.sizes))], target.owners)


@dataclass(frozen=True, eq=False)
class Rechannelled:
    """The first channel, once or several times."""

    count: int

    @property
    def geometries(self) -> list[Geometry]:
        return []

    def apply(self, bundle: Bundle, backend: str) -> None:
        if bundle.images is not None:
            bundle.images = bundle.images.expand(self.count)


@dataclass(frozen=True, eq=False)
class Mixed:
    """MixUp and CutMix. A clip is mixed with another, frame by frame."""

    mix: Mix
    sizes: np.ndarray

    @property
    def geometries(self) -> list[Geometry]:
        raise ValueError(NO_INVERSE)

    def apply(self, bundle: Bundle, backend: str) -> None:
        if not all_equal(self.sizes):
            raise ValueError("it needs images of one size; resize or crop them first")
        if len(set(bundle.clip_lengths)) > 1:
            raise ValueError("it needs clips of one length")
        frames = max(bundle.clip_lengths, default=1)
        rule = self.mix.rule
        blend, box, share = (rule.paired(drawn[::frames]) for drawn in (self.mix.blend, self.mix.box, self.mix.share))
        if bundle.targets:
            partners = (rule.partners(len(blend))[:, None] * frames + np.arange(frames)).ravel()
            mix_targets(bundle, partners, blend.repeat(frames), box.repeat(frames, 0), self.sizes[0])
        if bundle.images is not None:
            images = bundle.images.float().tensor()
            mixed = rule.mix_images(images.reshape(len(blend), -1, *images.shape[2:]), blend, box)
            bundle.images = ImageBatch.stack(mixed.reshape(images.shape))
        for key, labels in bundle.labels.items():
            bundle.labels[key] = rule.mix_labels(torch.as_tensor(labels), share)


@dataclass(frozen=True, eq=False)
class Blended:
    """AugMix: the image and what each chain of parts makes of it, summed with (B,1+chains) weights."""

    chains: Sequence[Sequence[Part]]
    weights: np.ndarray

    @property
    def geometries(self) -> list[Geometry]:
        raise ValueError(
            "it overlays pictures that moved differently, which no mask, box, keypoint or prediction can follow"
        )

    def apply(self, bundle: Bundle, backend: str) -> None:
        if bundle.targets:
            self.geometries  # noqa: B018
        if (images := bundle.images) is None:
            return
        weights = from_host(self.weights, images.device, torch.float32)[..., None, None, None]
        sums = [piece * weight for piece, weight in _pieces(images.float(), weights[:, 0])]
        for index, chain in enumerate(self.chains, 1):
            branch = Bundle(images)
            apply([("Pipeline", part) for part in chain], branch, backend)
            assert branch.images is not None
            for total, (piece, weight) in zip(sums, _pieces(branch.images.float(), weights[:, index]), strict=True):
                total.addcmul_(piece, weight)
        bundle.images = ImageBatch.stack(sums[0]) if images.uniform else ImageBatch.gather(sums)


def _pieces(images: ImageBatch, weights: Tensor) -> list[tuple[Tensor, Tensor]]:
    return [(images.tensor(), weights)] if images.uniform else list(zip(images, weights, strict=True))


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """Put the op's name in front of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {str(error).rstrip('.')}.") from error


def apply(parts: Sequence[tuple[str, Part]], bundle: Bundle, backend: str) -> None:
    """Take the bundle through named parts. The executor gets neighbouring runs together."""
    runs: list[Run] = []
    for name, part in parts:
        if not isinstance(part, Fused | BoxCheck) or (isinstance(part, Fused) and part.run.geometry.layers > 1):
            _execute(runs, bundle, backend)
            runs = []
        try:
            if isinstance(part, Fused):
                runs.append(part.run)
                part.move_targets(bundle, backend)
            else:
                part.apply(bundle, backend)
        except ValueError:
            with naming(name):
                raise
    _execute(runs, bundle, backend)


def refuse_recording() -> None:
    """Raise under a tracer, which sees neither NumPy's draws nor the kernels."""
    in_make_fx = not torch.compiler.is_compiling() and get_proxy_mode() is not None
    if in_make_fx or torch.jit.is_tracing() or torch.compiler.is_exporting():
        raise RuntimeError(NOT_RECORDABLE)


@dataclass(frozen=True)
class Output:
    """The form of a pipeline's result."""

    dtype: torch.dtype = torch.float32
    channels_last: bool = False

    def of(self, images: ImageBatch, listed: bool = False) -> Tensor | list[Tensor]:
        """(B,C,H,W) in that form, or a list of (C,H,W) if that is asked for or the sizes differ."""
        if listed or not images.uniform:
            return [self.finish(image[None])[0] for image in images]
        return self.finish(images.tensor())

    def finish(self, images: Tensor) -> Tensor:
        """A (B,C,H,W) tensor in that form."""
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return images.to(self.dtype).contiguous(memory_format=layout)


@dataclass(frozen=True, eq=False)
class Plan:
    """What a pipeline did to one batch. ``Pipeline(images, return_plan=True)`` gives it."""

    parts: Sequence[tuple[str, Part]]
    """Each with the name of its op."""
    source_sizes: np.ndarray
    sizes: np.ndarray
    channels: int
    unpadded: np.ndarray | None
    """The sizes before ``batching="pad"``."""
    single: bool
    clips: Clips | None
    colour_op: str | None
    """The first op that takes floats to be in [0, 1]."""
    options: TargetOptions
    output: Output
    backend: str
    roles: Keys
    typed: tuple[str, Form] | None = None
    """A converted op whose meaning depends on the form of the pixels, and the form for which it was planned."""

    def __call__(self, batch: Any, keys: Keys | None = None) -> Any:
        """Do the same to another ``batch`` of images or targets of the same sizes.

        A dict need not have an ``image``. ``keys`` gives the roles of its items, where their names do not say.
        """
        refuse_recording()
        arguments = read_arguments(batch, keys, self.roles, self.options)
        inputs = Inputs(arguments, self.options, self.source_sizes, self.single, self.clips)
        if inputs.sizes.shape != self.source_sizes.shape or (inputs.sizes != self.source_sizes).any():
            raise ValueError(
                f"The plan is for images of the sizes {self.source_sizes.tolist()[:4]}, got "
                f"{inputs.sizes.tolist()[:4]}."
            )
        first = self.replay(inputs.bundle)
        others = [self.replay(Bundle(other))[0] for other in inputs.other_images]
        return inputs.result([*first, *others], self.sizes, self.unpadded if first else None)

    def replay(self, bundle: Bundle) -> list[Any]:
        """Take the bundle through all parts. Returns its images, if it has any."""
        if (images := bundle.images) is not None:
            bundle.images = images.expand(3) if (images.channels, self.channels) == (1, 3) else images
            if bundle.images.channels != self.channels:
                raise ValueError(
                    f"The plan is for {self.channels} channels, got {images.channels}. "
                    'As "image2", any number follow its geometry.'
                )
            if self.typed and form_of(images.dtype) != self.typed[1]:
                raise ValueError(
                    f"{self.typed[0]} was planned for {self.typed[1]} images, and means something else for "
                    f"{images.dtype}. Give all images one dtype, or pass source_dtype= to Pipeline.convert."
                )
            if self.colour_op and images.device.type == "cpu":
                check_unit(images, self.colour_op)
        bundle.clip_lengths = self.clips.lengths if self.clips else ()
        apply(self.parts, bundle, self.backend)
        return [] if bundle.images is None else [self.output.of(bundle.images, self.options.batching == "list")]

    def invert(self, predictions: Any, keys: Keys | None = None) -> Any:
        """Map ``predictions`` on the augmented batch back onto the source images.

        Takes (B,C,h,w) maps, at any resolution, or a dict and its ``keys`` as the pipeline does. Colours are not
        undone, and no box is dropped. What the augmented image did not show is 0 in maps and ``mask_fill`` in masks.
        Maps come back as a list if the sources differ in size.
        """
        refuse_recording()
        items = predictions if isinstance(predictions, Mapping) else {"image": predictions}
        arguments = read_arguments(items, keys, self.roles, self.options)
        inputs = Inputs(arguments, self.options, self.sizes, self.single, self.clips, any_size=True)
        if len(inputs.sizes) != len(self.sizes):
            raise ValueError(
                f"The plan is for {len(self.sizes)} images, got {len(inputs.sizes)}. A batch of maps is (B,C,h,w)."
            )
        maps = [Pixels(images) for images in (inputs.bundle.images, *inputs.other_images) if images is not None]
        undo, sizes = [], self.source_sizes
        for name, part in self.parts:
            with naming(name):
                for geometry in part.geometries:
                    if geometry.sources is not None:
                        raise ValueError(NO_INVERSE)
                    undo.append((geometry, sizes))
                    sizes = geometry.sizes
        for geometry, sizes in reversed(undo or [(compose(self.sizes, [], self.sizes), self.sizes)]):
            for target in (*maps, *inputs.bundle.targets.values()):
                target.restore(geometry, sizes, self.backend)
        result = inputs.result([target.result(self.source_sizes) for target in maps], self.source_sizes)
        return result if isinstance(predictions, Mapping) else result["image"]
