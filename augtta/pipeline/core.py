"""`Pipeline`: Kornia modules, fused."""

import copy
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import kornia.augmentation as K
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from augtta import executors
from augtta.ops import SomeOf
from augtta.ops.mixing import PairMix
from augtta.pipeline import config, convert
from augtta.pipeline.compiler import Settings, compile_program
from augtta.pipeline.config.limits import check_ops
from augtta.pipeline.conventions import Positional, read_arguments
from augtta.pipeline.convert.kornia import unpack
from augtta.pipeline.convert.targets import check_declared, usual_convention
from augtta.pipeline.explain import explain
from augtta.pipeline.exporting import in_graph
from augtta.pipeline.foreign import Form, form_of
from augtta.pipeline.held import HeldBatch
from augtta.pipeline.inputs import Inputs
from augtta.pipeline.library import check_carries, mixes_samples, name_of
from augtta.pipeline.lowering.reading import numbers
from augtta.pipeline.options import BATCHINGS, BOX_FORMATS, UNITS, Convention, TargetOptions
from augtta.pipeline.plan import NOT_RECORDABLE, Fused, Output, Part, Plan, apply, naming, refuse_recording
from augtta.pipeline.program import Program
from augtta.pipeline.roles import Keys
from augtta.pipeline.shortcut import Shortcut, plain_bytes
from augtta.pipeline.snapshot import Snapshot
from augtta.pipeline.stream import Position, as_seed
from augtta.pipeline.targets import Bundle
from augtta.pipeline.testing import deterministic
from augtta.pipeline.timing import Apply, time_parts
from augtta.pipeline.values import Range, check_unit
from augtta.pipeline.variants import Variant
from augtta.plan.tape import Key

BACKENDS = (*executors.BACKENDS, "kornia")
_NORMALISING = ("Normalize", "NormalizePerImage")


class Pipeline(nn.Module):
    """Augments a batch with Kornia modules, with a draw for each sample, in as few passes as the ops allow.

    It stays random in ``eval()`` mode, as Kornia does; `for_testing` gives its deterministic counterpart.

    Args:
        ops: any of Kornia's 2D augmentations, augtta's own, or other modules that map (B,C,H,W) floats.
        seed: None takes one from ``torch.manual_seed``.
        antialias: whether resizing is Pillow's. If not, each op is exactly Kornia's.
        dtype, channels_last: the form of the result.
        backend: ``triton``, ``numba`` or ``torch`` force an executor, and ``kornia`` runs op by op in Kornia.
        normalized: whether the images arrive normalised, with the statistics of this pipeline's Normalize.
        mask_fill: the label where a mask shows nothing of its source, such as an ignore index.
        min_visibility: a box is dropped, with its labels, if less than this share of it remains.
        flip_pairs: (left, right) keypoint indices, which swap when the picture is mirrored.
        drop_keypoints: whether points that are given as (K,2) are dropped once they leave the picture.
        mask_dtype: what masks are cast to; None keeps their own.
        box_format: ``xyxy``, ``xywh`` or ``cxcywh`` in pixels, or ``yolo`` or ``albumentations``, which are ``cxcywh``
            and ``xyxy`` in shares of the image. Rotated boxes are ``xywhr``, ``cxcywhr`` or ``xyxyxyxy``, as in
            torchvision. Boxes come back in the format in which they came.
        batching: ``stack`` gives one tensor, and needs results of one size. ``list`` gives a list of images. ``pad``
            pads them to the largest, and adds the ``pixel_mask`` of real pixels. ``auto`` stacks, but gives a list for
            a list whose results differ in size.
        pad_multiple: ``pad`` makes both sides a multiple of this.
        units: with ``raw``, values and the ops' arguments stay in the data's own units, and white is not 1.
        convention: how the source of a converted pipeline is called. `convert` sets it.
    """

    def __init__(
        self,
        *ops: nn.Module,
        seed: int | None = None,
        antialias: bool = True,
        dtype: torch.dtype = torch.float32,
        channels_last: bool = False,
        backend: str = "auto",
        normalized: bool = False,
        mask_fill: float = 0,
        min_visibility: float = 0.0,
        flip_pairs: Sequence[Sequence[int]] = (),
        drop_keypoints: bool = False,
        mask_dtype: torch.dtype | None = None,
        box_format: str = "xyxy",
        batching: str = "stack",
        pad_multiple: int = 1,
        units: str = "unit",
        convention: Convention | None = None,
    ) -> None:
        super().__init__()
        choices = {
            "backend": (backend, BACKENDS),
            "box_format": (box_format, BOX_FORMATS),
            "batching": (batching, BATCHINGS),
            "units": (units, UNITS),
        }
        for name, (value, allowed) in choices.items():
            if value not in allowed:
                raise ValueError(f"{name} must be one of {', '.join(allowed)}, got {value!r}.")
        if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise ValueError(f"dtype must be a floating torch.dtype, got {dtype!r}.")
        # A plain tuple keeps Kornia's ranges out of state_dict, and on the host when the pipeline is moved.
        self.ops: tuple[nn.Module, ...] = tuple(part for op in ops for part in unpack(op))
        check_ops(self.ops)
        self.antialias, self.backend, self.normalized = antialias, backend, normalized
        self.units = units
        self.notes: tuple[str, ...] = ()
        """Where `convert` could not keep an op's meaning to the letter."""
        self.roles: Keys = {}
        """The roles of items for which a call's ``keys`` name none."""
        self._output = Output(dtype, channels_last)
        self._options = TargetOptions(
            mask_fill=mask_fill,
            min_visibility=min_visibility,
            flip_pairs=flip_pairs,
            drop_keypoints=drop_keypoints,
            mask_dtype=mask_dtype,
            box_format=box_format,
            batching=batching,
            pad_multiple=pad_multiple,
            convention=convention,
        )
        self._position = Position(as_seed(seed))
        self._programs: dict[tuple, tuple[Any, Any]] = {}
        """For each case of input, a program and a snapshot of the ops that it was compiled from."""
        self._shortcuts: dict[tuple, tuple[Shortcut | None, Any]] = {}
        self._checked: set[torch.device] = set()
        self._typed_op: str | None = None
        self._variants: dict[Form, Variant] = {}
        """What a converted pipeline runs in place of `ops`, for other forms of input than the usual one."""

        leaves = list(_leaves(self.ops))
        kornia = (K.AugmentationBase2D, K.MixAugmentationBaseV2)
        self.stateful = nn.ModuleList(
            op for op in leaves if [*op.parameters(), *(() if isinstance(op, kornia) else op.buffers())]
        )
        self.mixes = next((name_of(op) for op in leaves if mixes_samples(op)), None)
        """The name of the first op that mixes samples, if there is one."""
        self._mixes_clips = all(isinstance(op, PairMix) for op in leaves if mixes_samples(op))
        normalize = next((op for op in leaves if isinstance(op, K.Normalize)), None)
        self.normalizes = normalize is not None or any(name_of(op) in _NORMALISING for op in leaves)
        makes_rgb = any(name_of(op) in ("ToChannels", "ToRGB", "RGB") for op in leaves)
        self._rgb = normalize is not None and len(numbers(normalize.flags["mean"])) == 3 and not makes_rgb

    @property
    def box_format(self) -> str:
        """The format in which boxes are given and returned."""
        return self._options.box_format

    @property
    def batching(self) -> str:
        """How the results form a batch."""
        return self._options.batching

    @classmethod
    def load(
        cls,
        source: str | os.PathLike[str],
        *,
        size: int | tuple[int, int] | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        model: nn.Module | None = None,
        **options: Any,
    ) -> "Pipeline":
        """The pipeline of ``source``, which is a preset's name or a YAML file.

        ``size`` sets the output's size and scales the other lengths in proportion; ``mean`` and ``std`` replace
        the normalisation; ``model`` gives all three. ``options`` are the constructor's.
        """
        ops, saved, roles = config.load(source, size, mean, std, model)
        pipeline = cls(*ops, **saved | options)
        pipeline.roles = roles
        return pipeline

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the ops and the options that decide the result to ``path``, as YAML. The seed is not saved."""
        config.save(path, self.ops, self._settings(), self.roles)

    @classmethod
    def convert(cls, source: Any, *, source_dtype: torch.dtype | None = None, **options: Any) -> "Pipeline":
        """The pipeline that does what another library's does.

        ``source`` is a Kornia container, a torchvision or Albumentations ``Compose``, a file that ``A.save`` wrote,
        timm's transforms or its ``Mixup``, a Hugging Face image processor, or a list of these, which run in turn. The
        result does to a batch what the source does to pixels of that type. With ``source_dtype``, it treats every batch
        as the source treats that one. ``options`` are the constructor's, and win over the source's.
        """
        usual, others = convert.convert(source, source_dtype, options)
        defaults: dict[str, Any] = {"batching": "auto", "convention": usual_convention(source)}
        pipeline = cls(*usual.ops, **defaults | usual.options | options)
        check_declared(_leaves(pipeline.ops), pipeline._options, usual.roles)
        pipeline.notes = tuple(dict.fromkeys(usual.notes))
        pipeline.roles = usual.roles
        if others and not pipeline.normalized:
            pipeline._typed_op = usual.typed_op or others.get("uint8", usual).typed_op
            pipeline._variants = {form: Variant.of(conversion) for form, conversion in others.items()}
        return pipeline

    def for_testing(self) -> "Pipeline":
        """The deterministic counterpart: resize, centre crop, normalise."""
        fixed = Pipeline(*copy.deepcopy(deterministic(self.ops)), seed=0, backend=self.backend, **self._settings())
        fixed.roles = self.roles
        fixed._typed_op = self._typed_op
        fixed._variants = {form: variant.for_testing() for form, variant in self._variants.items()}
        return fixed

    def explain(self, batch: Any = None, channels: int = 3) -> str:
        """Which ops are fused and which run in their own library, for images with this many ``channels``.

        Given a ``batch``, it also times each part on that. The pipeline's position stays.
        """
        if isinstance(batch, int):
            batch, channels = None, batch
        text = explain(self.ops, channels, self.antialias, self.backend != "kornia", set(self.stateful), self.notes)
        if batch is None:
            return text
        times = time_parts(lambda draw, timed: self._augment(batch, None, False, lambda: Key((draw,) * 5), timed))
        return f"{text}\n\n{times}"

    def forward(
        self, batch: Any = None, *more: Any, keys: Keys | None = None, return_plan: bool = False, **items: Any
    ) -> Any:
        """Augment images, or a dict of images and targets.

        Args:
            batch: a (B,C,H,W) tensor, an `ImageBatch`, a list of (C,H,W) tensors, PIL images or (H,W,C) arrays of
                any sizes, or one such image; a (B,T,C,H,W) tensor, a list of clips or a ``tv_tensors.Video``, whose
                frames share a draw; or a dict that holds one of these under ``image``.
            more: targets, as torchvision takes them, for a pipeline that was converted from it or from timm. After a
                dict, they are ``keys`` and ``return_plan``.
            keys: the roles of a dict's items, where their names do not say.
            return_plan: whether to return the batch's `Plan` as well.
            items: the dict's items by name, as Albumentations takes them.
        """
        if items and batch is not None:
            raise TypeError(f"Give all items by name, as in aug(image=x, {next(iter(items))}=...), or all in one dict.")
        if more and (isinstance(batch, Mapping) or (more[0] is None and (more[1:] or not self._options.convention))):
            keys, return_plan = more if len(more) > 1 else (more[0], return_plan)
        elif more:
            batch = Positional((batch, *more))
        batch = items or batch
        if torch.compiler.is_dynamo_compiling():  # all of it is compiled already
            return self._outside_the_graph(batch, keys, return_plan)
        if torch.compiler.is_exporting() and not return_plan:
            return self._exported(batch)
        refuse_recording()
        if keys is None and not return_plan and (images := plain_bytes(batch)) is not None:
            return self._augment_bytes(images, batch)
        return self._augment(batch, keys, return_plan, self._position.advance)

    def _augment_bytes(self, images: Tensor, batch: Any) -> Any:
        """By a `Shortcut`, once the general way has taken such a batch and unless something was edited since."""
        named = batch is not images
        settings = self.ops, self.antialias, self.backend, self.units, self.normalized
        case = images.shape[-3:-2], images.ndim, named, settings
        shortcut, snapshot = self._shortcuts.get(case, (None, None))
        if shortcut is not None and snapshot.holds():
            key = self._position.advance()
            if (out := shortcut(images, key)) is None:
                return self._augment(batch, None, False, lambda: key)
            return {"image": out} if named else out
        result = self._augment(batch, None, False, self._position.advance)
        plain = self.backend == "auto" and self.batching in ("stack", "auto") and images.ndim in (3, 4)
        plain = plain and not (named and len(result) > 1) and not (self._rgb and images.shape[-3] == 1)
        if plain and (snapshot is None or not snapshot.holds()):
            variant = self._variant_for("uint8")
            program = self._program(variant, self._range(variant, torch.uint8), False, (images.shape[-3],))
            self._shortcuts[case] = Shortcut.of(program, images.shape[-3]), Snapshot(variant.ops)
        return result

    def _exported(self, images: Any) -> Tensor:
        if self.batching in ("list", "pad"):
            raise ValueError(f'An exported Pipeline gives one tensor, so it cannot have batching="{self.batching}".')

        def program_for(channels: tuple[int, ...]) -> Program:
            variant = self._variant_for(form_of(images.dtype))
            range = self._range(variant, images.dtype)
            return copy.copy(self)._program(variant, range, False, channels)  # an export must leave self as it is

        return self._output.finish(in_graph(images, program_for, self._rgb))

    @torch.compiler.disable(reason=NOT_RECORDABLE)  # which a strict export shows
    def _outside_the_graph(self, batch: Any, keys: Keys | None, return_plan: bool) -> Any:
        return self.forward(batch, keys=keys, return_plan=return_plan)

    def draw(self, batch: Any, key: Sequence[int]) -> Any:
        """As a call on ``batch``, but the draws depend on the integers ``key`` alone.

        The pipeline's position stays, and the results are stacked.
        """
        refuse_recording()
        words = tuple(np.random.SeedSequence(key).generate_state(5).tolist())
        return self._augment(batch, None, False, lambda: Key(words), stacked=True)

    def _augment(
        self,
        batch: Any,
        keys: Keys | None,
        return_plan: bool,
        next_key: Callable[[], Key],
        apply: Apply = apply,
        stacked: bool = False,
    ) -> Any:
        options = replace(self._options, batching="stack", pad_multiple=1) if stacked else self._options
        inputs = Inputs(read_arguments(batch, keys, self.roles, options, bool(self.mixes)), options)
        bundle: Any = inputs.bundle
        images = bundle.images
        if self.mixes:
            inputs.check_mixing(self.mixes, self._mixes_clips)
        if self._rgb and images.channels == 1:
            bundle.images = images = images.expand(3)
        backend = "auto" if self.backend == "kornia" else self.backend
        variant = self._variant_for(inputs.form)
        if variant.units == "raw" and images.mixed:
            raise ValueError('With units="raw", values are not scaled, so all images of a batch need one dtype.')
        key = inputs.clips.shared(next_key()) if inputs.clips else next_key()
        parts, colour_op = self._run(inputs, variant, key, backend, apply)
        unpadded = bundle.images.sizes if options.batching == "pad" else None
        if unpadded is not None and (not bundle.images.uniform or (unpadded % options.pad_multiple).any()):
            parts.append(("Pipeline", Fused.padding(unpadded, options.pad_multiple, self._output)))
            apply(parts[-1:], bundle, backend)
        results = [self._output.of(bundle.images, options.batching == "list")]
        if not (return_plan or inputs.other_images):
            return inputs.result(results, bundle.images.sizes, unpadded)
        plan = Plan(
            parts=parts,
            source_sizes=images.sizes,
            sizes=bundle.images.sizes,
            channels=images.channels,
            unpadded=unpadded,
            single=inputs.single,
            clips=inputs.clips,
            colour_op=None if self.normalized or variant.units == "raw" else colour_op,
            options=options,
            output=self._output,
            backend=backend,
            roles=self.roles,
            typed=(self._typed_op, form_of(images.dtype)) if self._typed_op else None,
        )
        results += [plan.replay(Bundle(other))[0] for other in inputs.other_images]
        result = inputs.result(results, plan.sizes, unpadded)
        return (result, plan) if return_plan else result

    def _run(
        self, inputs: Inputs, variant: Variant, key: Key, backend: str, apply: Apply
    ) -> tuple[list[tuple[str, Part]], str | None]:
        """Draw and apply each program in turn. Returns the plan's parts, and the first op that needs [0, 1]."""
        bundle: Any = inputs.bundle
        source = bundle.images
        device = source.device
        range = self._range(variant, source.dtype)
        unchecked = range == Range.UNCHECKED and device not in self._checked
        parts: list[tuple[str, Part]] = []
        channels: tuple[int, ...] = ()
        known = source.sizes
        last = False
        while not last:
            channels += (bundle.images.channels,)
            program = self._program(variant, range, inputs.clips is not None, channels)
            if program.mixing_op and not (bundle.labels or bundle.targets):
                raise ValueError(
                    f'{program.mixing_op} mixes labels too: pass {{"image": ..., "label": ...}}, '
                    "or name the labels with keys=."
                )
            if program.library_op:  # whether or not a sample draws it, so that a rare op fails at once
                with naming(program.library_op[0]):
                    check_carries(program.library_op[1], bundle)
            if unchecked and program.colour_op:
                check_unit(source, program.colour_op)
                unchecked = False
                if device.type != "cpu":
                    self._checked.add(device)  # looking again would wait for the GPU in every step
            drawn, search = program.draw(known, key, device, inputs.ragged)
            apply(drawn, bundle, backend)
            parts += drawn
            last = program.last
            if search is None:
                known = bundle.images.sizes
            else:
                with naming(name_of(search.op)):
                    known = np.hstack([known, search.windows(bundle, inputs.clips, backend)])
        images = bundle.images
        # The result is never the caller's own memory, nor pixels as an op of another library takes or leaves them.
        if images is source or isinstance(images, HeldBatch) or not images.dtype.is_floating_point:
            parts.append(("Pipeline", Fused.copying(images.sizes, self._output)))
            apply(parts[-1:], bundle, backend)
        return parts, program.colour_op

    def _range(self, variant: Variant, dtype: torch.dtype) -> Range:
        """What is known of the source's values."""
        if self.normalized and not dtype.is_floating_point:
            raise ValueError(f"normalized=True needs floats, but the images are {dtype}.")
        if self.normalized:
            return Range.NORMALISED
        if variant.units == "raw":
            return Range.RAW
        return Range.UNCHECKED if dtype.is_floating_point else Range.UNIT

    def _program(self, variant: Variant, range: Range, clip: bool, channels: tuple[int, ...]) -> Program:
        """The next program for this batch, compiled unless it has been since the ops were last edited."""
        ops = variant.ops
        fuse = self.backend != "kornia"
        case = (tuple(ops), variant.antialias, fuse, range, clip, channels)
        program, snapshot = self._programs.get(case, (None, None))
        if program is None or not snapshot.holds():
            check_ops(ops)
            settings = Settings(
                range=range,
                antialias=variant.antialias and fuse,
                fuse=fuse,
                learning=set(self.stateful),
                clip=clip,
                output=self._output,
            )
            normalize = next((op for op in _leaves(self.ops) if isinstance(op, K.Normalize)), None)
            undoing = (
                [K.Denormalize(normalize.flags["mean"], normalize.flags["std"])]
                if self.normalized and normalize
                else []
            )
            snapshot = Snapshot(ops)
            program = compile_program([*undoing, *ops], settings, channels)
            self._programs[case] = program, snapshot
        return program

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_programs": {}, "_shortcuts": {}}

    def _variant_for(self, form: Form) -> Variant:
        """What runs on pixels of this form."""
        variant = self._variants.get(form)
        if variant is None:
            return Variant(self.ops, self.antialias, self.units)
        if variant.refusal:
            raise ValueError(variant.refusal)
        return variant

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """Go to the draw number ``step`` of ``epoch``, by default its first."""
        if min(epoch, step) < 0:
            raise ValueError(f"The epoch and the step count from 0, got {epoch} and {step}.")
        self._position.epoch, self._position.step = operator.index(epoch), operator.index(step)

    def set_samples(self, indices: ArrayLike, view: int = 0) -> None:
        """Name the next batch's samples by their ``indices`` in the data set, as `ImageLoader` does.

        A sample's draws then depend on the seed, the epoch, its index and ``view`` alone, and not on its batch.
        """
        self._position.samples = np.array(indices, np.int64), operator.index(view)

    @property
    def position(self) -> tuple[int, int]:
        """The epoch and the step of the next draw."""
        return self._position.epoch, self._position.step

    def get_extra_state(self) -> Tensor:
        """Seed, epoch and step."""
        return torch.tensor([self._position.seed, self._position.epoch, self._position.step])

    def set_extra_state(self, state: Tensor) -> None:
        self._position = Position(*state.tolist())

    def extra_repr(self) -> str:
        return ", ".join(map(name_of, self.ops))

    def _settings(self) -> dict[str, Any]:
        own = {"antialias": self.antialias, "normalized": self.normalized, "units": self.units}
        return own | vars(self._output) | vars(self._options)


def _leaves(ops: Any) -> Iterator[nn.Module]:
    for op in ops:
        if isinstance(op, SomeOf):
            yield from _leaves(op.ops)
        else:
            yield op
