"""A converted pipeline is called as its source is, and answers in the same form."""

import albumentations as A
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.ops import masks_to_boxes
from torchvision.transforms import v2

from augtta import Pipeline

IMAGE = np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8)
TENSOR = torch.from_numpy(IMAGE).permute(2, 0, 1)
MOVES = [A.HorizontalFlip(p=1), A.CenterCrop(24, 30), A.Transpose(p=1)]


def boxes_in(box_format, count=60):
    rng = np.random.default_rng(0)
    low = rng.uniform(0, (34, 26), (count, 2))
    sides = rng.uniform(0.5, 14, (count, 2))
    rows = {"coco": [low, sides], "yolo": [low + sides / 2, sides]}.get(box_format, [low, low + sides])
    return np.float32(np.hstack(rows) / ((48, 40) * 2 if box_format in ("yolo", "albumentations") else 1))


def assert_same(got, want):
    assert got.keys() == want.keys()
    for key in want.keys() - {"image", "mask", "masks"}:
        assert type(got[key]) is type(want[key])
        if key == "names":
            assert got[key] == want[key]
        else:
            np.testing.assert_allclose(got[key], want[key], atol=1e-3)


@pytest.mark.parametrize("container", [np.array, np.ndarray.tolist])
@pytest.mark.parametrize("box_format", ["pascal_voc", "coco", "yolo", "albumentations"])
def test_boxes_with_labels_in_fields_and_in_columns(box_format, container, tmp_path):
    params = A.BboxParams(box_format, ["names", "ids"], min_area=9, min_visibility=0.3)
    source = A.Compose([*MOVES, A.Resize(33, 50)], params)
    rows = container(np.column_stack([boxes_in(box_format), np.arange(60) % 7]))
    items = {"image": IMAGE, "bboxes": rows, "names": [f"box {i}" for i in range(60)], "ids": container(np.arange(60))}
    want = source(**items)
    assert 0 < len(want["bboxes"]) < 60
    Pipeline.convert(source).save(tmp_path / "saved.yaml")
    for pipeline in (Pipeline.convert(source), Pipeline.load(tmp_path / "saved.yaml")):
        assert_same(pipeline(**items), want)
        empty = {"image": IMAGE, "bboxes": [], "names": [], "ids": []}
        out = pipeline(**{key: [empty[key], items[key]] for key in items})
        assert_same({key: value[1] for key, value in out.items()}, want)
        assert (out["bboxes"][0], out["names"][0]) == ([], [])


def test_labels_in_columns_may_be_words():
    pipeline = Pipeline.convert(A.Compose(MOVES[:1], A.BboxParams("coco")))
    assert pipeline(image=IMAGE, bboxes=[(1, 2, 3, 4, "dog")])["bboxes"] == [[44, 2, 3, 4, "dog"]]


def test_clipping_and_invalid_boxes():
    params = A.BboxParams("pascal_voc", ["ids"], min_visibility=0.9, clip=True, filter_invalid_bboxes=True)
    source = A.Compose(MOVES[:1], params)
    items = {"image": IMAGE, "bboxes": [[-20, 2, 9, 9], [9, 9, 5, 20], [60, 2, 70, 9]], "ids": [0, 1, 2]}
    assert_same(Pipeline.convert(source)(**items), source(**items))


def test_additional_targets():
    more = {"others": "bboxes", "spots": "keypoints"}
    source = A.Compose(MOVES, A.BboxParams("coco"), A.KeypointParams("xy"), more)
    boxes = boxes_in("coco")
    items = {"image": IMAGE, "bboxes": boxes[:20], "others": boxes, "keypoints": boxes[:9, :2], "spots": boxes[:, :2]}
    items |= {key: items[key].round() for key in ("keypoints", "spots")}
    assert_same(Pipeline.convert(source)(**items), source(**items))


@pytest.mark.parametrize("degrees", [True, False])
@pytest.mark.parametrize("keypoint_format", ["xy", "yx", "xya", "xys", "xyas", "xysa", "xyz"])
@pytest.mark.parametrize(
    "ops",
    [[*MOVES[:2], A.VerticalFlip(p=1)], [A.Affine(scale=(1.5, 1.5), rotate=(20, 20), p=1)]],
    ids=["whole pixels", "affine"],
)
def test_every_keypoint_format(ops, keypoint_format, degrees):
    params = A.KeypointParams(keypoint_format, ["names"], remove_invisible=len(ops) > 1, angle_in_degrees=degrees)
    source = A.Compose(ops, keypoint_params=params)
    rng = np.random.default_rng(0)
    points = np.hstack([rng.integers(0, 40, (50, 2)), rng.uniform(0.5, 2.5, (50, len(keypoint_format) - 1))])
    items = {"image": IMAGE, "keypoints": points.tolist(), "names": [f"point {i}" for i in range(50)]}
    assert_same(Pipeline.convert(source)(**items), source(**items))


@pytest.mark.parametrize("size", [10, 100])
def test_a_resize_keeps_the_corner_pixels_points(size):
    source = A.Compose([A.Resize(size, size), A.HorizontalFlip(p=1)], keypoint_params=A.KeypointParams("xy"))
    points = Pipeline.convert(source)(image=IMAGE, keypoints=np.array([[0, 0], [47, 39], [47.9, 39.9]]))["keypoints"]
    assert len(points) >= 2
    assert 0 <= points.min() <= points.max() < size


@pytest.mark.parametrize("container", [np.array, list])
def test_masks_are_filled_and_all_kept_as_in_albumentations(container):
    source = A.Compose([A.CenterCrop(20, 20), A.PadIfNeeded(30, 30, fill_mask=9)], A.BboxParams("pascal_voc"))
    items = {"image": IMAGE, "masks": container(IMAGE.transpose(2, 0, 1)), "bboxes": [[0, 0, 3, 3]] * 3}
    got = Pipeline.convert(source)(**items)
    assert np.array_equal(got["masks"], source(**items)["masks"])
    assert got["bboxes"] == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (A.Compose([A.RandomGridShuffle()], A.BboxParams("coco")), "has boxes, but RandomGridShuffle cannot carry"),
        (v2.Compose([v2.AugMix(), v2.SanitizeBoundingBoxes()]), "has boxes, but AugMix cannot carry"),
        (v2.SanitizeKeyPoints(), "drop_keypoints=True"),
    ],
)
def test_convert_says_if_declared_targets_cannot_follow(source, message):
    with pytest.raises(ValueError, match=message):
        Pipeline.convert(source)


def detection_target():
    boxes = tv_tensors.BoundingBoxes(boxes_in("coco"), format="XYWH", canvas_size=(40, 48))
    masks = tv_tensors.Mask(torch.ones(60, 40, 48, dtype=torch.uint8))
    return {"boxes": boxes, "labels": torch.arange(60), "masks": masks, "image_id": 7}


@pytest.mark.parametrize("plain", [[], [v2.ToPureTensor()]], ids=len)
def test_torchvisions_image_and_target(plain):
    ending = [v2.ToDtype(torch.float, True), v2.ConvertBoundingBoxFormat("XYXY"), v2.SanitizeBoundingBoxes(), *plain]
    source = v2.Compose([v2.RandomHorizontalFlip(1), v2.CenterCrop(20), v2.ToImage(), *ending])
    image = Image.fromarray(IMAGE)
    want = source(image, detection_target())
    pipeline = Pipeline.convert(source)
    got = pipeline(image, detection_target())
    torch.testing.assert_close(got, want)
    assert {key: type(value) for key, value in got[1].items()} == {key: type(value) for key, value in want[1].items()}
    torch.testing.assert_close(pipeline((image, detection_target())), want)
    images, targets = pipeline([image, image], [{"image_id": 3}, detection_target()])
    torch.testing.assert_close((images[1], targets), (want[0], [{"image_id": 3}, want[1]]))


def test_torchvisions_other_calls():
    source = v2.Compose([v2.CenterCrop(20), v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, True)])
    pipeline = Pipeline.convert(source)
    image, target = tv_tensors.Image(TENSOR), detection_target()
    mask = tv_tensors.Mask(TENSOR[0])
    for arguments in [
        (image, mask),
        (image, 3),
        (image, None),
        (image, image),
        ({"photo": image, "truth": mask, "id": 4},),
    ]:
        torch.testing.assert_close(pipeline(*arguments), source(*arguments))
    for untyped in (TENSOR[0], Image.fromarray(IMAGE[..., 0])):
        assert torch.equal(pipeline(Image.fromarray(IMAGE), untyped)[1], source(mask))
    _, boxes, labels = pipeline(image, target["boxes"], target["labels"])
    assert 0 < len(boxes) == len(labels) < 60
    with pytest.raises(ValueError, match="keys="):
        pipeline(image, torch.rand(40, 48))
    assert pipeline(image, torch.rand(1, 40, 48), keys=("image", "image2"))[1].shape == (1, 20, 20)


def test_images_and_labels_are_mixed():
    images, labels = Pipeline.convert(v2.MixUp(num_classes=4), seed=0)(torch.eye(4)[..., None, None], torch.arange(4))
    torch.testing.assert_close(images.flatten(1), labels)
    assert not torch.equal(labels, torch.eye(4))


FILL = {tv_tensors.Mask: 0, "others": (123, 117, 104)}
PRESETS = {
    "hflip": [],
    "lsj": [v2.ScaleJitter((64, 64)), v2.RandomCrop(64, pad_if_needed=True, fill=FILL)],
    "multiscale": [v2.RandomShortestSize((32, 48, 64), 70)],
    "ssd": [v2.RandomPhotometricDistort(), v2.RandomZoomOut(FILL), v2.RandomIoUCrop()],
    "ssdlite": [v2.RandomIoUCrop()],
}


@pytest.mark.parametrize("preset", PRESETS)
def test_torchvisions_detection_presets_are_fused(preset):
    ending = [v2.ToDtype(torch.float, True), v2.ConvertBoundingBoxFormat("XYXY"), v2.SanitizeBoundingBoxes()]
    source = v2.Compose([*PRESETS[preset], v2.RandomHorizontalFlip(), v2.ToImage(), *ending, v2.ToPureTensor()])
    pipeline = Pipeline.convert(source, seed=0)
    assert "image by image" not in pipeline.explain()
    mask = torch.zeros(1, 40, 48, dtype=torch.uint8)
    mask[0, 8:30, 10:36] = 1
    box = tv_tensors.BoundingBoxes([[10, 8, 26, 22]], format="XYWH", canvas_size=(40, 48))
    target = {"boxes": box, "labels": torch.tensor([3]), "masks": tv_tensors.Mask(mask)}
    images, targets = pipeline([Image.fromarray(IMAGE)] * 12, [target] * 12)
    assert sum(len(own["labels"]) for own in targets) > 6
    for image, own in zip(images, targets, strict=True):
        assert own["masks"].shape == (len(own["labels"]), *image.shape[1:])
        torch.testing.assert_close(
            own["boxes"], masks_to_boxes(own["masks"]) + torch.tensor([0, 0, 1, 1]), atol=1, rtol=0
        )
