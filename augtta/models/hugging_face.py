"""Hugging Face's image classifiers."""

from torch import nn

from augtta.models.classes import published_head
from augtta.models.processors import measure

try:
    import transformers
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "this hub model needs the package transformers; install augtta's extra `transformers`."
    ) from error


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
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    config = getattr(model.config, "vision_config", model.config)
    channels = 1 if getattr(config, "num_channels", 3) == 1 else 3
    preprocessing = measure(processor, channels, getattr(config, "image_size", None))
    vars(model).update(preprocessing=preprocessing, head_classes=published_head(names))
    return model
