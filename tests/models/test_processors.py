"""A Hugging Face processor is matched or refused."""

import pytest
import torch
from torchvision.transforms.v2.functional import to_pil_image

import augtta
from augtta.models.processors import measure
from tests.tta.models import Calling, smooth

transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize(
    ("kind", "settings", "shape"),
    [
        ("Levit", {}, (300, 400)),
        ("ConvNext", {"size": {"shortest_edge": 224}}, (400, 300)),
        ("ConvNext", {"size": {"shortest_edge": 384}}, (300, 400)),
        ("DeiT", {}, (300, 400)),
        ("CLIP", {}, (300, 450)),
        ("PoolFormer", {}, (248, 372)),
        ("ViT", {"do_rescale": False}, (300, 400)),
        ("ViT", {"do_normalize": False, "size": {"height": 96, "width": 128}}, (300, 400)),
        ("ViT", {"do_resize": False}, (224, 224)),
        ("DeiT", {"do_resize": False}, (224, 224)),
    ],
)
def test_the_model_sees_what_its_processor_would_give(kind, settings, shape):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    image = to_pil_image(smooth(1, *shape, grain=8)[0])
    model = Calling()
    model.preprocessing = measure(processor, 3, 224)
    augtta.TTA(model, "center")(image)
    want = processor(image, return_tensors="pt")["pixel_values"]
    white = processor(image.point(lambda _: 255), return_tensors="pt")["pixel_values"].max()
    black = processor(image.point(lambda _: 0), return_tensors="pt")["pixel_values"].min()
    torch.testing.assert_close(model.seen[0], want, atol=0.02 * float(white - black), rtol=0)


def test_an_image_is_not_resized_for_a_processor_that_would_not():
    model = Calling()
    model.preprocessing = measure(transformers.DeiTImageProcessor(do_resize=False), 3, 224)
    with pytest.raises(ValueError, match="resize="):
        augtta.TTA(model, "center")(smooth(1, 300, 400))


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("PPLCNet", {}, "order of the channels"),
        ("MobileViT", {}, "order of the channels"),
        ("CLIP", {"do_center_crop": False}, "size of its own"),
        ("DeiT", {"size": {"height": 128, "width": 128}}, "pads"),
        ("ViT", {"resample": 1}, "filter"),
    ],
)
def test_what_views_cannot_do_is_refused(kind, settings, message):
    if not hasattr(transformers, f"{kind}ImageProcessor"):
        pytest.skip(f"this release of transformers has no {kind}")
    with pytest.raises(ValueError, match=message):
        measure(getattr(transformers, f"{kind}ImageProcessor")(**settings), 3, 224)
