"""An op of another library that has no counterpart, run image by image."""

import contextlib
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import tv_tensors
from torchvision.transforms import v2

from augtta.devices import CPU, move
from augtta.pipeline.stream import PrivateGenerator
from augtta.pixels import as_tensor, from_array, to_unit

Form = Literal["pil", "uint8", "uint16", "float"]
WHITE: dict[Form, int] = {"pil": 255, "uint8": 255, "uint16": 65535, "float": 1}

_OVERSHOOT = 0.5
"""How far a cubic filter or noise may leave [0, 1] before the values are taken for another scale."""


def form_of(dtype: torch.dtype) -> Form:
    """The form of a tensor's pixels."""
    return "uint8" if dtype == torch.uint8 else "uint16" if dtype == torch.uint16 else "float"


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
    """The op, or a copy with the same draws, that moves a mask's pixels without changing them."""
    paints: bool = False
    """Whether it writes to masks or interpolates them, so that they have to go through the op itself."""


class Foreign(nn.Module):
    """Hands each image to ``transform`` in the ``form`` in which its own pipeline would have.

    ``library`` says how it is called, and ``reason`` which of its settings kept it from being converted.
    """

    def __init__(self, transform: Any, library: str, motion: Motion, reason: str = "") -> None:
        super().__init__()
        self.transform = transform
        self.library = library
        self.motion = motion
        self.reason = reason
        self.form: Form = "uint8"
        self.name: str = getattr(transform, "__name__", type(transform).__name__)
        self.p = 1.0

    def probe(self, forms: Sequence[Form]) -> Form:
        """Take the first of the forms in which the op works on a grey picture. Returns the form of its result."""
        for form in dict.fromkeys(forms):
            self.form = form
            with contextlib.suppress(ValueError), PrivateGenerator(0):
                out = self._call(self.transform, torch.full((3, 512, 512), 0.5))
                if isinstance(out, Tensor | np.ndarray):
                    return form_of(as_tensor(out).dtype)
                return "pil" if isinstance(out, Image.Image) else form
        self.form = forms[0]  # it may need other channels or sizes
        return self.form

    def forward(self, images: Tensor) -> list[Tensor]:
        """(B,C,H,W) floats to a list of (C,H,W) floats."""
        host = move(images, CPU)
        if self.form != "float" and not -_OVERSHOOT <= host.min() <= host.max() <= 1 + _OVERSHOOT:
            raise ValueError("it runs on whole numbers here, but the images are far outside [0, 1]")
        results = [self._call(self.transform, image) for image in host]
        if not all(isinstance(result, Tensor | np.ndarray | Image.Image) for result in results):
            raise ValueError(
                "it must return one image. For several views, give ImageLoader a list of pipelines, or use TTA"
            )
        return [move(to_unit(as_tensor(result)), images.device) for result in results]

    def trace(self, grids: Tensor, channels: int) -> list[Tensor]:
        """Where (B,3,H,W) grids of x, y and 1 go, as masks. Pixel centres lie at halves, and no fill does."""
        moved = [self._move_mask(self.motion.tracer, grid, channels) for grid in grids]
        return [torch.cat([grid[:2], (grid[:1] % 1 == 0.5) & (grid[2:] == 1)]) for grid in moved]

    def paint(self, mask: Tensor, channels: int) -> Tensor:
        """What the op makes of a (C,H,W) mask. C may be 0."""
        planes = move(mask, CPU) if len(mask) else torch.zeros(1, *mask.shape[1:])
        painted = self._move_mask(self.transform, planes.byte() if mask.dtype == torch.bool else planes, channels)
        return move(painted[: len(mask)].to(mask.dtype), mask.device)

    def _move_mask(self, transform: Any, mask: Tensor, channels: int) -> Tensor:
        moved = self._call(transform, torch.zeros(channels, *mask.shape[1:]), mask)
        return moved.as_subclass(Tensor) if isinstance(moved, Tensor) else from_array(moved)

    def _call(self, transform: Any, image: Tensor, mask: Tensor | None = None) -> Any:
        """The op's result for the image, or for the mask if there is one."""
        image = self._in_form(image)
        try:
            if self.library == "albumentations":
                seed = int(torch.randint(2**31, ()))
                # With set_random_seed, all ops in a container would draw the same numbers.
                transform.set_random_state(np.random.default_rng(seed), random.Random(seed))
                given = {"image": image} if mask is None else {"image": image, "mask": mask}
                arrays = {name: value.permute(1, 2, 0).contiguous().numpy() for name, value in given.items()}
                return transform(**arrays, force_apply=True)[list(given)[-1]]
            if mask is None:
                return transform(v2.functional.to_pil_image(image) if self.form == "pil" else image)
            if isinstance(transform, v2.Transform):
                return transform(tv_tensors.Image(image), tv_tensors.Mask(mask))[1]
            return transform(mask)
        except Exception as error:  # someone else's code
            cause = f". It is not converted because of {self.reason}" if self.reason else ""
            raise ValueError(
                f"it failed on one image alone, given as {self.form} ({type(error).__name__}: {error}){cause}"
            ) from error

    def _in_form(self, image: Tensor) -> Tensor:
        if self.form == "float":
            return image.clone()
        white = WHITE[self.form]
        return (image * white).round().clamp(0, white).to(torch.uint8 if white == 255 else torch.uint16)
