"""Ops that mix each sample with the one before it in the batch."""

from typing import Any

import numpy as np
import torch
from kornia.augmentation import MixAugmentationBaseV2
from kornia.constants import DataKey
from torch import Tensor

from augtta.devices import from_host
from augtta.ops.draw import Draw, Params, Sampled


def mix_images(images: Tensor, blends: np.ndarray, boxes: np.ndarray) -> Tensor:
    """Move each image towards its partner by (B,) ``blends``, and take the (B,4) XYXY ``boxes`` from the partner."""
    out = images
    if blends.any():
        out = images.lerp(images.roll(1, 0), from_host(blends, images.device, images.dtype)[:, None, None, None])
    if not boxes.any():
        return out
    if images.device.type == "cpu":  # copies only the boxes, where a GPU would pay a launch for each
        out = out.clone() if out is images else out
        for index, (left, top, right, bottom) in enumerate(boxes.tolist()):
            out[index, :, top:bottom, left:right] = images[index - 1, :, top:bottom, left:right]
        return out
    x0, y0, x1, y1 = from_host(boxes, images.device).T[..., None, None, None]
    y, x = (torch.arange(side, device=images.device) for side in images.shape[2:])
    return torch.where(((x >= x0) & (x < x1)) & ((y[:, None] >= y0) & (y[:, None] < y1)), images.roll(1, 0), out)


def mix_labels(labels: Tensor, shares: np.ndarray, num_classes: int | None) -> Tensor:
    """(B,K) soft labels from (B,) class indices or (B,K) soft ones; ``shares`` is each partner's part."""
    if labels.shape[:1] != shares.shape:
        raise ValueError(f"it needs a label for each of the {len(shares)} images, got {tuple(labels.shape)}")
    if labels.ndim == 1 and not labels.is_floating_point():
        if num_classes is None:
            raise ValueError("it needs num_classes= to turn class indices into soft labels")
        if labels.device.type == "cpu" and not 0 <= int(labels.min()) <= int(labels.max()) < num_classes:
            raise ValueError(
                f"labels run from {int(labels.min())} to {int(labels.max())}, but num_classes is {num_classes}"
            )
        labels = torch.nn.functional.one_hot(labels.long(), num_classes)
    elif labels.ndim != 2 or num_classes not in (None, labels.shape[1]):
        raise ValueError(
            f"labels must be (B,) class indices or (B,num_classes), got {labels.dtype} {tuple(labels.shape)}"
        )
    labels = labels.float()
    return labels.lerp(labels.roll(1, 0), from_host(shares, labels.device, labels.dtype)[:, None])


class PairMix(Sampled, MixAugmentationBaseV2):
    """An op with the parameters ``blend`` and ``box`` of `mix_images`, and ``share`` of `mix_labels`."""

    def __init__(
        self, alpha: float = 1.0, num_classes: int | None = None, same_on_batch: bool = False, p: float = 1.0
    ) -> None:
        super().__init__(p=p, p_batch=1.0, same_on_batch=same_on_batch, data_keys=[DataKey.INPUT])
        if not alpha > 0:
            raise ValueError(f"alpha must be above 0, got {alpha!r}.")
        self.alpha, self.num_classes = alpha, num_classes

    def _beta(self, draw: Draw) -> np.ndarray:
        return draw.dirichlet(self.alpha, 2)[:, 0]

    def transform_input(self, input: Tensor, params: Params, flags: dict[str, Any]) -> Tensor:
        on = params["batch_prob"].cpu().numpy() > 0.5
        return mix_images(input, params["blend"].numpy() * on, params["box"].numpy() * on[:, None])

    def apply_transform_class(self, input: Tensor, params: Params, flags: dict[str, Any]) -> Tensor:
        return mix_labels(input, params["share"].numpy() * (params["batch_prob"].cpu().numpy() > 0.5), self.num_classes)

    transform_class = apply_transform_class  # which already leaves the skipped samples unmixed


class MixUp(PairMix):
    """Blend each image and its label with the previous one's, by a weight from Beta(alpha, alpha)."""

    def sample(self, draw: Draw) -> Params:
        share = self._beta(draw)
        return {"blend": share, "box": np.zeros((draw.count, 4), np.int64), "share": share}


class CutMix(PairMix):
    """Paste a box of the previous image, whose share of the area is from Beta(alpha, alpha).

    The box has a uniform centre and is cut at the image's edge; the labels mix by the area that remains.
    """

    def sample(self, draw: Draw) -> Params:
        sides = draw.sizes[:, ::-1]
        centre, half = draw.whole(0, sides - 1, 2), (np.sqrt(self._beta(draw))[:, None] * sides / 2).astype(np.int64)
        low, high = np.maximum(centre - half, 0), np.minimum(centre + half, sides)
        return {"blend": np.zeros(draw.count), "box": np.hstack([low, high]), "share": ((high - low) / sides).prod(1)}
