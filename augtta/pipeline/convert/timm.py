"""timm's transforms and its Mixup, as Kornia modules."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from augtta import ops
from augtta.ops import timm
from augtta.ops.policies import WARPS, Edit
from augtta.pipeline.convert.conversion import Conversion, Converter, require, resized_crop
from augtta.pipeline.convert.filters import PADDING, resize_filter, warp_filter
from augtta.pipeline.convert.scaling import take_any_floats, to_tensor
from augtta.pipeline.convert.settings import Settings
from augtta.pipeline.foreign import own_name

_ERASING_FILLS: dict[str, Any] = {"pixel": "normal", "rand": "normal_colour"}


def _with_filter(t: Settings, c: Conversion, resize: Callable[[str], nn.Module]) -> nn.Module:
    """The op that ``resize`` makes for the source's filter, or a choice if the source draws one."""
    modes = t.interpolation if isinstance(t.interpolation, tuple | list) else [t.interpolation]
    resizes = [resize(resize_filter(t.name, mode, True, c)) for mode in modes]
    return ops.OneOf(*resizes) if len(resizes) > 1 else resizes[0]


def _resize_keeping_ratio(t: Settings, c: Conversion) -> nn.Module:
    arguments = {
        "size": tuple(t.size),
        "longest": t.longest,
        "scale": tuple(sorted(t.random_scale_range)),
        "scale_p": t.random_scale_prob,
        "by_area": t.random_scale_area,
        "aspect": tuple(sorted(t.random_aspect_range)),
        "aspect_p": t.random_aspect_prob,
    }
    require(0 <= t.longest <= 1, "longest")
    return _with_filter(t, c, lambda resample: timm.ResizeKeepRatio(**arguments, resample=resample))


def _crop_or_pad(t: Settings, c: Conversion) -> nn.Module:
    t.consume("fill")  # if nothing is filled
    fill = c.colour(t.name, "fill", t.fill) if t.padding_mode == "constant" else 0.0
    return timm.CropOrPad(tuple(t.size), t.name == "RandomCropOrPad", PADDING[t.padding_mode], fill)


def _pad(t: Settings, c: Conversion) -> nn.Module:
    return ops.Pad(size=tuple(t.input_size), position="random", fill=c.colour(t.name, "fill", t.fill))


def _trim(t: Settings, c: Conversion) -> nn.Module:
    require(t.border_size >= 0, "border_size")
    inwards = -t.border_size, -t.border_size
    return ops.CropAndPad(inwards, in_pixels=True, keep_size=False, padding_mode="replicate")  # it never pads


def _change_form(t: Settings, c: Conversion) -> list[nn.Module]:
    if t.name == "ToTensor" and t.dtype != torch.uint8:
        raise ValueError(
            "timm's ToTensor gives floats up to 255, but a pipeline's floats are in [0, 1]. Use torchvision's ToTensor."
        )
    c.note(t, "is built in: a pipeline takes PIL images or tensors and gives floats")
    c.made_for_pil = False
    if t.name == "MaybeToTensor":
        return to_tensor(t.name, c)
    if c.form == "pil":
        c.form = "uint8"
    return []


def _erasing(t: Settings, c: Conversion) -> nn.Module:
    t.consume("min_aspect", "max_aspect", "device")
    take_any_floats(t.name, c)
    if t.num_splits > 1:
        c.note(t, "spares no part of the batch, as when it gets the images one by one")
    ratio: Any = tuple(round(math.exp(end), 12) for end in sorted(t.log_aspect_ratio))
    fill = _ERASING_FILLS.get(t.mode, 0.0)
    return ops.Erasing((t.min_area, t.max_area), ratio, fill, p=t.probability, count=(t.min_count, t.max_count))


def _is_published(op: Any) -> bool:
    """Whether it is one of timm's own ops, with its own functions."""
    if own_name(op, "timm") != "AugmentOp" or op.name not in timm.EDITS:
        return False
    from timm.data import auto_augment

    # A copy of an op has a functools.partial of its own, which only reads the same.
    same_levels = repr(op.level_fn) == repr(auto_augment.LEVEL_TO_ARG[op.name])
    own = op.aug_fn is auto_augment.NAME_TO_OP[op.name] and op.aug_fn.__module__ == auto_augment.__name__
    return own and same_levels


def _hyperparameters(op: Any) -> dict[str, Any]:
    """An AugmentOp's settings, as the arguments of a `TimmPolicy`."""
    modes = op.kwargs["resample"]
    filters = sorted(map(warp_filter, modes if isinstance(modes, tuple | list) else [modes]))
    require(len(filters) == 1 or filters == ["bicubic", "bilinear"], "interpolation")
    levels = op.kwargs["fillcolor"]
    require(isinstance(levels, tuple), "img_mean")  # Pillow unpacks one number into three bytes
    return {
        "magnitude_std": "uniform" if op.magnitude_std == math.inf else max(op.magnitude_std, 0),
        "magnitude_max": op.magnitude_max or 10,
        "translate_pixels": op.hparams.get("translate_const", 250),
        "translate_share": op.hparams.get("translate_pct", 0.45),
        "resample": filters[0] if len(filters) == 1 else "random",
        "fill": _one_or_all([level / 255 for level in levels]),
    }


def _one_or_all(values: Sequence[Any]) -> Any:
    return values[0] if len(set(values)) == 1 else tuple(values)


def _shared_arguments(t: Settings, c: Conversion, parts: Sequence[Any]) -> dict[str, Any]:
    """What all of a policy's AugmentOps have in common."""
    require(len(parts) > 0 and all(map(_is_published, parts)), "ops that are not timm's own")
    first, *others = map(_hyperparameters, parts)
    require(all(other == first for other in others), "ops with different hparams")
    edits = {timm.EDITS[part.name][0] for part in parts}
    c.note(t, "does not round to 8 bits after each edit")
    if edits & WARPS:
        c.note(
            t, "blends the edge of a warp with the fill, and resamples once for a warp and the crop or warp before it"
        )
    if edits & WARPS and first["resample"] in ("bicubic", "random"):
        c.note(t, "warps with the bicubic filter of Pillow's resize, which is softer than that of its warps")
    if Edit.BLUR in edits:
        c.note(t, "blurs with a Gaussian, where Pillow takes three box blurs of the same spread")
    return first


def _row(op: Any) -> tuple[str, float, float]:
    return op.name, min(max(float(op.prob), 0), 1), float(op.magnitude)


def _list_arguments(t: Settings, c: Conversion, parts: Sequence[Any]) -> dict[str, Any]:
    shared = _shared_arguments(t, c, parts)
    edits, chances, magnitudes = zip(*map(_row, parts), strict=True)
    return {"edits": edits, "chance": _one_or_all(chances), "magnitude": _one_or_all(magnitudes), **shared}


def _single_edit(t: Settings, c: Conversion) -> nn.Module:
    t.consume("name", "prob", "magnitude", "hparams")
    return timm.TimmRandAugment(**_list_arguments(t, c, [t.op]), num_ops=1)


def _rand_augment(t: Settings, c: Conversion) -> nn.Module:
    weights = None if t.choice_weights is None else tuple(np.ravel(t.choice_weights).tolist())
    return timm.TimmRandAugment(**_list_arguments(t, c, t.ops), num_ops=t.num_layers, weights=weights)


def _auto_augment(t: Settings, c: Conversion) -> nn.Module:
    shared = _shared_arguments(t, c, [op for sub_policy in t.policy for op in sub_policy])
    return timm.TimmAutoAugment(tuple(tuple(map(_row, sub_policy)) for sub_policy in t.policy), **shared)


def _augmix(t: Settings, c: Conversion) -> nn.Module:
    t.consume("blended")  # another way to the same sum
    return timm.TimmAugMix(**_list_arguments(t, c, t.ops), width=t.width, depth=max(t.depth, -1), alpha=t.alpha)


def _mixup(t: Settings, c: Conversion) -> nn.Module:
    if t.name == "FastCollateMixup" and "half" in t.mode:
        raise ValueError(
            f"FastCollateMixup has mode={t.mode!r}, which drops half of each batch, but a pipeline returns every "
            'sample. Use mode="elem", which mixes in the same way.'
        )
    t.consume("prob")
    c.note(t, "does not see later changes of mixup_enabled: to stop mixing, set p = 0 on the pipeline's TimmMixup")
    return timm.TimmMixup(
        mixup_alpha=t.mixup_alpha,
        cutmix_alpha=t.cutmix_alpha,
        cutmix_minmax=t.cutmix_minmax and tuple(t.cutmix_minmax),
        switch_prob=t.switch_prob,
        mode=t.mode if t.mode in ("pair", "elem") else "batch",
        correct_lam=t.correct_lam,
        num_classes=t.num_classes,
        label_type="multilabel" if getattr(t, "multi_label", False) else "classes",
        label_smoothing=t.label_smoothing,
        p=t.mix_prob if t.mixup_enabled else 0.0,
    )


def _refuse_patches(t: Settings, c: Conversion) -> nn.Module:
    raise ValueError(
        f"timm's {t.name} makes or takes sequences of patches, but a pipeline works on images. "
        "Convert the transform with patchify=False, and cut the patches from the pipeline's result."
    )


def _refuse_tensorflow(t: Settings, c: Conversion) -> nn.Module:
    raise ValueError(
        "timm's TfPreprocessTransform decodes a file's bytes in TensorFlow, but a pipeline works on images. "
        "Convert the transform with tf_preprocessing=False."
    )


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(["MaybeToTensor", "MaybePILToTensor", "ToNumpy", "ToTensor"], _change_form),
    **dict.fromkeys(["CenterCropOrPad", "RandomCropOrPad"], _crop_or_pad),
    **dict.fromkeys(["Mixup", "FastCollateMixup"], _mixup),
    **dict.fromkeys(["Patchify", "PatchRandomErasing", "NaFlexMixup"], _refuse_patches),
    "TfPreprocessTransform": _refuse_tensorflow,
    "RandomResizedCropAndInterpolation": lambda t, c: _with_filter(t, c, lambda resample: resized_crop(t, resample)),
    "ResizeKeepRatio": _resize_keeping_ratio,
    "RandomPad": _pad,
    "TrimBorder": _trim,
    "RandomErasing": _erasing,
    "AugmentOp": _single_edit,
    "RandAugment": _rand_augment,
    "AutoAugment": _auto_augment,
    "AugMixAugment": _augmix,
}
