"""Converted image processors against the processors themselves."""

import pytest
import torch
import transformers
from torchvision import transforms as v1
from torchvision.transforms.functional import pil_to_tensor

from augtta import Pipeline
from tests.pipeline.test_convert_timm import picture

IMAGES = [picture(*size) for size in [(97, 131), (150, 83), (71, 71), (227, 231)]]
SQUARE = {"height": 48, "width": 48}


def levels_off(pipeline, processor, images):
    want = torch.cat([processor(images=image, return_tensors="pt")["pixel_values"] for image in images])
    std = min(processor.image_std) if processor.do_normalize else 1
    return (pipeline(images) - want).abs().max() * 255 * std


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 48, "width": 56}}),
        ("CLIP", {"size": {"shortest_edge": 48}, "crop_size": SQUARE}),
        ("ConvNext", {"size": {"shortest_edge": 48}, "crop_pct": 0.87, "do_normalize": False}),
        ("DeiT", {"size": {"height": 55, "width": 55}, "crop_size": SQUARE}),
        ("DeiT", {"do_resize": False}),
    ],
)
def test_a_processor_gives_its_own_pixels(kind, settings, tmp_path):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    pipeline = Pipeline.convert(processor)
    assert levels_off(pipeline, processor, IMAGES) < 1.6  # it rounds after each axis
    pipeline.save(tmp_path / "saved.yaml")
    assert torch.equal(Pipeline.load(tmp_path / "saved.yaml")(IMAGES), pipeline(IMAGES))
    assert torch.equal(pipeline.for_testing()(IMAGES), pipeline(IMAGES))
    with pytest.raises(ValueError, match="expects values up to 255, but the images are float"):
        pipeline(torch.rand(3, 64, 64))


def test_a_processor_takes_raw_floats_when_told():
    processor = transformers.ViTImageProcessor(size=SQUARE)
    floats = [pil_to_tensor(image).float() for image in IMAGES]
    for options in ({"units": "raw"}, {"source_dtype": torch.float32}):
        assert levels_off(Pipeline.convert(processor, **options), processor, floats) < 0.1


def test_a_processor_that_does_not_rescale_takes_floats():
    processor = transformers.ViTImageProcessor(size=SQUARE, do_rescale=False)
    floats = [pil_to_tensor(image) / 255 for image in IMAGES]
    assert levels_off(Pipeline.convert(processor), processor, floats) < 0.1
    after_others = Pipeline.convert([v1.RandomHorizontalFlip(1), v1.ToTensor(), processor])
    assert levels_off(lambda _: after_others(IMAGES).flip(3), processor, floats) < 0.1


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("MobileViT", {}, "changes the order of the channels"),
        ("Detr", {"size": {"shortest_edge": 48, "longest_edge": 80}}, "gives each image a size of its own"),
        ("Segformer", {"do_reduce_labels": True}, "does not renumber masks"),
    ],
)
def test_other_processors_are_refused_with_the_reason(kind, settings, message):
    with pytest.raises(ValueError, match=f"^{kind}ImageProcessor.* {message}"):
        Pipeline.convert(getattr(transformers, f"{kind}ImageProcessor")(**settings))


def test_only_image_processors_are_converted():
    with pytest.raises(TypeError, match="only image processors"):
        Pipeline.convert(transformers.ViTConfig())
