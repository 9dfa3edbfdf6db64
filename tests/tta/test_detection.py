import types

import numpy as np
import pytest
import torch
from scipy import ndimage
from torchvision import ops
from torchvision.models import detection

from augtta import TTA, Policy, Views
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


def blobs(x, least=0):
    """Finds each channel's bright patches that are ``least`` pixels wide, with their masks and two corners."""
    found = []
    for own in x:
        parts = [(channel, *ndimage.label(plane.cpu().numpy() > 0.5)) for channel, plane in enumerate(own)]
        masks = [(channel, torch.from_numpy(plane == n + 1)) for channel, plane, count in parts for n in range(count)]
        masks = [(channel, mask) for channel, mask in masks if mask.any(0).sum() >= least]
        stack = torch.stack([mask for _, mask in masks]) if masks else torch.zeros(0, *own.shape[1:], dtype=torch.bool)
        boxes = ops.masks_to_boxes(stack) + torch.tensor([0, 0, 1, 1])
        corners = boxes[:, [[0, 1], [2, 1]]]  # the top left and the top right
        found.append(
            {
                "boxes": boxes,
                "scores": torch.full((len(masks),), 0.9),
                "labels": torch.tensor([channel for channel, _ in masks], dtype=torch.long),
                "masks": stack[:, None].float(),
                "keypoints": torch.nn.functional.pad(corners, (0, 1), value=1),
            }
        )
    return found


def in_order(found):
    order = np.lexsort((found["boxes"][:, 0], found["labels"]))
    return {name: values[order] for name, values in found.items()}


@pytest.mark.parametrize("views", ["center", "hflip", "d4"])
def test_windows_find_small_objects_and_each_object_once(views):
    """At 32 pixels the detector sees nothing below 3, which is 12 of the image's and 4.5 of a window's."""
    boxes = torch.tensor([[6.0, 6, 12, 12], [63, 45, 69, 51], [174, 111, 180, 117], [24, 60, 150, 108]])
    image = torch.zeros(3, 128, 192)
    for channel, (left, top, right, bottom) in zip([0, 0, 0, 1], boxes.long(), strict=True):
        image[channel, top:bottom, left:right] = 1
    options = {"task": "detection", "resize": 32, "flip_pairs": (), **RAW}
    model = Calling(lambda x: blobs(x, least=3))
    assert TTA(model, views, **options)(image)["labels"].tolist() == [1]
    got = in_order(TTA(model, views, window=48, **options)(image))
    torch.testing.assert_close(got["boxes"], boxes, atol=2, rtol=0)
    torch.testing.assert_close(got["scores"], torch.full((4,), 0.9))
    assert (32, 32) in {batch.shape[2:] for batch in model.seen}


def test_an_object_that_every_window_cuts_is_put_together():
    image = torch.zeros(3, 40, 100)
    image[0, 10:20, 20:80] = 1
    only_in_windows = Calling(lambda x: blobs(x * (x.shape[3] == 40)))
    got = TTA(only_in_windows, "center", task="detection", window=40, **RAW)(image)
    assert (got["boxes"].tolist(), got["scores"].tolist()) == ([[20, 10, 80, 20]], [pytest.approx(0.9)])
    torch.testing.assert_close(got["masks"][0, 0], image[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("merge", ["wbf", "nms"])
@pytest.mark.parametrize("options", [{}, {"pad_to": 16}, {"window": 32}])
def test_masks_come_back_where_they_were(merge, options):
    image = picture(41, 55)
    image[0, 4:10, 2:6] = 0  # so that no flip or turn leaves it as it is
    got = in_order(TTA(Calling(blobs), "d4", task="detection", merge=merge, flip_pairs=(), **RAW | options)(image))
    torch.testing.assert_close(got["masks"][:, 0], image, atol=1e-4, rtol=0)
    scaled = in_order(TTA(Calling(blobs), Views(scales=(2, 3)), task="detection", merge=merge, **RAW)(image))
    assert torch.equal(scaled["masks"][:, 0] > 0.5, image > 0.5)


def test_keypoints_swap_left_and_right_or_leave_mirrors_out():
    want = torch.nn.functional.pad(BOXES[:, [[0, 1], [2, 1]]], (0, 1), value=1)
    views = Views(scales=(1, 2), flips=("none", "horizontal"))
    got = TTA(Calling(blobs), views, task="detection", flip_pairs=[(0, 1)], **RAW)(picture(41, 25))
    torch.testing.assert_close(in_order(got)["keypoints"], want)
    with pytest.warns(UserWarning, match="flip_pairs"):
        got = TTA(Calling(blobs), views, task="detection", **RAW)(picture(41, 25))
    torch.testing.assert_close(in_order(got)["keypoints"], want)


@pytest.mark.parametrize("kind", ["masks", "keypoints"])
def test_one_view_of_an_rcnn_passes_unchanged(kind):
    backbone = torch.nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    options = {
        "rpn_anchor_generator": detection.anchor_utils.AnchorGenerator(((16,),), ((1.0,),)),
        "box_detections_per_img": 3,
        "rpn_post_nms_top_n_test": 8,
        "min_size": 64,
    }
    if kind == "masks":
        model = detection.MaskRCNN(backbone, 2, **options)
    else:
        predictor = detection.keypoint_rcnn.KeypointRCNNPredictor(8, 4)
        heads = {"keypoint_head": torch.nn.Identity(), "keypoint_predictor": predictor}
        model = detection.KeypointRCNN(backbone, 2, **heads | options)
    image = torch.rand(3, 40, 50)
    with torch.no_grad():
        want = model.eval()([image])[0]
    assert len(want[kind]) == 3
    torch.testing.assert_close(TTA(model, "center", task="detection")(image), want, atol=1e-4, rtol=0)


def as_table(x, layout):
    boxes = torch.stack([own["boxes"] for own in like_torchvision(x)])
    scores = torch.tensor([0.9, 0.8, 0.7]).expand(len(x), -1)[..., None]
    if not layout.startswith("yolo"):
        rows = torch.cat(
            [ops.box_convert(boxes, "xyxy", layout), scores, torch.arange(3).expand(len(x), -1)[..., None]], 2
        )
        return torch.cat([rows, 0 * rows], 1)  # padded, as exported models do
    classes = [scores * torch.eye(3)] if layout == "yolov8" else [scores, torch.eye(3).expand(len(x), -1, -1)]
    rows = torch.cat([ops.box_convert(boxes, "xyxy", "cxcywh"), *classes], 2)
    neighbours = torch.cat([rows[..., :4], rows[..., 4:] / 2], 2)
    rows = torch.cat([neighbours, rows], 1)
    return rows.mT if layout == "yolov8" else rows, [x]


@pytest.mark.parametrize("layout", ["xyxy", "xywh", "cxcywh", "yolov5", "yolov8"])
def test_a_detector_may_return_one_tensor(layout):
    tta = TTA(Calling(lambda x: as_table(x, layout)), VIEWS, task="detection", box_format=layout, **RAW)
    want = {"boxes": BOXES, "scores": torch.tensor([0.9, 0.8, 0.7]), "labels": torch.arange(3)}
    torch.testing.assert_close(tta([picture(41, 25), picture(41, 25)]), [want, want])


def test_a_list_of_tables_in_shares_of_the_sides():
    model = Calling(lambda x: list(as_table(x, "xyxy") / torch.tensor([x.shape[3], x.shape[2]] * 2 + [1, 1])))
    got = TTA(model, VIEWS, task="detection", box_format="xyxy", coordinates="relative", **RAW)(picture(41, 25))
    torch.testing.assert_close(got["boxes"], BOXES)
    with pytest.raises(ValueError, match='coordinates="relative"'):
        TTA(model, task="detection", box_format="xyxy", **RAW)(picture(41, 25))


@pytest.mark.parametrize(
    ("real", "given", "message"),
    [
        ("xyxy", None, "box_format="),
        ("cxcywh", "xyxy", "end before they begin"),
        ("yolov5", "yolov8", "not between 0 and 1"),
        ("yolov8", "yolov5", "not between 0 and 1"),
        ("yolov5", "xyxy", "shape does not fit"),
    ],
)
def test_a_table_is_not_guessed_at(real, given, message):
    with pytest.raises(ValueError, match=message):
        TTA(Calling(lambda x: as_table(x, real)), task="detection", box_format=given, **RAW)(picture(41, 25))


def test_policies_have_their_own_merge_and_windows_and_share_their_views():
    model, image = Calling(blobs), picture(40, 60)[None]
    policies = ["center", Policy(("hflip",), merge="nms"), Policy(("center",), window=40)]
    tta = TTA(model, task="detection", flip_pairs=(), **RAW)
    (comparison,) = tta.compare([image], policies, predict=True)
    assert sum(map(len, model.seen)) == 4
    assert [float(own.cost) for own in comparison.results] == pytest.approx([1, 2, 1 + 2 * 40 / 60])
    for got, policy in zip(comparison.results, policies, strict=True):
        torch.testing.assert_close(got.value, TTA(model, policy, task="detection", flip_pairs=(), **RAW)(image))
