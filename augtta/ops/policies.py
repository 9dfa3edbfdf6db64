"""RandAugment, TrivialAugment and AugMix, with the ops and magnitudes that torchvision publishes."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import kornia.enhance
import numpy as np
import torch
from kornia.augmentation import AugmentationBase2D
from kornia.geometry.transform import warp_affine
from torch import Tensor

from augtta.ops.counterparts import stretch
from augtta.ops.draw import Draw, Params, Sampled
from augtta.ops.geometry import Fill, sampling_flags
from augtta.plan import stages
from augtta.plan.coordinates import index_matrices
from augtta.plan.steps import LEVEL_SLACK
from augtta.plan.symbolic import pick


class Edit(IntEnum):
    """What a policy can do. An amount is a slope, pixels, degrees, a factor less 1, a threshold or bits."""

    IDENTITY = 0
    SHEAR_X = 1
    SHEAR_Y = 2
    TRANSLATE_X = 3
    TRANSLATE_Y = 4
    ROTATE = 5
    POSTERIZE = 6
    SOLARIZE = 7
    AUTOCONTRAST = 8
    EQUALIZE = 9
    BRIGHTNESS = 10
    COLOR = 11
    CONTRAST = 12
    SHARPNESS = 13


@dataclass(frozen=True)
class _Space:
    """The amounts at full magnitude."""

    shear: float
    degrees: float
    enhance: float
    bits: tuple[int, int]
    shift_share: float = 0.0
    shift_pixels: float = 0.0

    def amounts(self, draw: Draw, edits: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """(B,N) amounts for (B,N) edits at levels in [0, 1]."""
        signed = np.where(draw.unit(edits.shape[1]) < 0.5, -levels, levels)
        shift_y, shift_x = (
            np.trunc(signed * (side * self.shift_share + self.shift_pixels)) for side in draw.sizes.T[..., None]
        )
        bits = self.bits[0] - np.rint(levels * (self.bits[0] - self.bits[1]))
        amounts = dict.fromkeys(Edit, signed * self.enhance)
        amounts |= dict.fromkeys([Edit.IDENTITY, Edit.AUTOCONTRAST, Edit.EQUALIZE], 0 * signed)
        amounts |= dict.fromkeys([Edit.SHEAR_X, Edit.SHEAR_Y], signed * self.shear)
        amounts |= {Edit.TRANSLATE_X: shift_x, Edit.TRANSLATE_Y: shift_y, Edit.ROTATE: signed * self.degrees}
        amounts |= {Edit.POSTERIZE: bits, Edit.SOLARIZE: 1 - levels}
        return pick(list(amounts.values()), edits)


def edit_stages(sizes: np.ndarray, edits: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """The stages for (B,) edits: SKIP where the edit is not geometric. Shears are about the top left corner."""
    lean_x, lean_y, x, y, degrees = amounts * (edits == np.arange(Edit.SHEAR_X, Edit.ROTATE + 1)[:, None])
    cos, sin = stages.cos_sin(degrees)
    x, y = x - lean_x * sizes[:, 0] / 2, y - lean_y * sizes[:, 1] / 2
    rows = stages.about_centre(stages.FILL, sizes, cos, sin - lean_x, -sin - lean_y, cos, x, y)
    rows[:, stages.KIND] = np.where((edits >= Edit.SHEAR_X) & (edits <= Edit.ROTATE), stages.MATRIX, stages.SKIP)
    return rows


_COLOUR_EDITS = {
    Edit.POSTERIZE: lambda x, amount: kornia.enhance.posterize(x, int(amount)),
    Edit.SOLARIZE: lambda x, amount: torch.where(x < amount - LEVEL_SLACK / 255, x, 1 - x),
    Edit.AUTOCONTRAST: lambda x, amount: stretch(x),
    Edit.EQUALIZE: lambda x, amount: kornia.enhance.equalize(x),
    Edit.BRIGHTNESS: lambda x, amount: kornia.enhance.adjust_brightness_accumulative(x, 1 + amount),
    Edit.COLOR: lambda x, amount: kornia.enhance.adjust_saturation_with_gray_subtraction(x, 1 + amount),
    Edit.CONTRAST: lambda x, amount: kornia.enhance.adjust_contrast_with_mean_subtraction(x, 1 + amount),
    Edit.SHARPNESS: lambda x, amount: kornia.enhance.sharpness(x, 1 + amount),
}


class Policy(Sampled, AugmentationBase2D):
    """An op whose parameters are (B,N) ``edits`` and ``amounts``, applied in order."""

    def __init__(self, resample: str, fill: Fill, same_on_batch: bool, p: float) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.flags = sampling_flags(resample, "constant", fill)

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        images = []
        for image, edits, amounts in zip(
            input.split(1), params["edits"].tolist(), params["amounts"].tolist(), strict=True
        ):
            for edit, amount in zip(edits, amounts, strict=True):
                image = self._edit(image, Edit(edit), amount)  # noqa: PLW2901
            images.append(image)
        return torch.cat(images)

    def _edit(self, image: Tensor, edit: Edit, amount: float) -> Tensor:
        if edit == Edit.IDENTITY:
            return image
        if edit in _COLOUR_EDITS:
            return _COLOUR_EDITS[edit](image.clamp(0, 1), amount)
        height, width = image.shape[2:]
        rows = edit_stages(np.array([[height, width]]), np.array([edit]), np.array([amount]))
        matrix = image.new_tensor(index_matrices(rows))
        fill, resample = image.new_tensor(self.flags["fill"]).view(-1, 1, 1), self.flags["resample"].name.lower()
        return warp_affine(image - fill, matrix[:, :2], (height, width), resample) + fill


def _check(name: str, value: int, low: int, high: int) -> int:
    if not isinstance(value, int) or not low <= value <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high}, got {value!r}.")
    return value


class RandAugment(Policy):
    """``num_ops`` edits for each sample, all at ``magnitude`` out of ``bins - 1`` (Cubuk et al. 2020)."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        bins: int = 31,
        resample: str = "bilinear",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(resample, fill, same_on_batch, p)
        self.num_ops, self.bins = _check("num_ops", num_ops, 0, 100), _check("bins", bins, 2, 1000)
        self.magnitude = _check("magnitude", magnitude, 0, bins - 1)

    def sample(self, draw: Draw) -> Params:
        edits = draw.whole(0, len(Edit) - 1, self.num_ops)
        space = _Space(0.3, 30, 0.9, (8, 4), shift_share=150 / 331)
        return {
            "edits": edits,
            "amounts": space.amounts(draw, edits, np.full(edits.shape, self.magnitude / (self.bins - 1))),
        }


class TrivialAugment(Policy):
    """One edit for each sample, at a uniform magnitude of the wide space (Müller and Hutter 2021)."""

    def __init__(
        self, bins: int = 31, resample: str = "bilinear", fill: Fill = 0.0, same_on_batch: bool = False, p: float = 1.0
    ) -> None:
        super().__init__(resample, fill, same_on_batch, p)
        self.bins = _check("bins", bins, 2, 1000)

    def sample(self, draw: Draw) -> Params:
        edits, levels = draw.whole(0, len(Edit) - 1, 1), draw.whole(0, self.bins - 1, 1) / (self.bins - 1)
        return {
            "edits": edits,
            "amounts": _Space(0.99, 135, 0.99, (8, 2), shift_pixels=32).amounts(draw, edits, levels),
        }


class AugMix(Policy):
    """A random blend of the image and ``width`` chains of edits (Hendrycks et al. 2020).

    Args:
        severity: magnitudes are uniform over the lowest ``severity`` of ten levels.
        depth: edits in a chain; -1 draws 1 to 3.
        alpha: the parameter of the Beta and Dirichlet distributions of the weights.
        all_ops: whether brightness, colour, contrast and sharpness, which ImageNet-C tests, are among the edits.
    """

    def __init__(
        self,
        severity: int = 3,
        width: int = 3,
        depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = True,
        resample: str = "bilinear",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(resample, fill, same_on_batch, p)
        self.severity, self.width = _check("severity", severity, 1, 10), _check("width", width, 1, 100)
        self.depth, self.alpha, self.all_ops = _check("depth", depth, -1, 100), alpha, all_ops
        if not alpha > 0:
            raise ValueError(f"alpha must be above 0, got {alpha!r}.")

    def sample(self, draw: Draw) -> Params:
        """``edits`` and ``amounts`` are (B,width,N), and ``weights`` (B,1+width), the image's own first."""
        longest = self.depth if self.depth > 0 else 3
        edits = draw.whole(1, Edit.SHARPNESS if self.all_ops else Edit.EQUALIZE, self.width, longest)
        if self.depth <= 0:
            edits *= np.arange(longest) < draw.whole(1, longest, self.width, 1)
        levels = draw.whole(0, self.severity - 1, self.width * longest) / 9
        amounts = _Space(0.3, 30, 0.9, (4, 0), shift_share=1 / 3).amounts(draw, edits.reshape(draw.count, -1), levels)
        own = draw.dirichlet(self.alpha, 2)[:, :1]
        weights = np.hstack([own, (1 - own) * draw.dirichlet(self.alpha, self.width)])
        return {"edits": edits, "amounts": amounts.reshape(edits.shape), "weights": weights}

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        weights = params["weights"].to(input)[..., None, None, None]
        out = input * weights[:, 0]
        for index in range(self.width):
            chain = {name: params[name][:, index] for name in ("edits", "amounts")}
            out = out + super().apply_transform(input, chain, flags) * weights[:, index + 1]
        return out
