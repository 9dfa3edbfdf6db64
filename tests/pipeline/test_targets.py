"""Masks, boxes and keypoints follow the pixels."""

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.ops import masks_to_boxes

import augtta
from augtta import Pipeline

MOVES = {
    "crop": [K.RandomResizedCrop((200, 240), (0.3, 1.0)), K.RandomHorizontalFlip()],
    "jitter": [augtta.ScaleJitterCrop(256, (128, 400)), K.RandomVerticalFlip(), K.RandomRotation90((0, 3))],
    "pad": [K.LongestMaxSize(200), K.PadTo((220, 220)), K.RandomCrop((180, 180), 20)],
    "crop, turn": [K.RandomCrop((220, 220), pad_if_needed=True), K.RandomRotation(45.0, p=1)],
    "turn, colour, turn": [
        K.RandomRotation(30.0, p=1),
        K.RandomContrast(),
        K.RandomRotation(30.0, p=1),
        K.Resize((240, 240)),
    ],
    "affine": [
        K.RandomAffine(30.0, (0.2, 0.2), (0.7, 1.3, 0.7, 1.3), 15.0, p=1),
        K.RandomShear(9.0),
        K.RandomTranslate((-0.1, 0.1)),
        K.Resize((240, 240)),
    ],
    "perspective": [K.Resize((240, 240)), K.RandomPerspective(0.5, p=1)],
    "lens": [K.Resize((240, 300)), augtta.LensDistortion(0.5, 0.1, 0.04, 0.04, p=1), K.RandomHorizontalFlip()],
    "fisheye": [
        K.Resize((240, 240)),
        K.RandomFisheye(torch.tensor([-0.2, 0.2]), torch.tensor([-0.2, 0.2]), torch.tensor([1.5, 2.5]), p=1),
    ],
    "elastic": [K.Resize((240, 240)), K.RandomElasticTransform((63, 63), (16.0, 16.0), (1.5, 1.5), p=1)],
    "unfused": [type("Turn", (K.RandomRotation,), {})(30.0, p=0.8), K.Resize((240, 240))],
}


def coco(data):
    for path in sorted(data.glob("coco/masks/*"))[:12]:
        mask = torch.tensor(np.array(Image.open(path)))
        rows = torch.tensor(np.loadtxt(data / "coco" / "boxes" / f"{path.stem}.txt", ndmin=2))[:, 1:].float()
        boxes = torch.cat([rows[:, :2] - rows[:, 2:] / 2, rows[:, :2] + rows[:, 2:] / 2], 1) * torch.tensor(
            mask.shape[::-1] * 2
        )
        boxes = boxes.round().clamp_min(0)
        yield mask, boxes[(boxes[:, 2:] - boxes[:, :2]).amin(1) >= 24][:6]


def synthetic():
    for height, width in [(300, 400), (333, 250)]:
        mask = torch.randint(0, 5, (1, 1, 4, 4)).float()
        yield (
            torch.nn.functional.interpolate(mask, (height, width))[0, 0].byte(),
            torch.tensor([[20.0, 30, 120, 200], [100, 90, 240, 290], [200, 0, 250, 40]]),
        )


@pytest.fixture(params=["coco", "synthetic"])
def scenes(request):
    return [
        scene
        for scene in (coco(request.getfixturevalue("data")) if request.param == "coco" else synthetic())
        if len(scene[1])
    ]


@pytest.mark.parametrize("move", MOVES)
def test_targets_agree_with_painted_shapes(scenes, move):
    pipeline, seen = Pipeline(*MOVES[move], seed=0), 0
    for mask, boxes in scenes:
        y, x = torch.meshgrid(*(torch.arange(side) + 0.5 for side in mask.shape), indexing="ij")
        centres, labels = (boxes[:, :2] + boxes[:, 2:]) / 2, mask.unique()
        painted = [(x > x0) & (x < x1) & (y > y0) & (y < y1) for x0, y0, x1, y1 in boxes]
        ramps = [x / 1000, y / 1000, torch.ones_like(x)]
        image = torch.stack([*ramps, *painted, *(mask == label for label in labels)]).float()
        batch = {"image": image, "mask": mask, "boxes": boxes, "box_labels": torch.arange(len(boxes))}
        out = pipeline(batch | {"keypoints": torch.cat([centres, torch.ones(len(boxes), 1)], 1)[:, None]})
        ramps, painted, layers = out["image"].split([3, len(boxes), len(labels)])

        certainty, winner = layers.max(0)
        assert (labels[winner] == out["mask"])[certainty > 0.99].float().mean() > 0.999
        assert set(out["box_labels"].tolist()) >= set(((painted > 0.5).sum((1, 2)) > 9).nonzero().flatten().tolist())
        for box, label, ((px, py, visible),) in zip(out["boxes"], out["box_labels"], out["keypoints"], strict=True):
            if (painted[label] > 0.5).sum() > 100:  # the box lies between the solid part and the last trace
                inner, outer = (
                    masks_to_boxes(painted[label][None] > level)[0] + torch.tensor([0, 0, 1, 1])
                    for level in (0.9, 0.001)
                )
                sign = torch.tensor([-1, -1, 1, 1])
                assert (sign * (box - inner)).min() > -1
                assert (sign * (box - outer)).max() < 2
                seen += 1
            if visible:
                place = torch.stack([px / ramps.shape[2], py / ramps.shape[1]]).view(1, 1, 1, 2) * 2 - 1
                u, v, cover = torch.nn.functional.grid_sample(ramps[None], place, align_corners=False).flatten()
                assert cover < 0.999 or torch.dist(torch.stack([u, v]) * 1000, centres[label]) < 0.5
    assert seen


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64, torch.float32, torch.bool])
def test_masks_hold_only_their_labels_and_the_fill(dtype, backend, device):
    labels = torch.tensor(
        {torch.uint8: [3, 200], torch.int16: [-7, 300], torch.bool: [0, 1], torch.int64: [2**40 + 1, 300]}.get(
            dtype, [2**24 + 1, 300]
        )
    ).to(dtype)
    masks = labels[torch.randint(0, 2, (2, 2, 20, 24))].to(device)
    pipeline = Pipeline(
        K.RandomRotation((40.0, 40.0), resample="bicubic", p=1),
        K.Resize((13, 17), resample="bicubic"),
        mask_fill=255,
        backend=backend,
    )
    out = pipeline({"image": torch.rand(2, 3, 20, 24, device=device), "mask": masks})["mask"]
    assert (out.dtype, out.shape) == (dtype, (2, 2, 13, 17))
    assert set(out.unique().tolist()) == {*labels.tolist(), False if dtype == torch.bool else 255}


@pytest.mark.parametrize(("label", "fill"), [(3, 255), (3, -100), (300, 0), (40000, 255), (255, 70000)])
def test_int64_labels_of_any_size(label, fill):
    out = Pipeline(augtta.Pad((1, 0)), mask_fill=fill)({"image": torch.rand(3, 1, 1), "mask": torch.tensor([[label]])})
    assert (out["mask"].dtype, out["mask"].tolist()) == (torch.int64, [[fill, label, fill]])


def flip(**options):
    return Pipeline(K.RandomHorizontalFlip(p=1), **options)


def test_flipped_boxes_and_uneven_lists():
    boxes = [torch.tensor([[1, 2, 5, 6], [0, 0, 25, 10]]), torch.zeros(0, 4), []]
    out = flip()(
        {"image": torch.rand(3, 3, 10, 25), "boxes": boxes, "box_labels": [["a", "b"], [], []], "id": [7, 8, 9]}
    )
    assert [item.tolist() for item in out["boxes"]] == [[[20, 2, 24, 6], [0, 0, 25, 10]], [], []]
    assert (out["box_labels"], out["id"]) == ([["a", "b"], [], []], [7, 8, 9])


@pytest.mark.parametrize(("least", "kept"), [(0, [0, 1]), (0.25, [0, 1]), (0.3, [0])])
def test_a_dropped_box_takes_its_rows_with_it(least, kept):
    boxes = torch.tensor([[6.0, 6, 10, 10], [0, 0, 10, 10], [0, 0, 5, 20]])
    rows = {
        "box_labels": torch.arange(3),
        "keypoints": torch.arange(3.0).view(3, 1, 1).expand(3, 2, 2) + 5,
        "instance_masks": torch.arange(3).view(3, 1, 1).expand(3, 20, 20),
    }
    out = Pipeline(K.CenterCrop(10), min_visibility=least)({"image": torch.rand(3, 20, 20), "boxes": boxes, **rows})
    assert out["boxes"].tolist() == [[1, 1, 5, 5], [0, 0, 5, 5]][: len(kept)]
    assert (
        out["box_labels"].tolist()
        == out["keypoints"][:, 0, 0].tolist()
        == out["instance_masks"][:, 0, 0].tolist()
        == kept
    )


def test_keypoints_at_the_edge_survive_and_sides_swap():
    points = torch.tensor([[[24.5, 1, 2], [3, 4, 1], [10, 5, 0]]])
    batch = {"image": torch.rand(3, 10, 25), "keypoints": points}
    assert flip(flip_pairs=[(0, 1)])(batch)["keypoints"].tolist() == [[[22, 4, 1], [0.5, 1, 2], [15, 5, 0]]]
    twice = Pipeline(K.RandomHorizontalFlip(p=1), K.RandomInvert(p=1), K.RandomVerticalFlip(p=1), flip_pairs=[(0, 1)])
    assert twice(batch)["keypoints"][0, 0].tolist() == [0.5, 9, 2]
    back_in = Pipeline(K.CenterCrop((10, 21)), augtta.Pad(5))(batch)["keypoints"]
    assert back_in[0, :, 2].tolist() == [0, 1, 0]


def test_torchvision_tensors_are_known_by_type_and_keep_it():
    batch = {
        "image": tv_tensors.Image(torch.rand(3, 10, 20)),
        "truth": tv_tensors.Mask(torch.arange(20).expand(10, 20)),
        "objects": tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYWH", canvas_size=(10, 20)),
        "spots": tv_tensors.KeyPoints([[1.0, 2.0]], canvas_size=(10, 20)),
    }
    out = Pipeline(K.RandomHorizontalFlip(p=1), K.Resize((20, 40)))(batch)
    assert [type(value) for value in out.values()] == [type(value) for value in batch.values()]
    assert (out["objects"].tolist(), out["objects"].canvas_size) == ([[32, 4, 6, 8]], (20, 40))
    assert (out["spots"].tolist(), out["truth"][0, 0]) == ([[38, 4]], 19)


def test_detection_dicts():
    target = {
        "boxes": torch.tensor([[0.0, 0, 2, 2], [6, 6, 9, 9]]),
        "labels": torch.tensor([4, 5]),
        "masks": torch.ones(2, 20, 20, dtype=torch.uint8),
        "iscrowd": torch.tensor([0, 1]),
        "image_id": 3,
    }
    (out,) = Pipeline(K.CenterCrop(10))({"image": [torch.rand(3, 20, 20)], "targets": [target]})["targets"]
    assert (out["boxes"].tolist(), out["labels"].tolist(), out["iscrowd"].tolist(), out["image_id"]) == (
        [[1, 1, 4, 4]],
        [5],
        [1],
        3,
    )
    assert out["masks"].shape == (1, 10, 10)


def test_second_images():
    images, pipeline = torch.rand(4, 3, 30, 30), Pipeline(K.RandomResizedCrop((9, 9)), K.RandomInvert(p=1))
    out = pipeline({"image": images, "image2": images[:, :1] * 50, "right": images}, keys={"right": "image"})
    assert torch.equal(out["right"], out["image"])
    torch.testing.assert_close(out["image2"] / 50, 1 - out["image"][:, :1])


@pytest.mark.parametrize(
    "op", [K.RandomJigsaw((2, 2), p=1), K.RandomThinPlateSpline(p=1), K.RandomGridDistortion(p=1)], ids=str
)
def test_masks_follow_kornias_other_warps(op):
    masks = torch.randint(1, 4, (3, 4, 4)).repeat_interleave(8, 1).repeat_interleave(8, 2)
    layers = torch.nn.functional.one_hot(masks, 4).permute(0, 3, 1, 2).float()
    out = Pipeline(op, seed=0)({"image": layers, "mask": masks})
    certainty, winner = out["image"].max(1)
    assert torch.equal(winner[certainty > 0.99], out["mask"][certainty > 0.99])


def test_boxes_cannot_follow_a_jigsaw():
    with pytest.raises(ValueError, match="RandomJigsaw: it can carry masks"):
        Pipeline(K.RandomJigsaw((2, 2)))(image=torch.rand(3, 8, 8), boxes=[[0, 0, 5, 5]])


@pytest.mark.parametrize(
    "op",
    [augtta.AugMix(), K.RandomMosaic(), torch.nn.AvgPool2d(2)],
    ids=lambda op: type(op).__name__,
)
def test_an_op_that_cannot_carry_a_target_is_named(op):
    batch = {"image": torch.rand(4, 3, 8, 8), "mask": torch.zeros(4, 8, 8), "label": torch.zeros(4).long()}
    with pytest.raises(ValueError, match=f"^{type(op).__name__}: "):
        Pipeline(op)(batch)


@pytest.mark.parametrize(
    "stray",
    [
        {"masks": torch.zeros(2, 4, 4)},
        {"bboxes": [[[0, 0, 1, 1]], []]},
        {"Keypoint": torch.zeros(2, 5, 2)},
        {"depth": torch.zeros(2, 1, 10, 12)},
        {"depth": [np.zeros((10, 12, 1)), np.zeros((10, 12, 1))]},
        {"truth": [Image.new("L", (12, 10))] * 2},
        {"label": torch.zeros(2, 10, 12)},
        {"pose": torch.zeros(2, 17, 2)},
        {"notes": [[{"bbox": [0, 0, 1, 1]}], []]},
        {"meta": {"seg": torch.zeros(2, 10, 12)}},
        {"objects": [torch.zeros(3, 4), torch.zeros(0, 4)]},
        {"boxes": [torch.tensor([[0, 0, 2, 2]]), []], "labels": [[3], []]},
    ],
    ids=lambda stray: list(stray)[-1],
)
def test_no_target_stays_behind(stray):
    batch = {"image": torch.rand(2, 3, 10, 12), **stray}
    with pytest.raises(ValueError, match="keys="):
        flip()(batch)
    key = list(stray)[-1]
    assert flip()(batch, keys={key: "other"})[key] is stray[key]


def test_ordinary_items_pass_through():
    others = {
        "labels": torch.tensor([1, 2]),
        "image_id": torch.tensor([5, 6]),
        "mask_path": ["a", "b"],
        "attention_mask": torch.ones(2, 7),
        "epoch": 3,
    }
    out = flip()({"image": torch.rand(2, 3, 10, 12), **others})
    assert all(out[key] is value for key, value in others.items())


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ({"mask": torch.zeros(2, 5, 6)}, "has the sizes"),
        ({"mask": torch.zeros(3, 10, 12)}, "3 entries for 2 images"),
        ({"mask": torch.zeros(2, 10, 12, dtype=torch.int8)}, "does not fit"),
        ({"boxes": torch.tensor([5.0, 5, 2, 2]).expand(2, 1, 4)}, "x1 <= x2"),
        ({"boxes": torch.tensor([0.1, 0.1, 0.5, 0.5]).expand(2, 1, 4)}, "in pixels"),
        ({"boxes": [[[1, 2, 3, 4, "dog"]], []]}, "rows of numbers"),
        ({"boxes": [tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYXY", canvas_size=(9, 9))] * 2}, "has the sizes"),
        ({"keypoints": torch.rand(2, 1, 3, 2)}, "in pixels"),
        ({"mask": None}, "Leave out"),
        ({"boxes": torch.zeros(2, 1, 5)}, r"\(N,4\)"),
        ({"boxes": torch.zeros(2, 1, 4), "box_labels": torch.zeros(2, 3)}, "rows for"),
        ({"keypoints": torch.zeros(2, 1, 3, 4)}, r"\(N,K,2\)"),
    ],
)
def test_bad_targets(items, message):
    with pytest.raises(ValueError, match=message):
        flip(mask_fill=255)({"image": torch.rand(2, 3, 10, 12), **items})


def test_targets_outside_a_dict_are_refused():
    image, mask = torch.rand(3, 10, 12), tv_tensors.Mask(torch.zeros(1, 10, 12, dtype=torch.uint8))
    for arguments in [(image, mask), (image, {"boxes": torch.zeros(1, 4)}), ((image, mask),)]:
        with pytest.raises(TypeError, match="as one dict"):
            flip()(*arguments)


def test_instance_masks_as_torchvision_and_albumentations_hold_them():
    batch = {"image": torch.rand(3, 20, 20), "boxes": [[0, 0, 2, 2], [6, 6, 9, 9]]}
    planes = np.arange(2, dtype=np.uint8)[:, None, None].repeat(20, 1).repeat(20, 2)
    for key, masks in [
        ("masks", tv_tensors.Mask(planes)),
        ("instance_masks", planes),
        ("instance_masks", list(planes)),
    ]:
        assert Pipeline(K.CenterCrop(10))(batch | {key: masks})[key].tolist() == [[[1] * 10] * 10]


def test_a_detectors_output_and_declared_entries():
    target = {"boxes": torch.tensor([[0.0, 0, 2, 2], [6, 6, 9, 9]]), "track": torch.tensor([4, 5])}
    batch, keys = {"image": torch.rand(3, 20, 20), "target": target}, {("target", "track"): "box_labels"}
    out, plan = Pipeline(K.CenterCrop(10))(batch, keys, return_plan=True)
    assert out["target"]["track"].tolist() == [5]
    found = plan.invert({"target": {"boxes": out["target"]["boxes"], "scores": torch.ones(1)}})
    assert found["target"]["boxes"].tolist() == [[6, 6, 9, 9]]


def test_a_rare_op_that_cannot_carry_a_target_fails_at_once():
    with pytest.raises(ValueError, match=r"^AvgPool2d: "):
        Pipeline(augtta.Chain(torch.nn.AvgPool2d(1), p=1e-9))({"image": torch.rand(3, 4, 4), "mask": torch.zeros(4, 4)})


@pytest.mark.parametrize(
    "ops", [[], [K.RandomHorizontalFlip(p=0.0), K.RandomBoxBlur()], [augtta.Pad(0)], [K.RandomInvert()]], ids=len
)
def test_targets_are_cut_to_the_image_whatever_was_drawn(ops):
    boxes = [[70, 5, 90, 20], [60, 5, 90, 20], [50, -5, 70, 20], [9, 9, 9, 20]]
    batch = {"image": torch.rand(3, 64, 64), "boxes": boxes, "box_labels": list("abcd")}
    out = Pipeline(*ops, min_visibility=0.25)(batch | {"keypoints": [[70, 5, 2], [64, 5, 2]]})
    assert (out["boxes"].tolist(), out["box_labels"]) == ([[50, 0, 64, 20]], ["c"])
    assert out["keypoints"].tolist() == [[70, 5, 0], [64, 5, 2]]


def test_an_image_without_objects_does_not_keep_the_keypoints_of_dropped_boxes():
    batch = {
        "image": torch.rand(2, 3, 20, 20),
        "boxes": [[[0, 0, 2, 2], [6, 6, 9, 9]], []],
        "keypoints": [torch.tensor([[[1.0, 1]], [[7, 8]]]), torch.zeros(0, 2)],
    }
    assert Pipeline(K.CenterCrop(10))(batch)["keypoints"][0].tolist() == [[[2, 3]]]


def test_a_keypoint_that_one_run_cut_off_stays_hidden_in_the_next():
    pipeline = Pipeline(K.CenterCrop(10), augtta.Pad(5), K.RandomInvert(p=1), augtta.Pad(1))
    out = pipeline({"image": torch.rand(3, 20, 20), "keypoints": [[2, 2, 1], [9, 9, 1]]})
    assert out["keypoints"].tolist() == [[3, 3, 0], [10, 10, 1]]


def test_inverting_swaps_left_and_right_back():
    batch = {"image": torch.rand(3, 10, 25), "keypoints": [[[2, 1], [20, 4]]]}
    out, plan = flip(flip_pairs=[(0, 1)])(batch, return_plan=True)
    assert plan.invert({"keypoints": out["keypoints"]})["keypoints"].tolist() == batch["keypoints"]


def test_a_second_image_is_filled_with_zeros():
    out = Pipeline(augtta.Pad((1, 0), fill=0.5))({"image": torch.ones(1, 1, 1), "image2": torch.full((1, 1, 1), 7.0)})
    assert (out["image"].tolist(), out["image2"].tolist()) == ([[[0.5, 1, 0.5]]], [[[0, 7, 0]]])
