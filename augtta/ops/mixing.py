"""Ops that mix each sample with another of the batch, its partner."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from kornia.augmentation import MixAugmentationBaseV2
from kornia.constants import DataKey
from torch import Tensor

from augtta.checks import require
from augtta.devices import from_host
from augtta.ops.draw import Draw, Params, Sampled

_FLAG_TYPES = ("binary", "multilabel")
_LABEL_TYPES = ("auto", "classes", *_FLAG_TYPES, "regression")


@dataclass(frozen=True)
class MixRule:
    """All of a mix that is not drawn: who the partners are, and what the labels mean. See `MixUp`."""

    num_classes: int | None = None
    label_type: str = "auto"
    label_smoothing: float = 0.0
    opposite: bool = False
    """Whether a sample's partner is at its place in the reversed batch, and not the one before it."""
    mutual: bool = False
    """Whether opposite partners share one draw."""

    def joined(self, other: "MixRule") -> "MixRule":
        """The rule for two ops that are alternatives. What one of them says of the labels holds for all samples."""
        if (self.opposite, self.mutual) != (other.opposite, other.mutual):
            raise ValueError("Mixing ops under one OneOf must choose their partners in the same way.")
        stated = {}
        for name in ("num_classes", "label_type", "label_smoothing"):
            values = {getattr(self, name), getattr(other, name)} - {getattr(MixRule, name)}
            if len(values) > 1:
                raise ValueError(f"Mixing ops under one OneOf must agree on {name}, got {sorted(values)}.")
            if values:
                stated[name] = values.pop()
        return replace(self, **stated)

    def partners(self, count: int) -> np.ndarray:
        """Each sample's partner, by its index in the batch."""
        return np.arange(count)[::-1].copy() if self.opposite else np.roll(np.arange(count), 1)

    def paired(self, drawn: np.ndarray) -> np.ndarray:
        """What holds of each sample's own draws: a mutual pair takes its first's, and who has no partner gets 0."""
        own = np.arange(len(drawn))
        partners = self.partners(len(drawn))
        held = drawn[np.minimum(own, partners) if self.mutual else own]
        held[own == partners] = 0
        return held

    def mix_images(self, images: Tensor, blends: np.ndarray, boxes: np.ndarray) -> Tensor:
        """Move each image towards its partner by (B,) ``blends``, and take the (B,4) XYXY ``boxes`` from it."""
        out = images
        if blends.any():
            kept = from_host(1 - blends, images.device, images.dtype)[:, None, None, None]
            out = self._of_partners(images).lerp_(images, kept)
        if not boxes.any():
            return out
        if images.device.type == "cpu":  # copies only the boxes, where a GPU would pay a launch for each
            out = out.clone() if out is images else out
            for index, partner in enumerate(self.partners(len(images)).tolist()):
                left, top, right, bottom = boxes[index].tolist()
                out[index, :, top:bottom, left:right] = images[partner, :, top:bottom, left:right]
            return out
        x0, y0, x1, y1 = from_host(boxes, images.device).T[..., None, None, None]
        y, x = (torch.arange(side, device=images.device) for side in images.shape[2:])
        inside = ((x >= x0) & (x < x1)) & ((y[:, None] >= y0) & (y[:, None] < y1))
        return torch.where(inside, self._of_partners(images), out)

    def mix_labels(self, labels: Tensor, shares: np.ndarray) -> Tensor:
        """Float labels, in which each partner has its part of the (B,) ``shares``."""
        if labels.shape[:1] != shares.shape:
            raise ValueError(f"it needs a label for each of the {len(shares)} images, got {tuple(labels.shape)}")
        own = self._smoothed(labels)
        weights = from_host(shares, own.device, own.dtype).view(-1, *[1] * (own.ndim - 1))
        return torch.where(weights > 0, own.lerp(self._of_partners(own), weights), own)  # a partner may hold NaN

    def _of_partners(self, batch: Tensor) -> Tensor:
        return batch.flip(0) if self.opposite else batch.roll(1, 0)

    def _smoothed(self, labels: Tensor) -> Tensor:
        label_type = self._evident_type(labels) if self.label_type == "auto" else self.label_type
        if label_type == "regression":
            return labels.float()
        if label_type == "classes" and labels.ndim == 1 and not labels.is_floating_point():
            labels = self._one_hot(labels)
        elif labels.ndim != 1 or label_type == "classes":
            self._check_rows(labels)
        values = labels.float()
        if label_type in _FLAG_TYPES and values.is_cpu and ((values < 0) | (values > 1)).any():
            raise ValueError(f"{label_type} labels lie in [0, 1], but these run from {values.min()} to {values.max()}")
        uniform = 1 / values.shape[1] if label_type == "classes" else 0.5
        return values * (1 - self.label_smoothing) + uniform * self.label_smoothing

    def _evident_type(self, labels: Tensor) -> str:
        """Without smoothing, soft classes, flags and measurements all mix alike."""
        if labels.ndim == 1 and not labels.is_floating_point():
            return "binary" if labels.dtype == torch.bool and self.num_classes in (None, 1) else "classes"
        if labels.ndim != 1 or self.num_classes not in (None, 1):
            self._check_rows(labels)
        if labels.dtype == torch.bool:
            return "binary"
        if self.label_smoothing:
            raise ValueError(
                f"label_smoothing needs to know what {labels.dtype} labels of shape {tuple(labels.shape)} mean. "
                'Pass label_type="classes", "multilabel" or "binary"'
            )
        return "regression"

    def _check_rows(self, labels: Tensor) -> None:
        if labels.ndim != 2 or self.num_classes not in (None, labels.shape[1]):
            raise ValueError(
                f"labels must be (B,) class indices or (B,num_classes), got {labels.dtype} {tuple(labels.shape)}. "
                'For other labels, pass label_type="binary" or "regression"'
            )

    def _one_hot(self, indices: Tensor) -> Tensor:
        if self.num_classes is None:
            raise ValueError(
                "it needs num_classes= to turn class indices into soft labels. "
                'If these whole numbers are no classes, pass label_type="binary" or "regression"'
            )
        if indices.is_cpu and not 0 <= int(indices.min()) <= int(indices.max()) < self.num_classes:
            raise ValueError(
                f"labels run from {int(indices.min())} to {int(indices.max())}, but num_classes is {self.num_classes}"
            )
        return torch.nn.functional.one_hot(indices.long(), self.num_classes)


class PairMix(Sampled, MixAugmentationBaseV2):
    """An op with the parameters ``blend``, ``box`` and ``share``, which its `rule` applies."""

    label_type = "auto"
    label_smoothing = 0.0

    def __init__(
        self,
        alpha: float = 1.0,
        num_classes: int | None = None,
        same_on_batch: bool = False,
        p: float = 1.0,
        label_type: str = "auto",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(p=p, p_batch=1.0, same_on_batch=same_on_batch, data_keys=[DataKey.INPUT])
        require(
            ("alpha", alpha, alpha > 0, "above 0"),
            ("label_type", label_type, label_type in _LABEL_TYPES, f"one of {', '.join(_LABEL_TYPES)}"),
            ("label_smoothing", label_smoothing, 0 <= label_smoothing <= 1, "from 0 to 1"),
            ("label_smoothing", label_smoothing, label_type != "regression" or not label_smoothing, "0 in regression"),
        )
        self.alpha = alpha
        self.num_classes = num_classes
        self.label_type = label_type
        self.label_smoothing = label_smoothing

    @property
    def rule(self) -> MixRule:
        """How the op's draws are applied."""
        return MixRule(self.num_classes, self.label_type, self.label_smoothing)

    def _beta(self, draw: Draw) -> np.ndarray:
        return draw.dirichlet(self.alpha, 2)[:, 0]

    def _applied(self, params: Params, name: str) -> np.ndarray:
        on = params["batch_prob"].cpu().numpy() > 0.5
        return self.rule.paired((params[name].numpy().T * on).T)

    def transform_input(self, input: Tensor, params: Params, flags: dict[str, Any]) -> Tensor:
        return self.rule.mix_images(input, self._applied(params, "blend"), self._applied(params, "box"))

    def apply_transform_class(self, input: Tensor, params: Params, flags: dict[str, Any]) -> Tensor:
        return self.rule.mix_labels(input, self._applied(params, "share"))

    transform_class = apply_transform_class  # which already leaves the skipped samples unmixed


class MixUp(PairMix):
    """Blend each image and its label with the previous one's, by a weight from Beta(alpha, alpha).

    Args:
        alpha: near 0 most images are hardly mixed, and at 1 all weights are equally likely.
        num_classes: needed where labels are class indices, which come back as (B,num_classes) soft labels.
        label_type: ``classes`` for (B,) indices or (B,K) soft labels; ``binary`` or ``multilabel`` for (B,) or (B,K)
            flags; ``regression`` for numbers of any shape. ``auto`` takes (B,) whole numbers for class indices, and
            mixes other (B,) and (B,K) labels as they are.
        label_smoothing: the share by which all labels, mixed or not, move towards 1/K for classes and 0.5 for flags.
    """

    def sample(self, draw: Draw) -> Params:
        share = self._beta(draw)
        return {"blend": share, "box": np.zeros((draw.count, 4), np.int64), "share": share}


class CutMix(PairMix):
    """Paste a box of the previous image, whose share of the area is from Beta(alpha, alpha).

    The box has a uniform centre and is cut at the image's edge; the labels mix by the area that remains. ``alpha``,
    ``num_classes``, ``label_type`` and ``label_smoothing`` are as in `MixUp`.
    """

    def sample(self, draw: Draw) -> Params:
        sides = draw.sizes[:, ::-1]
        centre, half = draw.whole(0, sides - 1, 2), (np.sqrt(self._beta(draw))[:, None] * sides / 2).astype(np.int64)
        low, high = np.maximum(centre - half, 0), np.minimum(centre + half, sides)
        return {"blend": np.zeros(draw.count), "box": np.hstack([low, high]), "share": ((high - low) / sides).prod(1)}
