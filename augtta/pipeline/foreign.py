"""An op of another library that has no counterpart, run image by image."""

import contextlib
import copy
import itertools
import random
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import tv_tensors
from torchvision.transforms import v2

from augtta.devices import CPU, move
from augtta.pipeline.held import Held, as_pixels, describe
from augtta.pipeline.pace import Pace
from augtta.pipeline.stream import PrivateGenerator
from augtta.pipeline.traced import grid
from augtta.pixels import FULL_SCALE, as_tensor, to_unit

Form = Literal["pil", "uint8", "uint16", "int16", "float"]
WHITE: dict[Form, int] = {"pil": 255, "uint8": 255, "uint16": 65535, "int16": 32767, "float": 1}
_WHOLE: dict[torch.dtype, Form] = {torch.uint8: "uint8", torch.uint16: "uint16", torch.int16: "int16"}
_DTYPES = {form: dtype for dtype, form in _WHOLE.items()} | {"pil": torch.uint8, "float": torch.float32}

_OVERSHOOT = 0.5
"""How far a cubic filter or noise may leave [0, 1] before the values are taken for another scale."""


def form_of(dtype: torch.dtype) -> Form:
    """The form of a tensor's pixels."""
    return _WHOLE.get(dtype, "float")


def own_name(transform: Any, library: str) -> str:
    """The class's name if it is the library's own; a subclass may mean something else."""
    return type(transform).__name__ if type(transform).__module__.startswith(f"{library}.") else ""


@dataclass(frozen=True)
class Motion:
    """What is known of how an op treats pixels' places and masks. By default, nothing."""

    still: bool = False
    """Whether it leaves every pixel in its place."""
    resizes: bool = False
    """Whether it scales the whole image onto its output."""
    tracer: Any = None
    """A copy with the same draws that interpolates linearly and fills with 0."""
    outliner: Any = None
    """A tracer that shows no mirror images, if the op moves objects in one piece."""
    takes_masks: bool = False
    """Whether it can be handed masks beside the image."""
    mask_fill: float | None = None
    """What it fills them with, if it fills."""
    paints: bool = False
    """Whether it does more to masks than to move their pixels, so that they have to go through the op itself."""
    looks: bool = False
    """Whether its draw depends on the mask."""


class Foreign(nn.Module):
    """Hands each image to ``transform`` in the ``form`` in which its own pipeline would have.

    ``library`` says how it is called, and ``reason`` which of its settings kept it from being converted. A
    ``contained`` op is known to draw only from its seed, to keep no state, and not to write to its input.
    """

    def __init__(self, transform: Any, library: str, motion: Motion, reason: str = "", contained: bool = False) -> None:
        super().__init__()
        self.transform = transform
        self.library = library
        self.motion = motion
        self.reason = reason
        self.contained = contained
        self.name: str = getattr(transform, "__name__", type(transform).__name__)
        self.p = 1.0
        self.form: Form = "uint8"
        self.takes_arrays = library == "albumentations"
        """Whether it takes (H,W,C) arrays in place of tensors."""
        self.gives_arrays = self.takes_arrays
        self.gives_eight_bit = False
        self.eight_bit = False
        """Whether the source's images have 8 bits at this point, so that all of a batch may be rounded for it."""
        self.pace = Pace()
        self._spares: dict[int, list[Any]] = {}
        """Copies that no thread is using, by the id of their original."""

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_spares": {}}

    @property
    def interleaved(self) -> bool:
        """Whether it takes images with their channels last in memory."""
        return self.takes_arrays or self.form == "pil"

    def probe(self, forms: Sequence[Form]) -> Form:
        """Take the first of the forms in which the op works on a grey picture. Returns the form of its result."""
        trials = [(form, self.takes_arrays) for form in dict.fromkeys(forms)]
        if self.library != "albumentations" and not self.contained:  # a function of the user's may take either
            place = 1 if forms[0] == "pil" else len(trials)
            trials.insert(place, ("uint8" if forms[0] == "pil" else forms[0], not self.takes_arrays))
        for trial, side in itertools.product(trials, (64, 512)):
            self.form, self.takes_arrays = trial
            masks = [torch.ones(1, side, side, dtype=torch.uint8)] if self.motion.looks else []
            picture = self._prepare(torch.full((3, side, side), 0.5), raw=False, copied=False)
            try:
                with warnings.catch_warnings(action="ignore"):  # they would be about this picture
                    result, _ = self._call(self.transform, picture, masks, 0)
            except ValueError:
                continue
            try:
                dtype = _dtype_of(result)
            except ValueError as error:
                raise ValueError(f"{self.name}: {str(error).rstrip('.')}.") from None
            self.gives_arrays = isinstance(result, np.ndarray)
            self.gives_eight_bit = dtype == torch.uint8
            return "pil" if isinstance(result, Image.Image) else form_of(dtype)
        self.form, self.takes_arrays = trials[0]  # it may need other channels or sizes
        self.gives_arrays = self.takes_arrays
        return self.form

    def run(
        self, image: Held, masks: Sequence[Tensor], seed: int, raw: bool, private: bool
    ) -> tuple[Held, list[Tensor]]:
        """What one draw makes of an image and its (C,H,W) masks.

        ``raw`` values are not scaled. The op may write to a ``private`` image.
        """
        given = self._prepare(image, raw, copied=not (self.contained or private))
        masks = masks if self.contained else [mask.clone() for mask in masks]
        result, moved = self._call(self.transform, given, masks, seed)
        dtype = _dtype_of(result)
        if not (dtype.is_floating_point or dtype in (_WHOLE if raw else FULL_SCALE)):
            result = as_tensor(result).float()
        return _plain(result), moved

    def trace(self, tracer: Any, size: Sequence[int], seed: int) -> Tensor:
        """What the same draw makes of the coordinates of an image of this size."""
        picture = grid(*size)
        result, _ = self._call(tracer, _array(picture) if self.takes_arrays else picture, [], seed)
        return as_tensor(_plain(result))

    def _prepare(self, image: Held, raw: bool, copied: bool) -> Held:
        """The image as the op takes it. Unless it is to be ``copied``, that may be the image itself."""
        if self.form == "pil" and isinstance(image, Image.Image):
            return image.copy() if copied else image
        if self.takes_arrays and isinstance(image, np.ndarray) and form_of(describe(image)[1]) == self.form:
            return image.copy() if copied else image
        levels = self._levels(move(as_pixels(image), CPU), raw)
        if self.form == "pil":
            return _pillow(levels)
        if self.takes_arrays:
            return _array(levels).copy() if copied else _array(levels)
        # A user's function may count on the usual strides, and Pillow's bytes are not to be written to.
        copied = copied or (not self.contained and not (isinstance(image, Tensor) and levels.is_contiguous()))
        return levels.clone(memory_format=torch.contiguous_format) if copied else levels

    def _levels(self, pixels: Tensor, raw: bool) -> Tensor:
        dtype = _DTYPES[self.form]
        if pixels.dtype == dtype:
            return pixels
        values = pixels.float() if raw else to_unit(pixels)
        if self.form == "float":
            return values
        if not raw:
            low, high = values.aminmax()
            if not -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
                raise ValueError("it runs on whole numbers here, but the images are far outside [0, 1]")
            values = values * WHITE[self.form]
        return values.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)

    def _call(self, transform: Any, image: Held, masks: Sequence[Tensor], seed: int) -> tuple[Any, list[Tensor]]:
        try:
            if self.library != "albumentations":
                return _call_torchvision(transform, image, masks, seed)
            with self._borrowed(transform) as own:
                return _call_albumentations(own, image, masks, seed)
        except Exception as error:  # someone else's code
            cause = f". It is not converted because of {self.reason}" if self.reason else ""
            raise ValueError(
                f"it failed on one image alone, given as {self.form} ({type(error).__name__}: {error}){cause}"
            ) from error

    @contextlib.contextmanager
    def _borrowed(self, transform: Any) -> Iterator[Any]:
        """Albumentations' ops keep their draw on themselves, so each thread needs a copy."""
        if not self.contained:  # it runs on one thread, and may have state of its own
            yield transform
            return
        spares = self._spares.setdefault(id(transform), [])
        try:
            own = spares.pop()
        except IndexError:
            own = copy.deepcopy(transform)
        yield own
        spares.append(own)


def _dtype_of(result: Any) -> torch.dtype:
    """That of an op's result, which has to be one image."""
    if not isinstance(result, Held) or (isinstance(result, Tensor) and result.ndim != 3):
        raise ValueError(
            "it must return one image. For several views, give ImageLoader a list of pipelines, or use TTA"
        )
    return describe(result)[1]


def _plain(image: Held) -> Held:
    """Not one of torchvision's kinds of tensor, each call on which is slow."""
    return image.as_subclass(Tensor) if isinstance(image, tv_tensors.TVTensor) else image


def _array(pixels: Tensor) -> np.ndarray:
    """(H,W,C), without gaps."""
    array = pixels.detach().numpy().transpose(1, 2, 0)
    # Plane by plane, since NumPy's own copy would loop over the few channels innermost.
    return array if array.flags.c_contiguous else np.stack([array[..., index] for index in range(len(pixels))], 2)


def _pillow(pixels: Tensor) -> Image.Image:
    if len(pixels) > 4:
        raise ValueError(f"it takes PIL images, which cannot have {len(pixels)} channels")
    array = _array(pixels)
    return Image.fromarray(array[..., 0] if len(pixels) == 1 else array)


def _call_albumentations(transform: Any, image: Held, masks: Sequence[Tensor], seed: int) -> tuple[Any, list[Tensor]]:
    # With set_random_seed, all ops in a container would draw the same numbers.
    transform.set_random_state(np.random.default_rng(seed), random.Random(seed))
    names = [f"mask {index}" if index else "mask" for index in range(len(masks))]
    if len(names) > 1:
        transform.add_targets(dict.fromkeys(names[1:], "mask"))
    arrays = [_array(mask)[..., 0] if len(mask) == 1 else _array(mask) for mask in masks]
    out = transform(image=image, **dict(zip(names, arrays, strict=True)), force_apply=True)
    moved = [out[name] for name in names]
    return out["image"], [
        as_tensor(mask[None] if isinstance(mask, Tensor) and mask.ndim == 2 else mask) for mask in moved
    ]


def _call_torchvision(transform: Any, image: Held, masks: Sequence[Tensor], seed: int) -> tuple[Any, list[Tensor]]:
    if not isinstance(transform, v2.Transform):  # which takes a mask for another image
        results = []
        for item in (image, *masks):
            with PrivateGenerator(seed):
                results.append(transform(item))
        return results[0], results[1:]
    fills = fill if isinstance(fill := getattr(transform, "fill", None), dict) else {}
    if isinstance(image, Tensor) and (tv_tensors.Image in fills or Tensor not in fills):
        image = image.as_subclass(tv_tensors.Image)
    with PrivateGenerator(seed):
        if not masks:
            return transform(image), []
        result, *moved = transform(image, *(mask.as_subclass(tv_tensors.Mask) for mask in masks))
    return result, [mask.as_subclass(Tensor) for mask in moved]
