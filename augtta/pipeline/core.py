"""`Pipeline`: Kornia modules, fused."""

import copy
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import kornia.augmentation as K
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from augtta import executors
from augtta.ops import SomeOf
from augtta.pipeline import config, convert
from augtta.pipeline.compiler import Settings, compile_program
from augtta.pipeline.config.limits import check_ops
from augtta.pipeline.convert.kornia import unpack
from augtta.pipeline.explain import explain
from augtta.pipeline.exporting import in_graph
from augtta.pipeline.foreign import Form, form_of
from augtta.pipeline.inputs import Inputs, TargetOptions
from augtta.pipeline.library import check_carries, mixes_samples, name_of
from augtta.pipeline.lowering.reading import numbers
from augtta.pipeline.plan import NOT_RECORDABLE, Fused, Output, Part, Plan, apply, naming, refuse_recording
from augtta.pipeline.program import Program
from augtta.pipeline.roles import Keys, with_defaults
from augtta.pipeline.snapshot import Snapshot
from augtta.pipeline.stream import Position, as_seed
from augtta.pipeline.targets import Bundle
from augtta.pipeline.testing import deterministic
from augtta.pipeline.values import Range, check_unit
from augtta.pipeline.variants import Variant
from augtta.plan.tape import Key

BACKENDS = (*executors.BACKENDS, "kornia")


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
    ) -> None:
        super().__init__()
        if backend not in BACKENDS:
            raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, got {backend!r}.")
        if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise ValueError(f"dtype must be a floating torch.dtype, got {dtype!r}.")
        # A plain tuple keeps Kornia's ranges out of state_dict, and on the host when the pipeline is moved.
        self.ops: tuple[nn.Module, ...] = tuple(part for op in ops for part in unpack(op))
        check_ops(self.ops)
        self.antialias, self.backend, self.normalized = antialias, backend, normalized
        self.notes: tuple[str, ...] = ()
        """Where `convert` could not keep an op's meaning to the letter."""
        self.roles: Keys = {}
        """The roles of items for which a call's ``keys`` name none."""
        self._output = Output(dtype, channels_last)
        self._options = TargetOptions(mask_fill, min_visibility, flip_pairs, drop_keypoints, mask_dtype)
        self._position = Position(as_seed(seed))
        self._programs: dict[tuple, tuple[Any, Any]] = {}
        """For each case of input, a program and a snapshot of the ops that it was compiled from."""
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
        normalize = next((op for op in leaves if isinstance(op, K.Normalize)), None)
        self.normalizes = normalize is not None or any(name_of(op) == "Normalize" for op in leaves)
        self._rgb = normalize is not None and len(numbers(normalize.flags["mean"])) == 3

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
        """A preset by name, or a YAML file.

        ``size`` sets the output's size and scales the other lengths in proportion; ``mean`` and ``std`` replace
        the normalisation; ``model`` gives all three. ``options`` are the constructor's.
        """
        ops, saved, roles = config.load(source, size, mean, std, model)
        pipeline = cls(*ops, **saved | options)
        pipeline.roles = roles
        return pipeline

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the ops and the options that decide the result as YAML. The seed is not saved."""
        config.save(path, self.ops, self._settings(), self.roles)

    @classmethod
    def convert(cls, source: Any, *, source_dtype: torch.dtype | None = None, **options: Any) -> "Pipeline":
        """A Kornia container, a torchvision or Albumentations ``Compose``, or a file that ``A.save`` wrote.

        The result does to a batch what the source does to pixels of that type. With ``source_dtype``, it treats
        every batch as the source treats that one. ``options`` are the constructor's, and win over the source's.
        """
        usual, others = convert.convert(source, source_dtype, options)
        pipeline = cls(*usual.ops, **usual.options | options)
        pipeline.notes = tuple(dict.fromkeys(usual.notes))
        pipeline.roles = usual.roles
        if others and not pipeline.normalized:
            pipeline._typed_op = usual.typed_op or others["uint8"].typed_op
            pipeline._variants = {form: Variant.of(conversion) for form, conversion in others.items()}
        return pipeline

    def for_testing(self) -> "Pipeline":
        """The deterministic counterpart: resize, centre crop, normalise."""
        fixed = Pipeline(*copy.deepcopy(deterministic(self.ops)), seed=0, backend=self.backend, **self._settings())
        fixed.roles = self.roles
        fixed._typed_op = self._typed_op
        fixed._variants = {form: variant.for_testing() for form, variant in self._variants.items()}
        return fixed

    def explain(self, channels: int = 3) -> str:
        """Which ops are fused and which run in their own library, for images with this many channels."""
        return explain(self.ops, channels, self.antialias, self.backend != "kornia", set(self.stateful), self.notes)

    def forward(self, batch: Any = None, keys: Keys | None = None, return_plan: bool = False, **items: Any) -> Any:
        """Augment images, or a dict of images and targets.

        Args:
            batch: a (B,C,H,W) tensor, an `ImageBatch`, a list of (C,H,W) tensors, PIL images or (H,W,C) arrays of
                any sizes, one such image, a ``tv_tensors.Video``, whose frames share one draw, or a dict that holds
                one of these under ``image``.
            keys: the roles of a dict's items, where their names do not say.
            return_plan: whether to return the batch's `Plan` as well.
            items: the dict's items by name, as Albumentations takes them.
        """
        if items and batch is not None:
            raise TypeError(f"Give all items by name, as in aug(image=x, {next(iter(items))}=...), or all in one dict.")
        batch = items or batch
        if torch.compiler.is_dynamo_compiling():  # all of it is compiled already
            return self._outside_the_graph(batch, keys, return_plan)
        if torch.compiler.is_exporting() and not return_plan:
            return self._exported(batch)
        refuse_recording()
        return self._augment(batch, keys, return_plan, self._position.advance)

    def _exported(self, images: Any) -> Tensor:
        def program_for(channels: tuple[int, ...]) -> Program:
            inputs = Inputs(torch.zeros(1, channels[0], 1, 1, dtype=images.dtype), None, self._options)
            return copy.copy(self)._program(inputs, images.dtype, channels)  # an export must leave self as it is

        return self._output.finish(in_graph(images, program_for, self._rgb))

    @torch.compiler.disable(reason=NOT_RECORDABLE)  # which a strict export shows
    def _outside_the_graph(self, batch: Any, keys: Keys | None, return_plan: bool) -> Any:
        return self.forward(batch, keys, return_plan)

    def draw(self, batch: Any, key: Sequence[int]) -> Any:
        """As a call, but the draws depend on the integers ``key`` alone, and the pipeline's position stays."""
        refuse_recording()
        words = tuple(np.random.SeedSequence(key).generate_state(5).tolist())
        return self._augment(batch, None, False, lambda: Key(words))

    def _augment(self, batch: Any, keys: Keys | None, return_plan: bool, next_key: Callable[[], Key]) -> Any:
        inputs = Inputs(batch, with_defaults(batch, keys, self.roles), self._options)
        bundle: Any = inputs.bundle
        images = bundle.images
        if self.mixes and (inputs.single or inputs.clip):
            raise ValueError(
                f"{self.mixes} mixes the samples of a batch, but got one {'clip' if inputs.clip else 'image'}. "
                "Call it on batches of images, as augtta.wrap does, and not in the data set."
            )
        if self._rgb and images.channels == 1:
            bundle.images = images = images.expand(3)
        backend = "auto" if self.backend == "kornia" else self.backend
        parts, colour_op = self._run(inputs, next_key(), backend)
        results = [self._output.of(bundle.images)]
        if not (return_plan or inputs.other_images):
            return inputs.result(results, bundle.images.sizes)
        plan = Plan(
            parts=parts,
            source_sizes=images.sizes,
            sizes=bundle.images.sizes,
            channels=images.channels,
            single=inputs.single,
            colour_op=None if self.normalized else colour_op,
            options=self._options,
            output=self._output,
            backend=backend,
            roles=self.roles,
            typed=(self._typed_op, form_of(images.dtype)) if self._typed_op else None,
        )
        results += [plan.replay(Bundle(other))[0] for other in inputs.other_images]
        result = inputs.result(results, plan.sizes)
        return (result, plan) if return_plan else result

    def _run(self, inputs: Inputs, key: Key, backend: str) -> tuple[list[tuple[str, Part]], str | None]:
        """Draw and apply each program in turn. Returns the plan's parts, and the first op that needs [0, 1]."""
        bundle: Any = inputs.bundle
        source = bundle.images
        device = source.device
        unchecked = source.dtype.is_floating_point and not self.normalized and device not in self._checked
        parts: list[tuple[str, Part]] = []
        channels: tuple[int, ...] = ()
        last = False
        while not last:
            channels += (bundle.images.channels,)
            program = self._program(inputs, source.dtype, channels)
            if program.mixing_op and not bundle.labels:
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
            drawn = program.draw(bundle.images.sizes, key, device)
            apply(drawn, bundle, backend)
            parts += drawn
            last = program.last
        if bundle.images is source:  # the result is never the caller's own memory
            parts.append(("Pipeline", Fused.copying(source.sizes, self._output)))
            apply(parts[-1:], bundle, backend)
        return parts, program.colour_op

    def _program(self, inputs: Inputs, dtype: torch.dtype, channels: tuple[int, ...]) -> Program:
        """The next program for this batch, compiled unless it has been since the ops were last edited."""
        ops, antialias = self._ops_for(inputs, dtype)
        fuse = self.backend != "kornia"
        case = (tuple(ops), antialias, fuse, self.normalized, dtype.is_floating_point, inputs.clip, channels)
        program, snapshot = self._programs.get(case, (None, None))
        if program is None or not snapshot.holds():
            check_ops(ops)
            range = Range.UNCHECKED if dtype.is_floating_point else Range.UNIT
            if self.normalized and range == Range.UNIT:
                raise ValueError(f"normalized=True needs floats, but the images are {dtype}.")
            settings = Settings(
                range=Range.NORMALISED if self.normalized else range,
                antialias=antialias and fuse,
                fuse=fuse,
                learning=set(self.stateful),
                clip=inputs.clip,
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
        return super().__getstate__() | {"_programs": {}}

    def _ops_for(self, inputs: Inputs, dtype: torch.dtype) -> tuple[tuple[nn.Module, ...], bool]:
        """The ops for this batch, and whether they antialias."""
        if not self._variants:
            return self.ops, self.antialias
        variant = self._variants.get("pil" if dtype == torch.uint8 and inputs.pil else form_of(dtype))
        if variant is None:
            return self.ops, self.antialias
        if variant.refusal:
            raise ValueError(variant.refusal)
        return variant.ops, variant.antialias

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """Go to a draw of ``epoch``, by default its first."""
        if min(epoch, step) < 0:
            raise ValueError(f"The epoch and the step count from 0, got {epoch} and {step}.")
        self._position.epoch, self._position.step = operator.index(epoch), operator.index(step)

    def set_samples(self, indices: ArrayLike, view: int = 0) -> None:
        """Name the next batch's samples, as `ImageLoader` does.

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
        return {"antialias": self.antialias, "normalized": self.normalized, **vars(self._output), **vars(self._options)}


def _leaves(ops: Any) -> Iterator[nn.Module]:
    for op in ops:
        if isinstance(op, SomeOf):
            yield from _leaves(op.ops)
        else:
            yield op
