"""An op of torchvision or Albumentations that has no counterpart, run image by image."""

import contextlib
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import tv_tensors
from torchvision.transforms.v2.functional import to_pil_image

from augtta.devices import CPU, move
from augtta.pipeline.stream import PrivateGenerator
from augtta.pixels import as_tensor, to_unit

Form = Literal["pil", "uint8", "float"]

_OVERSHOOT = 0.5
"""How far a cubic filter or noise may leave [0, 1] before the values are taken for another scale."""


class Foreign(nn.Module):
    """Hands each image to ``transform`` in the ``form`` in which its own pipeline would have.

    ``still`` says that it leaves every pixel in its place, and ``traceable`` that it moves a mask as the image.
    """

    def __init__(self, transform: Any, library: str, form: Form, still: bool, traceable: bool) -> None:
        super().__init__()
        self.transform, self.library, self.form, self.still, self.traceable = transform, library, form, still, traceable
        self.name: str = getattr(transform, "__name__", type(transform).__name__)
        self.p = 1.0

    def probe(self, *others: Form) -> Form:
        """Try the op on a grey picture, in its own form and then in ``others``. Returns the form of its result."""
        assumed = self.form
        for form in (assumed, *others):
            self.form = form
            with contextlib.suppress(ValueError), PrivateGenerator(0):
                out = self._call(torch.full((3, 512, 512), 0.5))
                if isinstance(out, Image.Image):
                    return "pil"
                return "uint8" if "uint8" in str(getattr(out, "dtype", "")) else "float"
        self.form = assumed  # it may need other channels or sizes
        return assumed

    def forward(self, images: Tensor) -> list[Tensor]:
        """(B,C,H,W) floats to a list of (C,H,W) floats."""
        host = move(images, CPU)
        if self.form != "float" and not -_OVERSHOOT <= host.min() <= host.max() <= 1 + _OVERSHOOT:
            raise ValueError("it is taken to run on 8-bit images, but these floats are far outside [0, 1]")
        results = [self._call(image) for image in host]
        if not all(isinstance(result, Tensor | np.ndarray | Image.Image) for result in results):
            raise ValueError(
                "it must return one image. For several views, give ImageLoader a list of pipelines, or use TTA"
            )
        return [move(to_unit(as_tensor(result)), images.device) for result in results]

    def trace(self, grids: Tensor, channels: int) -> list[Tensor]:
        """Where (B,3,H,W) grids of x, y and 1 go, as masks. Pixel centres lie at halves, and no fill does."""
        moved = [as_tensor(self._call(grid[:1].expand(channels, -1, -1) * 0, grid)) for grid in grids]
        return [torch.cat([grid[:2], grid[:1] % 1 == 0.5]).as_subclass(Tensor) for grid in moved]

    def _call(self, image: Tensor, mask: Tensor | None = None) -> Any:
        """The op's result for the image, or for the mask if there is one."""
        image = image.clone() if self.form == "float" else (image * 255).round().clamp(0, 255).byte()
        try:
            if self.library == "albumentations":
                self.transform.set_random_seed(int(torch.randint(2**31, ())))
                given = {"image": image} if mask is None else {"image": image, "mask": mask}
                arrays = {name: value.permute(1, 2, 0).contiguous().numpy() for name, value in given.items()}
                return self.transform(**arrays, force_apply=True)[list(given)[-1]]
            if mask is not None:
                return self.transform(tv_tensors.Image(image), tv_tensors.Mask(mask))[1]
            return self.transform(to_pil_image(image) if self.form == "pil" else image)
        except Exception as error:  # someone else's code
            raise ValueError(
                f"it failed on one image alone, given as {self.form} ({type(error).__name__}: {error})"
            ) from error
