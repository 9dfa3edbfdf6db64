"""The crops that look at targets draw as their sources do."""

import albumentations as A
import kornia.augmentation as K
import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision import tv_tensors
from torchvision.transforms import v2

import augtta
from augtta import Pipeline

DRAWS = 500
Y, X = np.mgrid[:60, :80]
PLACES = np.stack([X, Y, X], 2).astype(np.uint8)
BOXES = np.array([[12.3, 8.2, 40.6, 30.1], [35.5, 25.4, 66.2, 50.7], [20.1, 40.3, 28.4, 47.9]], np.float32)
MASK = np.uint8((X > 55) & (Y < 12)) + np.uint8((X < 9) & (Y > 40)) * 7


def window(image):
    """The first and the last pixel's places in the source."""
    if isinstance(image, torch.Tensor):
        image = (image * 255 if image.is_floating_point() else image).permute(1, 2, 0).round().numpy()
    return [*image[0, 0, :2], *image[-1, -1, :2]]


def assert_same_distribution(ours, theirs):
    for own, other in zip(np.transpose(ours), np.transpose(theirs), strict=True):
        assert ks_2samp(own, other, method="asymp").pvalue > 0.001


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize(
    "op",
    [
        A.BBoxSafeRandomCrop(0.4),
        A.RandomSizedBBoxSafeCrop(90, 90, 0.2),
        A.AtLeastOneBBoxRandomCrop(24, 30, 0.3),
        A.CropNonEmptyMaskIfExists(20, 30, ignore_values=[7]),
    ],
    ids=lambda op: type(op).__name__,
)
def test_albumentations_crops(op, count):
    source = A.Compose([op], A.BboxParams("pascal_voc"), seed=0)
    items = {"image": PLACES, "bboxes": BOXES[:count], "mask": MASK * (count > 0)}
    pipeline = Pipeline.convert(source, seed=0)
    assert pipeline.explain().split()[1:3] == ["fused:", "geometry"]
    out = pipeline(**{key: [value] * DRAWS for key, value in items.items()})
    theirs = [window(source(**items)["image"]) for _ in range(DRAWS)]
    assert_same_distribution([window(image) for image in out["image"]], theirs)


@pytest.mark.parametrize("settings", [{}, {"sampler_options": [0.3, 0.5], "min_aspect_ratio": 0.9}], ids=len)
def test_torchvisions_iou_crop(settings):
    source = v2.Compose([v2.RandomIoUCrop(**settings), v2.SanitizeBoundingBoxes(labels_getter=None)])
    image = torch.from_numpy(PLACES).permute(2, 0, 1)
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(60, 80))
    ours = zip(*Pipeline.convert(source, seed=0)([image] * 300, [boxes] * 300), strict=True)
    theirs = (source(image, boxes) for _ in range(300))
    assert_same_distribution(*([[*window(image), len(kept)] for image, kept in own] for own in (ours, theirs)))


def test_a_safe_crop_holds_all_boxes_after_the_ops_before_it_and_resamples_once():
    pipeline = Pipeline(K.RandomHorizontalFlip(), K.Resize((90, 100)), augtta.BoxSafeCrop(), batching="list", seed=0)
    out, plan = pipeline(image=[PLACES] * 50, boxes=[BOXES] * 50, return_plan=True)
    for boxes in out["boxes"]:
        assert np.allclose(boxes[:, 2:] - boxes[:, :2], (BOXES[:, 2:] - BOXES[:, :2]) * (1.25, 1.5), atol=1e-4)
    assert len({image.shape for image in out["image"]}) > 20
    assert sum(len(part.geometries) for _, part in plan.parts) == 1
    torch.testing.assert_close(plan([PLACES] * 50), out["image"])


def test_two_crops_and_a_module_between_them():
    ops = [
        augtta.CropAtMask(40),
        torch.nn.Identity(),
        K.RandomVerticalFlip(),
        augtta.CropAtMask(5),
        augtta.CropAtMask(1),
    ]
    out = Pipeline(*ops, seed=0)(image=[PLACES] * 20, mask=[MASK] * 20)
    x, y = (out["image"][:, :2, 0, 0] * 255).round().long().T
    assert out["mask"].flatten().tolist() == MASK[y, x].tolist()
    assert set(out["mask"].flatten().tolist()) == {1, 7}


def test_the_frames_of_a_clip_get_one_window():
    clip = tv_tensors.Video(torch.from_numpy(PLACES).permute(2, 0, 1).expand(3, -1, -1, -1))
    out = Pipeline(augtta.CropAtBox(20))(image=clip, boxes=[BOXES[:1], BOXES[1:], []])
    assert torch.equal(out["image"][0], out["image"][2])


@pytest.mark.parametrize(
    ("op", "items", "message"),
    [
        (augtta.IoUCrop(), {}, 'IoUCrop: it looks at the boxes, but the batch has no "boxes"'),
        (augtta.CropAtMask(9), {"boxes": BOXES}, "CropAtMask: it looks at the mask"),
        (augtta.CropAtBox(70), {"boxes": BOXES}, "CropAtBox: a 60×80 image is smaller than its"),
    ],
)
def test_what_a_crop_needs(op, items, message):
    with pytest.raises(ValueError, match=message):
        Pipeline(op)(image=PLACES, **items)
    with pytest.raises(ValueError, match=r"only in an augtta\.Pipeline"):
        op(torch.rand(1, 3, 80, 80))


def test_the_crops_are_saved_and_have_counterparts_for_testing(tmp_path):
    ops = [
        augtta.IoUCrop(overlaps=(0.1, 1)),
        augtta.BoxSafeCrop(64, 0.2),
        augtta.CropAtBox(50),
        augtta.CropAtMask(40, [7]),
    ]
    pipeline = Pipeline(*ops, seed=0)
    pipeline.save(tmp_path / "saved.yaml")
    batch = {"image": PLACES, "boxes": BOXES, "mask": MASK}
    torch.testing.assert_close(Pipeline.load(tmp_path / "saved.yaml", seed=0)(batch), pipeline(batch))
    torch.testing.assert_close(pipeline.for_testing()(PLACES), Pipeline(K.Resize((64, 64)), K.CenterCrop(40))(PLACES))
