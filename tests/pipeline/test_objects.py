"""Formats of boxes, polygons, tight boxes, and holes."""

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.ops import box_convert
from torchvision.transforms import v2

import augtta
from augtta import Pipeline

IMAGE = torch.rand(3, 40, 50)
FLIP = K.RandomHorizontalFlip(p=1)


@pytest.mark.parametrize(
    ("box_format", "given", "want"),
    [
        ("xyxy", [10, 4, 30, 12], [20, 8, 40, 24]),
        ("xywh", [10, 4, 20, 8], [20, 8, 20, 16]),
        ("cxcywh", [20, 8, 20, 8], [30, 16, 20, 16]),
        ("yolo", [0.4, 0.2, 0.4, 0.2], [0.6, 0.2, 0.4, 0.2]),
        ("albumentations", [0.2, 0.1, 0.6, 0.3], [0.4, 0.1, 0.8, 0.3]),
    ],
)
def test_boxes_come_back_in_their_format(box_format, given, want):
    out = Pipeline(FLIP, K.Resize((80, 50)), box_format=box_format)(image=[IMAGE, IMAGE], boxes=[[given], []])
    assert np.allclose(out["boxes"][0], [want])
    assert out["boxes"][1].shape == (0, 4)


@pytest.mark.parametrize(
    ("box_format", "box", "message"),
    [
        ("yolo", [10, 4, 20, 8], "shares of the image's sides, but these reach 20"),
        ("xywh", [0.1, 0.1, 0.5, 0.5], 'box_format="yolo"'),
        ("xywh", [10, 4, -2, 8], "below 0"),
        ("xyxy", [10, 4, 2, 8], "box_format="),
        ("cxcywhr", [10, 4, 2, 8], r"\(N,5\)"),
        ("coco", [10, 4, 2, 8], "box_format must be one of"),
    ],
)
def test_boxes_in_another_format_are_refused(box_format, box, message):
    with pytest.raises(ValueError, match=message):
        Pipeline(box_format=box_format)(image=IMAGE, boxes=[box])


@pytest.mark.parametrize("box_format", ["XYWHR", "CXCYWHR", "XYXYXYXY"])
@pytest.mark.parametrize(
    "op",
    [v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1), v2.RandomRotation((20, 20)), v2.Resize(80), v2.Pad(3)],
    ids=lambda op: type(op).__name__,
)
def test_rotated_boxes_are_torchvisions(op, box_format):
    rows = torch.tensor([[25.0, 20, 12, 6, 30], [22, 18, 5, 14, -70], [26, 21, 9, 4, 0]])
    boxes = tv_tensors.BoundingBoxes(rows, format="CXCYWHR", canvas_size=(40, 50))
    boxes = v2.ConvertBoundingBoxFormat(box_format)(boxes)
    want = op(IMAGE, boxes)[1]
    got = Pipeline.convert(op)(IMAGE, boxes)[1]
    assert (got.format, got.canvas_size) == (want.format, want.canvas_size)
    centred = [box_convert(own.as_subclass(torch.Tensor), box_format.lower(), "cxcywhr") for own in (got, want)]
    difference = centred[0] - centred[1]
    difference[:, 4] = (difference[:, 4] + 90) % 180 - 90
    assert difference.abs().max() < 1e-3


def test_polygons_keep_their_nesting_and_lose_what_is_cut_off():
    square = np.array([[12.0, 12], [20, 12], [20, 20], [12, 20]])
    polygons = [square, [square + 4, square - 12], square + 25]
    out = Pipeline(K.CenterCrop((20, 30)))(image=IMAGE, polygons=polygons, box_labels=["a", "b", "c"])
    whole, (part,), cut = out["polygons"][0], out["polygons"][1], out["polygons"][2:]
    assert (whole.tolist(), part.tolist(), cut) == ((square - 10).tolist(), (square - 6).tolist(), [])
    assert out["box_labels"] == ["a", "b"]


def test_cocos_flat_polygons_stay_flat():
    out = Pipeline(FLIP)(image=IMAGE, polygons=[[[1, 2, 9, 2, 9, 8]], []], boxes=[[1, 2, 9, 8], [3, 3, 5, 5]])
    assert [[part.tolist() for part in parts] for parts in out["polygons"]] == [[[49, 2, 41, 2, 41, 8]], []]
    assert len(out["boxes"]) == 2


@pytest.mark.parametrize("polygon", [{"counts": "abc"}, [[1, 2, 3]], np.zeros((4, 3)), [[1, "a"], [2, 3], [4, 5]]])
def test_bad_polygons(polygon):
    with pytest.raises(ValueError, match="Item 'polygons': "):
        Pipeline()(image=IMAGE, polygons=[polygon])


def test_a_polygon_that_wraps_around_the_crop_gets_the_box_of_what_is_shown():
    arms = [[2, 2], [35, 2], [35, 6], [6, 6], [6, 22], [15, 22], [15, 26], [2, 26]]
    out = Pipeline(K.CenterCrop((20, 30)))(image=IMAGE, polygons=[arms], boxes=[[2, 2, 35, 26]])
    assert out["boxes"].tolist() == [[0, 12, 5, 16]]


@pytest.mark.parametrize("shape", ["polygons", "instance_masks"])
def test_a_turned_disc_keeps_the_size_of_its_box(shape):
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    y, x = np.mgrid[:40, :50] + 0.5
    disc = {
        "polygons": [np.stack([25 + 10 * np.cos(angles), 20 + 10 * np.sin(angles)], 1)],
        "instance_masks": [np.hypot(x - 25, y - 20) < 10],
    }
    turn = Pipeline(K.RandomRotation((45.0, 45.0), p=1))
    batch = {"image": IMAGE, "boxes": [[15, 10, 35, 30]]}
    assert np.allclose(turn(batch | {shape: disc[shape]})["boxes"], batch["boxes"], atol=0.05)
    assert turn(batch)["boxes"][0, 0] < 11


def test_an_object_whose_mask_is_cut_off_goes_though_its_box_reaches_in():
    mask = torch.zeros(1, 40, 50, dtype=torch.bool)
    mask[0, :5, :20] = mask[0, :20, :5] = True
    out = Pipeline(K.CenterCrop((20, 30)))(image=IMAGE, instance_masks=mask, boxes=[[0, 0, 20, 20]], box_labels=[3])
    assert (out["boxes"].shape, out["instance_masks"].shape, out["box_labels"]) == ((0, 4), (0, 20, 30), [])


def test_a_last_size_limit_holds_for_the_tight_box():
    sliver = [[0, 0], [20, 0], [20, 8], [11, 8], [11, 20], [0, 20]]
    pipeline = Pipeline(K.CenterCrop((20, 30)), augtta.ops.counterparts.DropBoxes(2, 2))
    assert len(pipeline(image=IMAGE, boxes=[[0, 0, 20, 20]])["boxes"]) == 1
    assert len(pipeline(image=IMAGE, boxes=[[0, 0, 20, 20]], polygons=[sliver])["boxes"]) == 0


def test_predictions_of_rotated_boxes_and_polygons_map_back():
    batch = {"image": IMAGE, "boxes": [[25.0, 20, 12, 6, 30]], "polygons": [[[20.0, 15], [30, 16], [26, 24]]]}
    pipeline = Pipeline(K.RandomRotation((25.0, 25.0), p=1), K.Resize((80, 100)), box_format="cxcywhr")
    for key in ("boxes", "polygons"):
        out, plan = pipeline({"image": IMAGE, key: batch[key]}, return_plan=True)
        assert np.allclose(plan.invert({key: out[key]})[key][0], batch[key][0], atol=1e-4)
