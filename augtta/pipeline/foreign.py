"""An op of torchvision or Albumentations that has no counterpart, run image by image."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torchvision.transforms.v2.functional import to_pil_image

from augtta.pixels import as_tensor, to_unit

Form = Literal["pil", "uint8", "float"]


class Foreign(nn.Module):
    """Hands each image to ``transform`` in the ``form`` in which its own pipeline would have.

    ``still`` says that it leaves every pixel in its place, so that targets can pass it.
    """

    def __init__(self, transform: Any, library: str, form: Form, still: bool, p: float = 1.0) -> None:
        super().__init__()
        self.transform, self.library, self.form, self.still, self.p = transform, library, form, still, p
        self.name: str = getattr(transform, "__name__", type(transform).__name__)

    def forward(self, images: Tensor) -> list[Tensor]:
        """(B,C,H,W) floats to a list of (C,H,W) floats."""
        given = images if self.form == "float" else (images * 255).round().clamp(0, 255).byte()
        return [to_unit(as_tensor(self._call(image))).to(images.device) for image in given.cpu()]

    def _call(self, image: Tensor) -> Any:
        if self.library == "albumentations":
            self.transform.set_random_seed(int(torch.randint(2**31, ())))
            return self.transform(image=image.permute(1, 2, 0).numpy().copy(), force_apply=True)["image"]
        return self.transform(to_pil_image(image) if self.form == "pil" else image.clone())
