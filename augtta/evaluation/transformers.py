"""Hugging Face's image classifiers."""

from typing import Any

from PIL import Image
from torch import nn

from augtta.evaluation.classes import Head, imagenet_head
from augtta.preprocessing import Preprocessing

try:
    import transformers
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "this hub model needs the package transformers; install augtta's extra `transformers`."
    ) from error

_FILTERS = {
    Image.Resampling.NEAREST: "nearest",
    Image.Resampling.BILINEAR: "bilinear",
    Image.Resampling.BICUBIC: "bicubic",
}


def load_transformers(name: str, pretrained: bool, num_classes: int | None) -> nn.Module:
    """The model, carrying its processor's transform. No code from the hub runs."""
    auto = transformers.AutoModelForImageClassification
    if pretrained:
        model, report = auto.from_pretrained(name, trust_remote_code=False, output_loading_info=True, dtype="float32")
        if report["missing_keys"]:
            raise ValueError(f"it has no trained classifier ({min(report['missing_keys'])} is missing).")
    else:
        shape = {"num_labels": num_classes} if num_classes else {}
        model = auto.from_config(transformers.AutoConfig.from_pretrained(name, trust_remote_code=False, **shape))
    names = [model.config.id2label[index] for index in range(model.config.num_labels)]
    imagenet = len(names) == 1000 and names[0].startswith("tench")
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    vars(model).update(
        preprocessing=_preprocessing(processor.to_dict()),
        head_classes=imagenet_head() if imagenet else Head.named(names),
    )
    return model


def _preprocessing(settings: dict[str, Any]) -> Preprocessing:
    def extent(size: Any) -> Any:
        return size.get("shortest_edge") or (size["height"], size["width"])

    resize = size = extent(settings["size"])
    if share := settings.get("crop_pct"):
        if isinstance(size, int) and size >= 384:  # ConvNeXt's processor squashes large inputs
            resize = size, size
        else:
            size = extent(settings["crop_size"]) if settings.get("do_center_crop") else size
            resize = int(resize / share) if isinstance(resize, int) else tuple(int(side / share) for side in resize)
    elif settings.get("do_center_crop"):
        size = extent(settings["crop_size"])
    if settings.get("do_flip_channel_order") or settings.get("rescale_offset") or settings.get("include_top"):
        raise ValueError(
            "its processor does more than resize, crop and normalise. Wrap the model, and name it as module:function."
        )
    mean, std = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize") else (0.0, 1.0)
    return Preprocessing().override(
        size, resize, _FILTERS.get(settings.get("resample", 2), "another filter"), mean, std
    )
