"""What a policy can do, and the policies with the ops and magnitudes that torchvision publishes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import kornia.enhance
import kornia.filters
import numpy as np
import torch
from kornia.augmentation import AugmentationBase2D
from kornia.geometry.transform import warp_affine
from torch import Tensor
from torchvision import transforms

from augtta.checks import require
from augtta.ops.counterparts import stretch
from augtta.ops.draw import Draw, Params, Sampled
from augtta.ops.geometry import Fill, sampling_flags
from augtta.plan import stages
from augtta.plan.coordinates import index_matrices
from augtta.plan.steps import LEVEL_SLACK
from augtta.plan.symbolic import pick


class Edit(IntEnum):
    """What a policy can do. An amount is a slope, pixels, degrees, a factor less 1, a threshold, bits or a sigma."""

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
    INVERT = 14
    SOLARIZE_ADD = 15
    """Adds its amount to the values below `DARK`."""
    BLUR = 16


WARPS = frozenset(map(Edit, range(Edit.SHEAR_X, Edit.ROTATE + 1)))
DARK = 127.5 / 255
_TORCHVISION_EDITS = {
    **{"ShearX": Edit.SHEAR_X, "ShearY": Edit.SHEAR_Y, "TranslateX": Edit.TRANSLATE_X, "TranslateY": Edit.TRANSLATE_Y},
    **{edit.name.title(): edit for edit in map(Edit, range(Edit.ROTATE, Edit.INVERT + 1)) if edit != Edit.AUTOCONTRAST},
    "AutoContrast": Edit.AUTOCONTRAST,
}
_MAX_ROWS = 1000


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
        amounts |= dict.fromkeys([Edit.IDENTITY, Edit.AUTOCONTRAST, Edit.EQUALIZE, Edit.INVERT], 0 * signed)
        amounts |= dict.fromkeys([Edit.SHEAR_X, Edit.SHEAR_Y], signed * self.shear)
        amounts |= {Edit.TRANSLATE_X: shift_x, Edit.TRANSLATE_Y: shift_y, Edit.ROTATE: signed * self.degrees}
        amounts |= {Edit.POSTERIZE: bits, Edit.SOLARIZE: 1 - levels}
        return pick(list(amounts.values())[: Edit.INVERT + 1], edits)


_STANDARD_SPACE = _Space(0.3, 30, 0.9, (8, 4), shift_share=150 / 331)


def edit_stages(sizes: np.ndarray, edits: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """The stages for (B,) edits: SKIP where the edit is not geometric. Shears are about the top left corner."""
    lean_x, lean_y, x, y, degrees = amounts * (edits == np.arange(Edit.SHEAR_X, Edit.ROTATE + 1)[:, None])
    cos, sin = stages.cos_sin(degrees)
    x, y = x - lean_x * sizes[:, 0] / 2, y - lean_y * sizes[:, 1] / 2
    rows = stages.about_centre(stages.FILL, sizes, cos, sin - lean_x, -sin - lean_y, cos, x, y)
    rows[:, stages.KIND] = np.where((edits >= Edit.SHEAR_X) & (edits <= Edit.ROTATE), stages.MATRIX, stages.SKIP)
    return rows


def blur_kernel(sigmas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sigmas and the taps of sampled Gaussians that spread as far as Pillow's blur does.

    A narrow Gaussian has next to no weight on the neighbouring pixels, so its sigma is raised.
    """
    variances = np.square(sigmas).clip(1e-6, 0.5)
    raised = np.sqrt(-0.5 / np.log(variances / (2 - 2 * variances)))
    return np.where(sigmas < 0.56, raised, sigmas), 2 * np.ceil(3 * sigmas.clip(0.1, 2)) + 1


def _blur(image: Tensor, amount: float) -> Tensor:
    sigma, taps = (values.item() for values in blur_kernel(np.array([amount])))
    return kornia.filters.gaussian_blur2d(image, int(taps), (sigma, sigma), "replicate")


_COLOUR_EDITS = {
    Edit.POSTERIZE: lambda x, amount: kornia.enhance.posterize(x, int(amount)),
    Edit.SOLARIZE: lambda x, amount: torch.where(x < amount - LEVEL_SLACK / 255, x, 1 - x),
    Edit.AUTOCONTRAST: lambda x, amount: stretch(x),
    Edit.EQUALIZE: lambda x, amount: kornia.enhance.equalize(x),
    Edit.BRIGHTNESS: lambda x, amount: kornia.enhance.adjust_brightness_accumulative(x, 1 + amount),
    Edit.COLOR: lambda x, amount: kornia.enhance.adjust_saturation_with_gray_subtraction(x, 1 + amount),
    Edit.CONTRAST: lambda x, amount: kornia.enhance.adjust_contrast_with_mean_subtraction(x, 1 + amount),
    Edit.SHARPNESS: lambda x, amount: kornia.enhance.sharpness(x, 1 + amount),
    Edit.INVERT: lambda x, amount: 1 - x,
    Edit.SOLARIZE_ADD: lambda x, amount: torch.where(x < DARK, x + amount, x).clamp(0, 1),
    Edit.BLUR: _blur,
}


def _look_up(values: Sequence[float], indices: np.ndarray) -> np.ndarray:
    """``values[indices]``, with no instruction on the tape for the commonest value."""
    usual = max(values, key=list(values).count)
    found = 0 * indices + usual
    for index, value in enumerate(values):
        if value != usual:
            found = np.where(indices == index, value, found)
    return found


class Table:
    """Rows of (edit, chance, magnitude) that a policy chooses from. Its methods take the indices of chosen rows.

    ``kinds`` gives each name that a row may have its edit.
    """

    def __init__(self, rows: Sequence[Any], kinds: Mapping[str, Edit], largest: float = np.inf) -> None:
        for row in rows:
            require(("A row", row, _is_list(row) and len(row) == 3, "(edit, chance, magnitude)"))
            name, chance, magnitude = row
            require(
                ("An edit", name, isinstance(name, str) and name in kinds, f"one of {', '.join(kinds)}"),
                (f"The chance of {name}", chance, _is_within(chance, 1), "from 0 to 1"),
                (f"The magnitude of {name}", magnitude, _is_within(magnitude or 0, largest), f"from 0 to {largest}"),
            )
        self.names: list[str] = list(dict.fromkeys(name for name, _, _ in rows))
        self.edits = frozenset(kinds[name] for name, chance, _ in rows if chance)
        """Those that can apply."""
        self._rows = rows
        self._kinds = kinds

    def draw_edits(self, draw: Draw, chosen: np.ndarray) -> np.ndarray:
        """Each row's edit with its chance, and else IDENTITY."""
        applies = draw.unit(chosen.shape[1]) < _look_up([chance for _, chance, _ in self._rows], chosen)
        return applies * pick([int(self._kinds[name]) for name in self.names], self.name_indices(chosen))

    def magnitudes(self, chosen: np.ndarray) -> np.ndarray:
        """Each row's magnitude, or 0 if it has none."""
        return _look_up([magnitude or 0 for _, _, magnitude in self._rows], chosen)

    def name_indices(self, chosen: np.ndarray) -> np.ndarray:
        """Each row's place among the `names`."""
        return _look_up([self.names.index(name) for name, _, _ in self._rows], chosen)


class SubPolicies(Table):
    """A table whose rows come in groups, which a sample gets whole."""

    def __init__(self, groups: Sequence[Sequence[Any]], kinds: Mapping[str, Edit], largest: float = np.inf) -> None:
        nested = _is_list(groups) and all(map(_is_list, groups)) and any(groups)
        require(("sub_policies", groups, nested, "a list of lists of (edit, chance, magnitude)"))
        self._count = len(groups)
        self._turns = max(map(len, groups))
        if self._count * self._turns > _MAX_ROWS or self._turns > 100:
            raise ValueError(f"sub_policies may have {_MAX_ROWS:,} edits in all, and 100 in one sub-policy.")
        idle = ("Invert", 0, 0)
        super().__init__(
            [row for rows in groups for row in (*rows, *[idle] * (self._turns - len(rows)))], kinds, largest
        )

    def choose(self, draw: Draw) -> np.ndarray:
        """(B,N): the rows of one sub-policy for each sample."""
        return draw.whole(0, self._count - 1, 1) * self._turns + np.arange(self._turns)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def _is_within(value: Any, largest: float) -> bool:
    return isinstance(value, int | float) and 0 <= value <= largest


class Policy(Sampled, AugmentationBase2D):
    """An op whose parameters are (B,N) ``edits`` and ``amounts``, applied in order.

    With ``resample="random"``, a third, ``bicubic``, says which edits take that filter and not the bilinear one.
    """

    def __init__(self, resample: str, fill: Fill, same_on_batch: bool, p: float) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        if resample == "random":
            self.flags = sampling_flags("bilinear", "constant", fill) | {"resample": resample}
        else:
            self.flags = sampling_flags(resample, "constant", fill)

    @property
    def possible_edits(self) -> frozenset[Edit]:
        """The edits that a draw can bring."""
        return frozenset(map(Edit, range(Edit.SHARPNESS + 1)))

    def _filters(self, draw: Draw, *shape: int) -> Params:
        return {"bicubic": draw.whole(0, 1, *shape)} if self.flags["resample"] == "random" else {}

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        images = list(input.split(1))
        for (index, turn), edit in np.ndenumerate(params["edits"].tolist()):
            if "bicubic" in params:
                resample = "bicubic" if params["bicubic"][index, turn] else "bilinear"
            else:
                resample = self.flags["resample"].name.lower()
            images[index] = self._edit(images[index], Edit(edit), params["amounts"][index, turn].item(), resample)
        return torch.cat(images)

    def _edit(self, image: Tensor, edit: Edit, amount: float, resample: str) -> Tensor:
        if edit == Edit.IDENTITY:
            return image
        if edit in _COLOUR_EDITS:
            return _COLOUR_EDITS[edit](image.clamp(0, 1), amount)
        height, width = image.shape[2:]
        rows = edit_stages(np.array([[height, width]]), np.array([edit]), np.array([amount]))
        matrix = image.new_tensor(index_matrices(rows))
        fill = image.new_tensor(self.flags["fill"]).view(-1, 1, 1)
        return warp_affine(image - fill, matrix[:, :2], (height, width), resample) + fill


def check_whole(name: str, value: int, low: int, high: int) -> int:
    """The argument, if it is a whole number in this range."""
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
        self.num_ops, self.bins = check_whole("num_ops", num_ops, 0, 100), check_whole("bins", bins, 2, 1000)
        self.magnitude = check_whole("magnitude", magnitude, 0, bins - 1)

    def sample(self, draw: Draw) -> Params:
        edits = draw.whole(0, Edit.SHARPNESS, self.num_ops)
        levels = np.full(edits.shape, self.magnitude / (self.bins - 1))
        amounts = _STANDARD_SPACE.amounts(draw, edits, levels)
        return {"edits": edits, "amounts": amounts, **self._filters(draw, self.num_ops)}


class TrivialAugment(Policy):
    """One edit for each sample, at a uniform magnitude of the wide space (Müller and Hutter 2021).

    ``bins`` is the number of magnitudes.
    """

    def __init__(
        self, bins: int = 31, resample: str = "bilinear", fill: Fill = 0.0, same_on_batch: bool = False, p: float = 1.0
    ) -> None:
        super().__init__(resample, fill, same_on_batch, p)
        self.bins = check_whole("bins", bins, 2, 1000)

    def sample(self, draw: Draw) -> Params:
        edits, levels = draw.whole(0, Edit.SHARPNESS, 1), draw.whole(0, self.bins - 1, 1) / (self.bins - 1)
        amounts = _Space(0.99, 135, 0.99, (8, 2), shift_pixels=32).amounts(draw, edits, levels)
        return {"edits": edits, "amounts": amounts, **self._filters(draw, 1)}


class AutoAugment(Policy):
    """One sub-policy for each sample: a few edits, each with its chance and magnitude (Cubuk et al. 2019).

    Args:
        policy: which of torchvision's tables: ``imagenet``, ``cifar10`` or ``svhn``.
        sub_policies: a table of your own in its place. Each sub-policy is a list of (edit, chance, magnitude), with
            torchvision's names, and magnitudes from 0 to 9.
    """

    def __init__(
        self,
        policy: str = "imagenet",
        sub_policies: Sequence[Sequence[tuple[str, float, float | None]]] | None = None,
        resample: str = "bilinear",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(resample, fill, same_on_batch, p)
        names = [known.value for known in transforms.AutoAugmentPolicy]
        require(("policy", policy, policy in names, f"one of {', '.join(names)}"))
        self.policy = policy
        self.sub_policies = sub_policies
        self._rows()

    def _rows(self) -> SubPolicies:
        given = published_table(self.policy) if self.sub_policies is None else self.sub_policies
        return SubPolicies(given, _TORCHVISION_EDITS, largest=9)

    @property
    def possible_edits(self) -> frozenset[Edit]:
        return self._rows().edits

    def sample(self, draw: Draw) -> Params:
        rows = self._rows()
        chosen = rows.choose(draw)
        edits = rows.draw_edits(draw, chosen)
        amounts = _STANDARD_SPACE.amounts(draw, edits, rows.magnitudes(chosen) / 9)
        return {"edits": edits, "amounts": amounts, **self._filters(draw, edits.shape[1])}


def published_table(policy: str) -> list[Any]:
    """The sub-policies that torchvision has under this name."""
    return transforms.AutoAugment(transforms.AutoAugmentPolicy(policy)).policies


class Chains(Policy):
    """A policy that blends the image with what ``width`` chains of edits make of it.

    Its parameters are (B,width,N), and ``weights`` is (B,1+width), the image's own first.
    """

    def _set_chains(self, width: int, depth: int, alpha: float) -> None:
        require(("alpha", alpha, alpha > 0, "above 0"))
        self.width = check_whole("width", width, 1, 100)
        self.depth = check_whole("depth", depth, -1, 100)
        self.alpha = alpha

    @property
    def _longest(self) -> int:
        return self.depth if self.depth > 0 else 3

    def _shortened(self, draw: Draw, edits: np.ndarray) -> np.ndarray:
        """Without a fixed depth, each chain keeps a random number of its edits."""
        if self.depth > 0:
            return edits
        return edits * (np.arange(self._longest) < draw.whole(1, self._longest, self.width, 1))

    def _weights(self, draw: Draw) -> np.ndarray:
        own = draw.dirichlet(self.alpha, 2)[:, :1]
        return np.hstack([own, (1 - own) * draw.dirichlet(self.alpha, self.width)])

    def split(self, params: Params) -> list[Params]:
        """Each chain's own (B,N) parameters."""
        names = params.keys() & {"edits", "amounts", "bicubic"}
        return [{name: params[name][:, index] for name in names} for index in range(self.width)]

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        weights = params["weights"].to(input)[..., None, None, None]
        out = input * weights[:, 0]
        for index, chain in enumerate(self.split(params), 1):
            out = out + super().apply_transform(input, chain, flags) * weights[:, index]
        return out


class AugMix(Chains):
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
        self.severity = check_whole("severity", severity, 1, 10)
        self.all_ops = all_ops
        self._set_chains(width, depth, alpha)

    def sample(self, draw: Draw) -> Params:
        shape = self.width, self._longest
        edits = self._shortened(draw, draw.whole(1, Edit.SHARPNESS if self.all_ops else Edit.EQUALIZE, *shape))
        levels = draw.whole(0, self.severity - 1, self.width * self._longest) / 9
        amounts = _Space(0.3, 30, 0.9, (4, 0), shift_share=1 / 3).amounts(draw, edits.reshape(draw.count, -1), levels)
        weights = self._weights(draw)
        return {
            "edits": edits,
            "amounts": amounts.reshape(edits.shape),
            "weights": weights,
            **self._filters(draw, *shape),
        }
