"""What converted pipelines do to masks, boxes, keypoints and labels, against their sources."""

import albumentations as A
import cv2
import kornia.augmentation as K
import numpy as np
import pytest
import torch
from albumentations.augmentations.dropout import functional as dropout
from kornia.constants import DataKey
from torchvision import tv_tensors
from torchvision.transforms import v2

from augtta import Pipeline
from tests.pipeline.cases import name

WHITE = np.full((40, 48, 3), 255, np.uint8)
ONES = np.ones((40, 48), np.uint8)


@pytest.mark.parametrize(
    "op",
    [
        A.Perspective(0.3, fit_output=True, fill_mask=255, p=1),
        A.Affine(rotate=(30, 40), fit_output=True, fill_mask=255, p=1),
        A.SafeRotate((30, 40), fill_mask=255, p=1),
        A.ElasticTransform(200, 5, fill_mask=255, p=1),
        A.Pad(4, fill_mask=255),
        A.PadIfNeeded(50, 50, position="bottom_left", fill_mask=255),
        A.CoarseDropout((2, 3), (9, 9), (9, 9), fill_mask=255, p=1),
        A.GridDropout(fill_mask=255, p=1),
        v2.RandomRotation((30, 40), expand=True, fill={tv_tensors.Mask: 255, "others": 0}),
        v2.RandomZoomOut({tv_tensors.Mask: 255, "others": 0}, (2, 3), p=1),
    ],
    ids=name,
)
def test_an_op_that_falls_back_fills_masks_as_it_is_told(op):
    out = Pipeline.convert(op, seed=0)(image=WHITE, mask=ONES.astype(np.int64))
    assert out["mask"].dtype == torch.int64
    assert out["mask"][out["image"][0] == 0].unique().tolist() == [255]
    assert out["mask"][out["image"][0] == 1].unique().tolist() == [1]


def test_masks_that_an_op_writes_to_follow_each_images_draw():
    op = A.CoarseDropout((2, 3), (9, 9), (9, 9), fill_mask=0, p=0.6)
    masks = torch.ones(12, 40, 48, dtype=torch.bool)
    objects = [torch.ones(index % 3, 40, 48) for index in range(12)]
    out, plan = Pipeline.convert(op, seed=0)(image=[WHITE] * 12, mask=masks, instance_masks=objects, return_plan=True)
    assert 0 < out["mask"].flatten(1).all(1).sum() < 12
    assert torch.equal(out["mask"], out["image"][:, 0] == 1)
    assert torch.equal(plan({"mask": masks})["mask"], out["mask"])
    for image, planes in zip(out["image"], out["instance_masks"], strict=True):
        assert torch.equal(planes, image[: len(planes)])


@pytest.mark.parametrize(("first", "second"), [(0, 255), (255, 0), (7, 300)])
@pytest.mark.parametrize("turn", [A.Rotate, A.SafeRotate])
def test_each_op_keeps_its_own_fill_for_masks(turn, first, second):
    source = A.Compose([turn((30, 30), fill_mask=first, p=1), A.PadIfNeeded(60, 60, fill_mask=second)])
    mask = ONES.astype(np.int32)
    want = source(image=WHITE, mask=mask)["mask"]
    out = Pipeline.convert(source)(image=WHITE, mask=mask, instance_masks=[mask])
    assert (out["mask"].numpy() != want).sum() <= 4  # ties
    assert torch.equal(out["instance_masks"][0] == 1, out["mask"] == 1)
    assert out["instance_masks"].unique().tolist() == [0, 1]
    assert Pipeline.convert(source, mask_fill=9)(image=WHITE, mask=mask)["mask"].unique().tolist() == [1, 9]


def test_fills_for_masks_survive_saving_and_for_testing(tmp_path):
    source = v2.Compose([v2.Pad(1, {tv_tensors.Mask: 5, "others": 0}), v2.Pad(1, {tv_tensors.Mask: 9, "others": 0})])
    source.transforms.append(v2.CenterCrop(60))
    want = source(tv_tensors.Image(torch.ones(3, 40, 48)), tv_tensors.Mask(ONES))[1]
    pipeline = Pipeline.convert(source)
    pipeline.save(tmp_path / "saved.yaml")
    for each in (pipeline, pipeline.for_testing(), Pipeline.load(tmp_path / "saved.yaml")):
        assert torch.equal(each(image=WHITE, mask=ONES)["mask"], want)


def test_soft_masks_are_interpolated_if_the_source_does():
    source = A.Compose([A.Resize(25, 31), A.Rotate((20, 20), p=1)], mask_interpolation=cv2.INTER_LINEAR)
    mask = np.random.default_rng(0).random((40, 48), np.float32)
    assert np.array_equal(
        Pipeline.convert(source)(image=WHITE, mask=mask)["mask"], source(image=WHITE, mask=mask)["mask"]
    )


def test_boxes_are_not_turned_by_another_method_than_the_sources():
    with pytest.raises(ValueError, match=r"Rotate cannot carry them.*because of rotate_method"):
        Pipeline.convert(A.Compose([A.Rotate(rotate_method="ellipse")], A.BboxParams("coco")))


def random_boxes(count=200):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, (34, 26), (count, 2))
    return np.hstack([corners, corners + rng.uniform(0.01, 14, (count, 2))]).astype(np.float32)


@pytest.mark.parametrize("sanitise", [{}, {"min_size": 5}, {"min_area": 40}], ids=str)
@pytest.mark.parametrize("before", [[], [v2.RandomHorizontalFlip(0)], [v2.CenterCrop(20)]], ids=len)
def test_sanitising_drops_the_boxes_that_are_small_at_that_point(before, sanitise, tmp_path):
    source = v2.Compose([*before, v2.SanitizeBoundingBoxes(**sanitise), v2.Resize((80, 80))])
    boxes = tv_tensors.BoundingBoxes(random_boxes(), format="XYXY", canvas_size=(40, 48))
    batch = {"image": torch.rand(3, 40, 48), "target": {"boxes": boxes, "labels": torch.arange(200)}}
    want = source(batch["image"], batch["target"])[1]
    Pipeline.convert(source).save(tmp_path / "saved.yaml")
    out, plan = Pipeline.load(tmp_path / "saved.yaml")(batch, return_plan=True)
    assert len(want["labels"]) < 200
    torch.testing.assert_close(out["target"], want)
    torch.testing.assert_close(plan(batch)["target"], want)
    assert len(plan.invert({"boxes": [[1, 1, 1.5, 1.5]]})["boxes"]) == 1


def test_sanitising_alone_still_gives_floats():
    assert Pipeline.convert(v2.SanitizeBoundingBoxes())(WHITE).unique().tolist() == [1]


@pytest.mark.parametrize("each", [False, True])
@pytest.mark.parametrize(
    "limit",
    [{"min_area": 60}, {"min_width": 7}, {"min_height": 7}, {"max_accept_ratio": 2}, {"min_visibility": 0.4}],
    ids=str,
)
def test_the_filters_of_bbox_params(limit, each):
    params = A.BboxParams("pascal_voc", ["names"], check_each_transform=each, **{"min_area": 0.01} | limit)
    source = A.Compose([A.CenterCrop(20, 20), A.Resize(40, 30)], params)
    items = {"image": WHITE, "names": [f"box {index}" for index in range(200)]}
    want = source(**items, bboxes=random_boxes())
    got = Pipeline.convert(source)(**items, boxes=random_boxes())
    assert got["names"] == want["names"]
    assert np.allclose(got["boxes"], want["bboxes"], atol=1e-3)


@pytest.mark.parametrize("remove", [False, True])
def test_keypoints_that_leave_the_picture_go_if_the_source_removes_them(remove):
    params = A.KeypointParams("xy", ["names"], remove_invisible=remove)
    source = A.Compose([A.CenterCrop(20, 20), A.PadIfNeeded(60, 60)], keypoint_params=params)
    items = {"image": WHITE, "keypoints": random_boxes()[:, :2], "names": [f"point {index}" for index in range(200)]}
    want = source(**items)
    got = Pipeline.convert(source)(**items)
    assert got["names"] == want["names"]
    assert np.allclose(got["keypoints"], want["keypoints"], atol=1e-3)


@pytest.mark.parametrize("kind", [v2.MixUp, v2.CutMix])
def test_the_arguments_of_mixing(kind):
    batch = {"image": torch.zeros(400, 1, 40, 40), "label": torch.arange(400) % 2}
    spreads = []
    for alpha in (0.1, 10):
        labels = Pipeline.convert(kind(alpha=alpha, num_classes=3), seed=0)(batch)["label"]
        assert labels.shape == (400, 3)
        spreads.append(labels[::2, 0].std())
    assert spreads[0] > 2 * spreads[1]
    with pytest.raises(ValueError, match=r'labels_getter\. Leave that out, and give the labels the role "label"'):
        Pipeline.convert(kind(num_classes=3, labels_getter=lambda batch: batch["class"]))(batch)


def test_holes_that_are_not_fused_are_refused_if_they_would_drop_targets():
    for params in ({"bbox_params": A.BboxParams("pascal_voc")}, {"keypoint_params": A.KeypointParams("xy")}):
        with pytest.raises(ValueError, match="Dropout drops or shrinks the boxes and keypoints under its holes"):
            Pipeline.convert(A.Compose([A.OneOf([A.CoarseDropout(fill="inpaint_ns"), A.Blur()])], **params))


@pytest.mark.parametrize("least", [0, 0.6])
def test_holes_shrink_and_drop_targets_as_albumentations_does(least):
    holes = A.CoarseDropout((2, 2), (14, 14), (20, 20), p=1)
    source = A.Compose([holes], A.BboxParams("pascal_voc", min_visibility=least), A.KeypointParams("xy"))
    boxes = np.hstack([np.floor(random_boxes()[:, :2]), np.ceil(random_boxes()[:, 2:])])
    got = Pipeline.convert(source, seed=0)(image=WHITE, bboxes=boxes, keypoints=boxes[:, :2])
    y, x = np.nonzero(got["image"][0].numpy() == 0)
    pixels = np.stack([x, y, x + 1, y + 1], 1)
    want = dropout.filter_bboxes_by_holes(boxes, pixels, (40, 48), 0, least)
    assert 0 < len(want) < 200
    assert np.array_equal(got["bboxes"], want)
    assert np.array_equal(got["keypoints"], dropout.filter_keypoints_in_holes(boxes[:, :2], pixels))


def test_holes_leave_the_keypoints_that_albumentations_leaves():
    holes = A.CoarseDropout((1, 1), (40, 40), (48, 48), p=1)
    source = A.Compose([holes], keypoint_params=A.KeypointParams("xy", remove_invisible=False))
    points = np.array([[5.5, 7.5]], np.float32)
    got = Pipeline.convert(source)(image=WHITE, keypoints=points)
    assert not got["image"].any()
    assert np.array_equal(got["keypoints"], source(image=WHITE, keypoints=points)["keypoints"])


@pytest.mark.parametrize(
    "dtypes", [{tv_tensors.Mask: torch.int64, "others": None}, {"others": torch.float32}, {tv_tensors.Mask: None}]
)
def test_to_dtype_casts_masks(dtypes):
    source = v2.Compose([v2.RandomHorizontalFlip(1), v2.ToDtype({tv_tensors.Image: torch.float32} | dtypes, True)])
    image = tv_tensors.Image(torch.zeros(3, 4, 5, dtype=torch.uint8))
    mask = tv_tensors.Mask(torch.arange(20, dtype=torch.uint8).view(4, 5))
    want = source(image, mask)[1]
    pipeline = Pipeline.convert(source)
    torch.testing.assert_close(pipeline(image=image, mask=mask)["mask"], want)
    got = pipeline(image=image[None], mask=mask[None], instance_masks=[mask[None]])
    torch.testing.assert_close((got["mask"][0], got["instance_masks"][0][0]), (want, want))


def test_kornias_extra_args_are_followed_or_refused():
    def container(key, **extra_args):
        return K.AugmentationSequential(K.RandomRotation((90, 90), p=1), extra_args={key: extra_args})

    image, mask = torch.rand(1, 3, 8, 8), torch.randint(5, (1, 1, 8, 8)).float()
    nearest = container(DataKey.MASK, resample="nearest", align_corners=None)
    want = nearest(image, mask, data_keys=["input", "mask"])[1]
    assert torch.equal(Pipeline.convert(nearest)(image=image, mask=mask)["mask"], want)
    for source in (container(DataKey.MASK, resample="bilinear"), container(DataKey.INPUT, resample="nearest")):
        for make in (Pipeline, Pipeline.convert):
            with pytest.raises(ValueError, match=r"has extra_args for .*resample"):
                make(source)


@pytest.mark.parametrize("holes", [False, True])
def test_all_of_it_on_the_gpu(cuda, holes):
    ops = [A.Rotate(p=1), A.PadIfNeeded(60, 60, fill_mask=300), A.Resize(30, 30, 3)]
    if holes:
        source = A.Compose([*ops[:2], A.CoarseDropout(fill_mask=7, p=1), ops[2]])
    else:
        source = A.Compose(ops, A.BboxParams("pascal_voc", min_area=9))
    images = torch.randint(0, 256, (3, 3, 40, 48), dtype=torch.uint8)
    results = []
    for device in (cuda, "cpu"):
        batch = {"image": images.to(device), "mask": torch.ones(3, 40, 48, dtype=torch.int64, device=device)}
        results.append(Pipeline.convert(source, seed=0)(batch | {"boxes": [random_boxes()] * 3}))
    assert results[0]["mask"].is_cuda
    torch.testing.assert_close(*results, check_device=False, atol=1.01 / 255, rtol=0)
