"""Hugging Face's image classifiers, segmenters and detectors."""

from torch import nn

from augtta.models.classes import PROBLEM_TYPES, published_head
from augtta.models.processors import measure, measure_whole

try:
    import transformers
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "this hub model needs the package transformers; install augtta's extra `transformers`."
    ) from error

_KINDS = {
    "ForObjectDetection": ("AutoModelForObjectDetection", "detection"),
    "ForSemanticSegmentation": ("AutoModelForSemanticSegmentation", "segmentation"),
    "ForUniversalSegmentation": ("AutoModelForUniversalSegmentation", "segmentation"),
    "ForInstanceSegmentation": ("AutoModelForUniversalSegmentation", "segmentation"),
    "ForSegmentation": ("AutoModelForUniversalSegmentation", "segmentation"),
}
"""By the end of an architecture's name: the class that loads it, and its task. All others load as classifiers."""


def load_transformers(name: str, pretrained: bool, num_classes: int | None) -> nn.Module:
    """The model, carrying its processor's transform. No code from the hub runs."""
    shape = {"num_labels": num_classes} if num_classes else {}
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False, **shape)
    kinds = (kind for end, kind in _KINDS.items() for own in config.architectures or () if own.endswith(end))
    loader, task = next(kinds, ("AutoModelForImageClassification", None))
    auto = getattr(transformers, loader)
    if pretrained:
        model, report = auto.from_pretrained(name, trust_remote_code=False, output_loading_info=True, dtype="float32")
        if report["missing_keys"]:
            raise ValueError(f"it has no trained classifier ({min(report['missing_keys'])} is missing).")
    else:
        model = auto.from_config(config)
    # A detector's numbers may have gaps.
    names = [config.id2label.get(index, "N/A") for index in range(config.num_labels)]
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    if task:
        preprocessing = measure_whole(processor)
    else:
        vision = getattr(config, "vision_config", config)
        channels = 1 if getattr(vision, "num_channels", 3) == 1 else 3
        preprocessing = measure(processor, channels, getattr(vision, "image_size", None))
    vars(model).update(
        preprocessing=preprocessing,
        head_classes=published_head(names),
        stated_task=task or PROBLEM_TYPES.get(getattr(config, "problem_type", None) or ""),
        reduces_labels=bool(getattr(processor, "do_reduce_labels", False)),
    )
    return model
