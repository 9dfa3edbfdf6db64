import types

import numpy as np
import pytest
import torch
from torchvision import ops
from torchvision.models import detection

from augtta import TTA, Views
from augtta.tasks.detection.merging import fuse
from tests.tta.models import RAW, Calling

BOXES = torch.tensor([[2.0, 4, 12, 30], [14, 10, 24, 18], [0, 0, 6, 2]])
VIEWS = Views(scales=(1, 2), flips=("none", "horizontal"), turns=range(4))


def picture(height, width):
    image = torch.zeros(3, height, width)
    for channel, (left, top, right, bottom) in enumerate(BOXES.long()):
        image[channel, top:bottom, left:right] = 1
    return image


def like_torchvision(x):
    scores = torch.tensor([0.9, 0.8, 0.7])
    return [
        {
            "boxes": ops.masks_to_boxes(own > 0.5) + torch.tensor([0, 0, 1, 1]),
            "scores": scores,
            "labels": torch.arange(3),
        }
        for own in x
    ]


def like_detr(x, background=True):
    boxes = torch.stack([own["boxes"] for own in like_torchvision(x)]) / torch.tensor([x.shape[3], x.shape[2]] * 2)
    probs = torch.diag(torch.tensor([0.9, 0.8, 0.7]))
    logits = torch.cat([probs, 1 - probs.sum(1, keepdim=True)], 1).log() if background else probs.logit()
    return types.SimpleNamespace(
        logits=logits.expand(len(x), -1, -1), pred_boxes=ops.box_convert(boxes, "xyxy", "cxcywh")
    )


@pytest.mark.parametrize("merge", ["wbf", "nms"])
@pytest.mark.parametrize("function", [like_torchvision, like_detr, lambda x: like_detr(x, False)])
def test_boxes_come_back_where_they_were(function, merge):
    model = Calling(function)
    model.config = types.SimpleNamespace(num_labels=3)
    got = TTA(model, VIEWS, task="detection", merge=merge, pad_to=8, **RAW)([picture(41, 25), picture(33, 50)])
    want = {"boxes": BOXES, "scores": torch.tensor([0.9, 0.8, 0.7]), "labels": torch.arange(3)}
    torch.testing.assert_close(got, [want, want])


def test_fusion_by_hand():
    found = np.array(
        [
            [0, 0, 10, 10, 0.9, 1, 0],
            [1, 0, 11, 10, 0.8, 1, 0],  # a neighbour in the same view
            [0, 0, 10, 10, 0.7, 2, 1],  # another class
            [0, 3, 10, 10, 0.3, 1, 1],
        ]
    )
    want = [[0, 0.75, 10, 10, 0.6, 1], [1, 0, 11, 10, 0.4, 1], [0, 0, 10, 10, 0.35, 2]]
    fused, owners = fuse(found, np.array([0.5, 0.5]), 0.55)
    np.testing.assert_allclose(fused[:, :6], want)
    assert owners.tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("merge", ["wbf", "nms"])
def test_nothing_found(merge):
    got = TTA(Calling(like_torchvision), task="detection", merge=merge, min_score=0.95, **RAW)(picture(41, 25))
    assert (got["boxes"].shape, got["labels"].dtype) == ((0, 4), torch.int64)


def test_torchvisions_own_detector():
    model = detection.fcos_resnet50_fpn(weights_backbone=None, min_size=64, max_size=99, score_thresh=0, num_classes=3)
    image, seen = torch.rand(3, 40, 50), []
    want = model.eval()([image])[0]
    got = TTA(model, "center", task="detection", min_score=0)(image)
    torch.testing.assert_close(got["scores"], want["scores"])
    torch.testing.assert_close(got["boxes"].sort(0).values, want["boxes"].sort(0).values)
    model.backbone.register_forward_pre_hook(lambda _, x: seen.append(x[0].shape[2]))
    TTA(model, Views(scales=(1, 1.5)), task="detection")(image)
    assert (seen, model.transform.min_size) == ([64, 96], (64,))
    with pytest.raises(ValueError, match="normalise their input themselves"):
        TTA(model, task="detection", mean=0.5, std=0.5)


@pytest.mark.parametrize(
    ("function", "views", "message"),
    [
        (like_detr, "hflip", "last logit"),
        (lambda x: x, "hflip", "must return"),
        (like_torchvision, "5crop", "not crops"),
    ],
)
def test_what_cannot_be_read(function, views, message):
    with pytest.raises(ValueError, match=message):
        TTA(Calling(function), views, task="detection", **RAW)(picture(41, 25))


def small_detector():
    backbone = torch.nn.Conv2d(3, 32, 16, 16)
    backbone.out_channels = 32
    anchors = detection.anchor_utils.AnchorGenerator(((16,),), ((1.0,),))
    return detection.FCOS(backbone, 2, min_size=64, anchor_generator=anchors)


@pytest.mark.parametrize(
    ("options", "seen"), [({}, (64, 128)), ({"resize": 96}, (96, 192)), ({"size": (32, 96)}, (32, 96))]
)
def test_a_torchvision_detector_sees_the_size_that_was_asked_for(options, seen):
    detector, shapes = small_detector(), []
    detector.backbone.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape[2:]))
    TTA(detector, "center", task="detection", **options)(torch.rand(1, 3, 40, 80))
    assert (shapes, detector.transform.min_size) == ([seen], (64,))


def test_nan_is_not_taken_for_no_objects():
    detector = small_detector()
    detector.backbone.bias.data.fill_(torch.nan)
    broken = Calling(lambda x: [own | {"scores": own["scores"] * torch.nan} for own in like_torchvision(x)])
    for model in (detector, broken):
        with pytest.raises(ValueError, match="not all finite"):
            TTA(model, task="detection", **RAW)(picture(32, 32))
    assert not any(module._forward_hooks for module in detector.modules())
