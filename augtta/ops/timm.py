"""What converted pipelines use for timm's policies, resizes and Mixup, whose meanings differ from torchvision's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from augtta.checks import require
from augtta.models.preprocessing import as_size
from augtta.ops.draw import Draw, Params, Range, as_range
from augtta.ops.geometry import EDGES, Fill, MatrixOp
from augtta.ops.mixing import MixRule, PairMix
from augtta.ops.policies import Chains, Edit, Policy, SubPolicies, Table, check_whole
from augtta.plan import stages, symbolic
from augtta.plan.sizes import centred

__all__ = [
    "CropOrPad",
    "ResizeKeepRatio",
    "TimmAugMix",
    "TimmAutoAugment",
    "TimmMixup",
    "TimmRandAugment",
]

_MAX_EDITS = 100


@dataclass(frozen=True)
class _Strength:
    """What timm's formulas read. All are (B,N)."""

    level: np.ndarray
    """The magnitude over 10."""
    signed: np.ndarray
    """The level, or its negative."""
    unit: np.ndarray
    """Uniform in [0, 1)."""
    shift_pixels: np.ndarray
    shift_x: np.ndarray
    shift_y: np.ndarray


def _bits(s: _Strength) -> np.ndarray:
    return np.floor(s.level * 4)


def _threshold(s: _Strength) -> np.ndarray:
    return np.minimum(np.floor(s.level * 256), 256)


_ENHANCEMENTS = {
    "Brightness": Edit.BRIGHTNESS,
    "Color": Edit.COLOR,
    "Contrast": Edit.CONTRAST,
    "Sharpness": Edit.SHARPNESS,
}
EDITS: dict[str, tuple[Edit, Any]] = {
    "AutoContrast": (Edit.AUTOCONTRAST, lambda s: 0),
    "Equalize": (Edit.EQUALIZE, lambda s: 0),
    "Invert": (Edit.INVERT, lambda s: 0),
    "Rotate": (Edit.ROTATE, lambda s: s.signed * 30),
    "ShearX": (Edit.SHEAR_X, lambda s: s.signed * 0.3),
    "ShearY": (Edit.SHEAR_Y, lambda s: s.signed * 0.3),
    "TranslateX": (Edit.TRANSLATE_X, lambda s: s.shift_pixels),
    "TranslateY": (Edit.TRANSLATE_Y, lambda s: s.shift_pixels),
    "TranslateXRel": (Edit.TRANSLATE_X, lambda s: s.shift_x),
    "TranslateYRel": (Edit.TRANSLATE_Y, lambda s: s.shift_y),
    "Posterize": (Edit.POSTERIZE, lambda s: np.minimum(_bits(s), 8)),
    "PosterizeIncreasing": (Edit.POSTERIZE, lambda s: np.maximum(4 - _bits(s), 0)),
    "PosterizeOriginal": (Edit.POSTERIZE, lambda s: np.minimum(4 + _bits(s), 8)),
    # Half a level lower, since timm has rounded the pixels that it compares.
    "Solarize": (Edit.SOLARIZE, lambda s: (_threshold(s) - 0.5) / 255),
    "SolarizeIncreasing": (Edit.SOLARIZE, lambda s: (255.5 - _threshold(s)) / 255),
    "SolarizeAdd": (Edit.SOLARIZE_ADD, lambda s: np.minimum(np.floor(s.level * 110), 128) / 255),
    **{name: (edit, lambda s: s.level * 1.8 - 0.9) for name, edit in _ENHANCEMENTS.items()},
    **{f"{name}Increasing": (edit, lambda s: np.maximum(s.signed, -1) * 0.9) for name, edit in _ENHANCEMENTS.items()},
    "Desaturate": (Edit.COLOR, lambda s: -0.5 - 0.5 * np.minimum(s.level, 1)),
    "GaussianBlur": (Edit.BLUR, lambda s: 0.1 + 1.9 * np.minimum(s.level, 1)),
    "GaussianBlurRand": (Edit.BLUR, lambda s: 0.1 + s.unit * (2 * np.minimum(s.level, 1) - 0.1)),
}
"""By timm's name of an op: its edit, and its amount at a `_Strength`."""
_KINDS = {name: edit for name, (edit, _) in EDITS.items()}


class TimmPolicy(Policy):
    """A policy over timm's ops, whose magnitudes run from 0 to 10.

    Args:
        magnitude_std: the deviation of Gaussian noise on each magnitude, or ``uniform`` for any up to the given one.
        magnitude_max: the largest magnitude, after that noise.
        translate_pixels: the shift at magnitude 10 of ``TranslateX`` and ``TranslateY``.
        translate_share: the same for ``TranslateXRel`` and ``TranslateYRel``, as a share of the side.
        resample: a filter, or ``random``, which is bilinear or bicubic for each edit.
    """

    def __init__(
        self,
        magnitude_std: float | str,
        magnitude_max: float,
        translate_pixels: float,
        translate_share: float,
        resample: str,
        fill: Fill,
        same_on_batch: bool,
        p: float,
    ) -> None:
        super().__init__(resample, fill, same_on_batch, p)
        noise_is_valid = magnitude_std == "uniform" if isinstance(magnitude_std, str) else magnitude_std >= 0
        require(
            ("magnitude_std", magnitude_std, noise_is_valid, 'a number that is not negative, or "uniform"'),
            ("magnitude_max", magnitude_max, magnitude_max > 0, "above 0"),
        )
        self.magnitude_std = magnitude_std
        self.magnitude_max = magnitude_max
        self.translate_pixels = translate_pixels
        self.translate_share = translate_share

    def _rows(self) -> Table:
        """All that the policy chooses from. Raises if its arguments make no such table."""
        raise NotImplementedError

    @property
    def possible_edits(self) -> frozenset[Edit]:
        return self._rows().edits

    def _edits_of(self, draw: Draw, chosen: np.ndarray) -> Params:
        """The parameters for (B,N) indices among the table's rows."""
        rows = self._rows()
        turns = chosen.shape[1]
        magnitudes = rows.magnitudes(chosen)
        if self.magnitude_std == "uniform":
            magnitudes = magnitudes * draw.unit(turns)
        else:
            magnitudes = magnitudes + draw.normal(turns) * float(self.magnitude_std)
        level = magnitudes.clip(0, self.magnitude_max) / 10
        unit = draw.unit(turns)
        signed = np.where(unit < 0.5, -level, level)
        shift_y, shift_x = signed * self.translate_share * draw.sizes.T[..., None]
        strength = _Strength(level, signed, unit, signed * self.translate_pixels, shift_x, shift_y)
        amounts = symbolic.pick([EDITS[name][1](strength) for name in rows.names], rows.name_indices(chosen))
        return {"edits": rows.draw_edits(draw, chosen), "amounts": amounts, **self._filters(draw, turns)}


def _one_for_each(name: str, value: float | Sequence[float], edits: Sequence[str]) -> list[float]:
    values = list(value) if isinstance(value, Sequence) else [value] * len(edits)
    require((name, value, len(values) == len(edits), f"one number, or one for each of the {len(edits)} edits"))
    return values


class _EditList(TimmPolicy):
    """One that chooses from a list of ``edits``, with one ``magnitude`` and ``chance`` for all or one for each."""

    def _set_edits(
        self, edits: Sequence[str], magnitude: float | Sequence[float], chance: float | Sequence[float]
    ) -> None:
        is_list = isinstance(edits, list | tuple)
        require(("edits", edits, is_list and 1 <= len(edits) <= _MAX_EDITS, f"a list of 1 to {_MAX_EDITS} names"))
        self.edits = tuple(edits)
        self.magnitude = magnitude
        self.chance = chance
        self._rows()

    def _rows(self) -> Table:
        chances = _one_for_each("chance", self.chance, self.edits)
        magnitudes = _one_for_each("magnitude", self.magnitude, self.edits)
        return Table(list(zip(self.edits, chances, magnitudes, strict=True)), _KINDS)


class TimmRandAugment(_EditList):
    """timm's RandAugment: ``num_ops`` of the ``edits`` for each sample, of which each applies with its ``chance``.

    ``magnitude`` and ``chance`` are one number, or one for each edit. With ``weights``, which are the edits' relative
    chances to be chosen, no edit is chosen twice. See `TimmPolicy` for the rest.
    """

    def __init__(
        self,
        edits: Sequence[str],
        magnitude: float | Sequence[float] = 10,
        chance: float | Sequence[float] = 0.5,
        num_ops: int = 2,
        weights: Sequence[float] | None = None,
        magnitude_std: float | str = 0,
        magnitude_max: float = 10,
        translate_pixels: float = 250,
        translate_share: float = 0.45,
        resample: str = "random",
        fill: Fill = 128 / 255,
        same_on_batch: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(
            magnitude_std, magnitude_max, translate_pixels, translate_share, resample, fill, same_on_batch, p
        )
        self._set_edits(edits, magnitude, chance)
        self.num_ops = check_whole("num_ops", num_ops, 0, 100)
        self.weights = weights
        if weights is not None:
            given = _one_for_each("weights", weights, edits)
            valid = min(given) >= 0 and np.count_nonzero(given) >= num_ops
            require(("weights", weights, valid, f"above 0 for at least num_ops={num_ops} edits, and never negative"))

    def sample(self, draw: Draw) -> Params:
        count = len(self.edits)
        if self.weights is None:
            return self._edits_of(draw, draw.whole(0, count - 1, self.num_ops))
        # Each turn takes the edit whose stretch of the remaining weight holds a uniform point.
        left = np.array([_one_for_each("weights", self.weights, self.edits)], float) + 0 * draw.sizes[:, :1]
        chosen = draw.whole(0, 0, self.num_ops)
        for turn in range(self.num_ops):
            ends = [left[:, 0]]
            for weight in left.T[1:]:
                ends.append(ends[-1] + weight)
            chosen[:, turn] = (np.stack(ends, 1) <= draw.unit(1) * ends[-1][:, None]).sum(1)
            left = np.where(chosen[:, turn, None] == np.arange(count), 0, left)
        return self._edits_of(draw, chosen)


class TimmAutoAugment(TimmPolicy):
    """timm's AutoAugment and 3-Augment: one sub-policy for each sample, a list of (edit, chance, magnitude).

    See `TimmPolicy` for the other arguments.
    """

    def __init__(
        self,
        sub_policies: Sequence[Sequence[tuple[str, float, float]]],
        magnitude_std: float | str = 0,
        magnitude_max: float = 10,
        translate_pixels: float = 250,
        translate_share: float = 0.45,
        resample: str = "random",
        fill: Fill = 128 / 255,
        same_on_batch: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(
            magnitude_std, magnitude_max, translate_pixels, translate_share, resample, fill, same_on_batch, p
        )
        self.sub_policies = sub_policies
        self._rows()

    def _rows(self) -> SubPolicies:
        return SubPolicies(self.sub_policies, _KINDS)

    def sample(self, draw: Draw) -> Params:
        return self._edits_of(draw, self._rows().choose(draw))


class TimmAugMix(Chains, _EditList):
    """timm's AugMix: a random blend of the image and ``width`` chains of ``edits``.

    See `augtta.AugMix`, `TimmRandAugment` and `TimmPolicy` for the arguments.
    """

    def __init__(
        self,
        edits: Sequence[str],
        magnitude: float | Sequence[float] = 3,
        chance: float | Sequence[float] = 1,
        width: int = 3,
        depth: int = -1,
        alpha: float = 1.0,
        magnitude_std: float | str = "uniform",
        magnitude_max: float = 10,
        translate_pixels: float = 250,
        translate_share: float = 0.45,
        resample: str = "random",
        fill: Fill = 128 / 255,
        same_on_batch: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(
            magnitude_std, magnitude_max, translate_pixels, translate_share, resample, fill, same_on_batch, p
        )
        self._set_edits(edits, magnitude, chance)
        self._set_chains(width, depth, alpha)

    def sample(self, draw: Draw) -> Params:
        drawn = self._edits_of(draw, draw.whole(0, len(self.edits) - 1, self.width * self._longest))
        params = {name: values.reshape(draw.count, self.width, -1) for name, values in drawn.items()}
        return params | {"edits": self._shortened(draw, params["edits"]), "weights": self._weights(draw)}


class ResizeKeepRatio(MatrixOp):
    """timm's resize of that name: the image covers ``size`` if ``longest`` is 0, and fits into it if that is 1.

    Args:
        scale: the range of a further factor, which a sample gets with the chance ``scale_p``.
        by_area: whether ``scale`` is the share of the area that a crop of ``size`` then shows.
        aspect: the range of a log-uniform factor on width / height, with the chance ``aspect_p``.
    """

    def __init__(
        self,
        size: int | tuple[int, int],
        longest: float = 0.0,
        scale: Range = 1.0,
        scale_p: float = 0.0,
        by_area: bool = False,
        aspect: Range = 1.0,
        aspect_p: float = 0.0,
        resample: str = "bilinear",
        same_on_batch: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(p, same_on_batch, resample)
        self.size = as_size(size)
        self.longest = longest
        self.scale = as_range("scale", scale, symmetric=False)
        self.scale_p = scale_p
        self.by_area = by_area
        self.aspect = as_range("aspect", aspect, symmetric=False)
        self.aspect_p = aspect_p
        require(
            ("longest", longest, 0 <= longest <= 1, "from 0 to 1"),
            ("scale", scale, self.scale[0] > 0, "above 0"),
            ("aspect", aspect, self.aspect[0] > 0, "above 0"),
        )

    def sample(self, draw: Draw) -> Params:
        ratios = draw.sizes / self.size
        ratio = ratios.max(1) * self.longest + ratios.min(1) * (1 - self.longest)
        scale = draw.uniform(self.scale)
        scale = np.where(draw.unit() < self.scale_p, 1 / np.sqrt(scale) if self.by_area else scale, 1)
        stretch = np.exp(draw.uniform((np.log(self.aspect) / 2).tolist()))
        stretch = np.where(draw.unit() < self.aspect_p, stretch, 1)
        sides = draw.sizes * np.stack([scale / stretch, scale * stretch], 1) / ratio[:, None]
        sizes = np.rint(sides).clip(1, 2**31).astype(np.int64)
        return {"stage": stages.resize(draw.sizes, sizes), "size": sizes}


class CropOrPad(MatrixOp):
    """Crop a side that is longer than ``size`` and pad one that is shorter, at the centre or at a ``random`` place."""

    whole_pixels_only = True

    def __init__(
        self,
        size: int | tuple[int, int],
        random: bool = False,
        padding_mode: str = "constant",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(p, same_on_batch, padding_mode=padding_mode, fill=fill)
        self.size = as_size(size)
        self.random = random

    def sample(self, draw: Draw) -> Params:
        spare = draw.sizes - self.size
        if self.random:
            corner = draw.whole(np.minimum(spare, 0), np.maximum(spare, 0), 2)
        else:
            corner = centred(draw.sizes, self.size)
        edge = np.where((spare < 0).any(1), EDGES[self.flags["padding_mode"]], stages.INSIDE)
        return {"stage": stages.crop(draw.sizes, corner[:, 1], corner[:, 0], edge), "size": draw.each(self.size)}


class TimmMixup(PairMix):
    """timm's Mixup: MixUp or CutMix of each sample with the one at its place in the reversed batch.

    Args:
        mixup_alpha, cutmix_alpha: the parameter of each one's Beta distribution; 0 turns it off.
        cutmix_minmax: the range of the box's sides, as shares of the image's, in place of ``cutmix_alpha``.
        switch_prob: the chance of CutMix, if both are on.
        mode: whether each ``batch``, each ``pair`` or each sample (``elem``) has its own draw.
        correct_lam: whether labels mix by the area that remains of a box that the image's edge cuts.
        num_classes, label_type, label_smoothing: see `augtta.MixUp`.
    """

    def __init__(
        self,
        mixup_alpha: float = 1.0,
        cutmix_alpha: float = 0.0,
        cutmix_minmax: tuple[float, float] | None = None,
        switch_prob: float = 0.5,
        mode: str = "batch",
        correct_lam: bool = True,
        num_classes: int | None = None,
        label_type: str = "classes",
        label_smoothing: float = 0.1,
        p: float = 1.0,
    ) -> None:
        super().__init__(1.0, num_classes, mode == "batch", p, label_type, label_smoothing)
        sides = None if cutmix_minmax is None else as_range("cutmix_minmax", cutmix_minmax, symmetric=False)
        mixes = mixup_alpha > 0 or cutmix_alpha > 0 or sides is not None
        require(
            ("mode", mode, mode in ("batch", "pair", "elem"), "batch, pair or elem"),
            ("mixup_alpha", mixup_alpha, mixes, "above 0, unless there is a cutmix_alpha or a cutmix_minmax"),
            ("cutmix_minmax", cutmix_minmax, sides is None or 0 <= sides[0] <= sides[1] <= 1, "from 0 to 1"),
            ("switch_prob", switch_prob, 0 <= switch_prob <= 1, "from 0 to 1"),
        )
        self.mixup_alpha = mixup_alpha
        self.cutmix_alpha = cutmix_alpha
        self.cutmix_minmax = sides
        self.switch_prob = switch_prob
        self.mode = mode
        self.correct_lam = correct_lam

    @property
    def rule(self) -> MixRule:
        return replace(super().rule, opposite=True, mutual=self.mode == "pair")

    def sample(self, draw: Draw) -> Params:
        blend = draw.dirichlet(self.mixup_alpha, 2)[:, 0] if self.mixup_alpha > 0 else np.zeros(draw.count)
        if self.cutmix_alpha <= 0 and self.cutmix_minmax is None:
            return {"blend": blend, "box": np.zeros((draw.count, 4), np.int64), "share": blend}
        box, area = self._box(draw)
        cuts = draw.unit() < (self.switch_prob if self.mixup_alpha > 0 else 1)
        return {"blend": np.where(cuts, 0, blend), "box": box * cuts[:, None], "share": np.where(cuts, area, blend)}

    def _box(self, draw: Draw) -> tuple[np.ndarray, np.ndarray]:
        """(B,4) XYXY boxes, and the shares that they count for in the labels."""
        sides = draw.sizes[:, ::-1]
        if self.cutmix_minmax is not None:
            least, beyond = ((sides * share).astype(np.int64) for share in self.cutmix_minmax)
            box_sides = draw.whole(least, np.maximum(beyond - 1, least), 2)
            low = draw.whole(0, sides - box_sides, 2)
            return np.hstack([low, low + box_sides]), (box_sides / sides).prod(1)
        area = draw.dirichlet(self.cutmix_alpha, 2)[:, 0]
        box_sides = (np.sqrt(area)[:, None] * sides).astype(np.int64)
        start = draw.whole(0, sides - 1, 2) - box_sides // 2
        low, high = np.maximum(start, 0), np.minimum(start + box_sides, sides)
        return np.hstack([low, high]), ((high - low) / sides).prod(1) if self.correct_lam else area
