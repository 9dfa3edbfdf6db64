"""Every transform of Albumentations, torchvision v2 and timm, and what `convert` makes of it.

``python -m tests.pipeline.walk`` writes the table in docs/migrating.md.
"""

import copy
import functools
import importlib
import inspect
import itertools
import pkgutil
import re
import warnings
from pathlib import Path

import albumentations as A
import cv2
import timm.data
import torch
from timm.data import auto_augment
from torchvision import transforms as v1
from torchvision.transforms import v2

from augtta import Pipeline
from augtta.pipeline.library import carries

PAGE = Path(__file__).parents[2] / "docs" / "migrating.md"
TABLE = re.compile(r"(?<=<!-- transforms -->\n).*?(?=<!-- end -->)", re.S)
HEIGHT, WIDTH = 32, 40

BASES = {"BasicTransform", "DualTransform", "ImageOnlyTransform", "Transform3D", "BaseCompose", "Transform"}
TIMM_MODULES = r"(naflex_)?(transforms|auto_augment|random_erasing|mixup)"

WITH_BOXES = {
    *("BBoxSafeRandomCrop", "RandomSizedBBoxSafeCrop", "AtLeastOneBBoxRandomCrop", "RandomIoUCrop"),
    *("SanitizeBoundingBoxes", "ClampBoundingBoxes", "ConvertBoundingBoxFormat", "SetClampingMode"),
}


def _alike(names, arguments):
    return dict.fromkeys(names, arguments)


def _albumentations():
    """Arguments that a transform needs, or without which it would hardly show in a small picture."""
    children = {"transforms": [A.InvertImg(p=1), A.RandomGamma((300, 300), p=1)]}
    crop = {"height": 20, "width": 24}
    return {
        **_alike(["Compose", "ReplayCompose", "Sequential", "OneOf", "SomeOf"], children),
        **_alike(["CenterCrop", "RandomCrop", "Resize", "CropNonEmptyMaskIfExists"], crop),
        **_alike(["AtLeastOneBBoxRandomCrop", "RandomSizedBBoxSafeCrop"], crop),
        **_alike(["CenterCrop3D", "RandomCrop3D"], {"size": (4, 4, 4)}),
        # The default moves masks by up to half a pixel, and a pipeline does not.
        **_alike(
            ["LongestMaxSize", "SmallestMaxSize"], {"max_size": 25, "mask_interpolation": cv2.INTER_NEAREST_EXACT}
        ),
        "AdditiveNoise": {"noise_params": {"ranges": [(-0.3, 0.3)]}},
        "Affine": {"rotate": (-30, 30), "scale": (0.7, 1.2)},
        "CLAHE": {"tile_grid_size": (2, 2)},
        "ConstrainedCoarseDropout": {"mask_indices": [30], "hole_height_range": (1, 1), "hole_width_range": (1, 1)},
        "CoarseDropout": {"hole_height_range": (0.2, 0.5), "hole_width_range": (0.2, 0.5)},
        "Crop": {"x_min": 3, "y_min": 5, "x_max": 30, "y_max": 22},
        "CropAndPad": {"px": (-6, 6)},
        "ElasticTransform": {"alpha": 60, "sigma": 4},
        "FromFloat": {"dtype": "uint8"},
        "FrequencyMasking": {"freq_mask_param": 12},
        "GridElasticDeform": {"num_grid_xy": (3, 3), "magnitude": 3},
        "ImageCompression": {"quality_range": (5, 40)},
        "Lambda": {"image": _darkened},
        "MultiplicativeNoise": {"multiplier": (0.5, 1.3)},
        "OneOrOther": children | {"p": 0.3},
        "OpticalDistortion": {"distort_limit": (0.2, 0.6)},
        "Pad": {"padding": (1, 2, 3, 4)},
        "Pad3D": {"padding": 1},
        "PadIfNeeded": {"min_height": 40, "min_width": 45},
        "PadIfNeeded3D": {"min_zyx": (4, 4, 4)},
        "PixelDropout": {"dropout_prob": 0.2},
        "Posterize": {"num_bits": 2},
        "RandomOrder": children | {"n": 2},
        "RandomRain": {"drop_length": 5},
        "RandomResizedCrop": {"size": (20, 24)},
        "RandomSizedCrop": {"min_max_height": (12, 30), "size": (20, 24)},
        "RandomSunFlare": {"src_radius": 20},
        "RandomToneCurve": {"scale": 0.3},
        "SelectiveChannelTransform": children | {"channels": [1]},
        "TextImage": {"font_path": "font.ttf"},
        "TimeMasking": {"time_mask_param": 12},
        "XYMasking": {"num_masks_x": (1, 2), "mask_x_length": (4, 9)},
    }


def _darkened(image, **_):
    return image // 2


def _torchvision():
    children = {"transforms": [v2.RandomInvert(1), v2.ColorJitter((0.4, 0.4))]}
    linear = {"interpolation": v2.InterpolationMode.BILINEAR}
    values = 3 * HEIGHT * WIDTH
    return {
        **_alike(["Compose", "RandomApply", "RandomChoice", "RandomOrder"], children),
        **_alike(["CenterCrop", "FiveCrop", "TenCrop", "RandomCrop", "RandomResizedCrop"], {"size": 20}),
        **_alike(["MixUp", "CutMix"], {"num_classes": 2}),
        "ColorJitter": {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1},
        "ConvertBoundingBoxFormat": {"format": "XYXY"},
        "ElasticTransform": {"alpha": 100.0, "sigma": 3.0},
        "GaussianBlur": {"kernel_size": 5},
        "JPEG": {"quality": (5, 40)},
        "Lambda": {"lambd": _darkened},
        "LinearTransformation": {
            "transformation_matrix": torch.eye(values).flip(0),
            "mean_vector": torch.zeros(values),
        },
        "Normalize": {"mean": [0.4], "std": [0.5]},
        "Pad": {"padding": (1, 2, 3, 4)},
        "RandomAdjustSharpness": {"sharpness_factor": 3},
        "RandomAffine": {"degrees": 30, "scale": (0.7, 1.2)} | linear,
        "RandomPosterize": {"bits": 2},
        "RandomResize": {"min_size": 20, "max_size": 40},
        "RandomRotation": {"degrees": 30} | linear,
        "RandomShortestSize": {"min_size": [20, 40]},
        "RandomSolarize": {"threshold": 128},
        "RandomZoomOut": {"side_range": (1, 2)},
        "Resize": {"size": 20},
        "ScaleJitter": {"target_size": (30, 30), "scale_range": (0.5, 1.5)},
        "SetClampingMode": {"clamping_mode": "hard"},
        "ToDtype": {"dtype": torch.float32, "scale": True},
        "UniformTemporalSubsample": {"num_samples": 2},
    }


def _timm():
    patches = {"patch_size": 4, "max_seq_len": 20}
    return {
        **_alike(["RandomResizedCropAndInterpolation", "ResizeKeepRatio"], {"size": 20}),
        **_alike(["CenterCropOrPad", "RandomCropOrPad"], {"size": (20, 50)}),
        **_alike(["ResizeToSequence", "CenterCropToSequence", "RandomResizedCropToSequence"], patches),
        **_alike(["ResizeKeepRatioToSequence", "RandomCropToSequence"], {"patch_size": 4, "max_sequence_len": 20}),
        **_alike(["Mixup", "FastCollateMixup", "NaFlexMixup"], {"num_classes": 2}),
        "AugMixAugment": {"ops": auto_augment.augmix_ops()},
        "AugmentOp": {"name": "Rotate"},
        "AutoAugment": {"policy": auto_augment.auto_augment_policy("original")},
        "Patchify": {"patch_size": 4},
        "RandAugment": {"ops": auto_augment.rand_augment_ops()},
        "RandomErasing": {"probability": 1, "device": "cpu"},
        "RandomPad": {"input_size": (50, 50)},
        "TrimBorder": {"border_size": 3},
    }


ARGUMENTS = {"Albumentations": _albumentations, "torchvision": _torchvision, "timm": _timm}


def _classes(module):
    return {name: kind for name, kind in inspect.getmembers(module, inspect.isclass) if name not in BASES}


def _timm_classes():
    names = [found.name for found in pkgutil.iter_modules(timm.data.__path__) if re.fullmatch(TIMM_MODULES, found.name)]
    modules = [importlib.import_module(f"timm.data.{name}") for name in names]
    own = {
        name: kind
        for module in modules
        for name, kind in _classes(module).items()
        if kind.__module__ == module.__name__
    }
    return {name: kind for name, kind in own.items() if "__call__" in dir(kind)}


CLASSES = {
    "Albumentations": {
        name: kind for name, kind in _classes(A).items() if issubclass(kind, A.BasicTransform | A.BaseCompose)
    },
    "torchvision": {name: kind for name, kind in _classes(v2).items() if issubclass(kind, v2.Transform)},
    "timm": _timm_classes(),
}
TRANSFORMS = [(library, name) for library, classes in CLASSES.items() for name in sorted(classes)]


@functools.cache
def _arguments(library):
    return ARGUMENTS[library]()


def build(library, name):
    """The transform, made to apply always, as its users would hand it to `convert`."""
    kind = CLASSES[library][name]
    always = {"p": 1} if "p" in inspect.signature(kind.__init__).parameters and name != "RandomChoice" else {}
    with warnings.catch_warnings(action="ignore"):
        op = kind(**always | copy.deepcopy(_arguments(library).get(name, {})))
    if library == "Albumentations" and name in WITH_BOXES:
        return A.Compose([op], A.BboxParams("pascal_voc"))
    if name == "RandomIoUCrop":  # which leaves the boxes that it drops as empty ones
        return v2.Compose([op, v2.SanitizeBoundingBoxes()])
    return v1.Compose([op]) if library == "timm" and "mixup" not in name.lower() else op


def place(source):
    """The converted pipeline, or None if it is refused, and its row of the table."""
    sharp = {"antialias": False} if isinstance(source, v2.RandomAffine | v2.RandomPerspective) else {}
    try:
        pipeline = Pipeline.convert(source, seed=0, batching="list", **sharp)
    except ValueError as error:
        return None, f"refused: {_reason(str(error))}"
    if not re.search("image by image|runs in|runs as", pipeline.explain().partition("Note:")[0]):
        return pipeline, "fused"
    targets = {"still": "all targets", "all": "all targets", "masks": "masks only", "no": "no targets"}
    return pipeline, f"runs in its library; carries {targets[carries(pipeline.ops[0])]}"


def _reason(message):
    """A refusal's first sentence, without the transform's name, so that like ones share a row."""
    sentence = re.match(r"(?:timm's )?\w+:? (.*?)\.( |$)", message)[1]
    return sentence if sentence.startswith(("it ", "An ")) else f"it {sentence}"


def table():
    """Markdown, with a row for each library and outcome."""
    lines = ["| Library | Outcome | Transforms |", "|---|---|---|"]
    for library, classes in CLASSES.items():
        outcomes = {name: place(build(library, name))[1] for name in sorted(classes)}
        ranked = sorted(outcomes, key=lambda name: (outcomes[name].startswith("refused"), outcomes[name]))
        for outcome, names in itertools.groupby(ranked, outcomes.get):
            lines.append(f"| {library} | {outcome} | {', '.join(f'`{name}`' for name in names)} |")
    return "\n".join(lines) + "\n"


@functools.cache
def documented():
    """The outcome that the page gives for each library and name."""
    rows = [line.strip("| ").split(" | ") for line in TABLE.search(PAGE.read_text("utf-8"))[0].splitlines()[2:]]
    return {(library, name.strip("`")): outcome for library, outcome, names in rows for name in names.split(", ")}


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(lambda _: table(), PAGE.read_text("utf-8")), "utf-8")
