"""Images in one tensor or array."""

from typing import Any

import numpy as np
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.data.sources.protocol import Source


class TensorSource(Source):
    """Its `images` are an (N,C,H,W) tensor."""

    @staticmethod
    def of(images: Tensor | np.ndarray) -> Source:
        """From (N,H,W) images, an (N,C,H,W) tensor or an (N,H,W,C) array, without a copy."""
        if images.ndim not in (3, 4):
            raise ValueError(
                f"Images in memory are (N,H,W), an (N,C,H,W) tensor or an (N,H,W,C) array, got {tuple(images.shape)}."
            )
        if images.ndim == 3:
            images = images[:, None] if isinstance(images, Tensor) else images[..., None]
        return TensorSource(ImageBatch.of(images).tensor())

    def read(self, index: int) -> dict[str, Any]:
        return {"image": self.images[index]} | ({} if self.masks is None else {"mask": self.masks[index]})

    def name(self, index: int) -> str:
        return str(index)

    @property
    def tensor(self) -> Tensor:
        return self.images
