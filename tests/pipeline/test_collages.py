"""Several samples in one result."""

import kornia.augmentation as K
import numpy as np
import pytest
import torch

import augtta
from augtta import Pipeline


def plain(count, size=(32, 32)):
    """Images and masks that hold their own number, each with one object that fills it."""
    masks = torch.arange(1, count + 1)[:, None, None].expand(-1, *size)
    boxes = torch.tensor([[[0.0, 0, *size[::-1]]]] * count)
    return {"image": masks[:, None] / 100, "mask": masks, "boxes": boxes, "box_labels": masks[:, :1, 0]}


def test_a_mosaic_is_its_sources_pasted_around_a_point(backend, device):
    images = torch.randint(0, 256, (4, 3, 16, 16), dtype=torch.uint8)
    batch = {
        "image": images.to(device),
        "keypoints": torch.full((4, 1, 1, 2), 8.0),
        "box_labels": torch.arange(4)[:, None],
    }
    out = Pipeline(augtta.Mosaic(32, fill=0.5), backend=backend, seed=0)(batch)
    for image, centres, labels in zip(out["image"], out["keypoints"], out["box_labels"], strict=True):
        canvas = torch.full((3, 64, 64), 0.5)
        for (x, y), label in zip((centres[:, 0].round().long() + 8).tolist(), labels, strict=True):
            canvas[:, y : y + 16, x : x + 16] = images[label] / 255
        torch.testing.assert_close(image.cpu(), canvas[:, 16:48, 16:48])


def test_tiles_of_different_scales_leave_no_seam():
    images = [torch.ones(1, side, side) for side in (8, 20, 90, 33)]
    ops = augtta.Mosaic(64, scale=1.0), augtta.Affine(20.0, (1.0, 1.5), p=1), K.CenterCrop(30)
    torch.testing.assert_close(Pipeline(*ops, seed=0)(images), torch.ones(4, 1, 30, 30))


def test_each_mosaic_holds_its_sample_and_three_others_in_any_quarter():
    pipeline = Pipeline(augtta.Mosaic(16, centre=0.5), seed=0)
    corners = torch.cat([pipeline(plain(6))["mask"][:, ::15, ::15].flatten(1) for _ in range(100)])
    offsets = (corners - 1 - torch.arange(600)[:, None]) % 6
    assert all(len(set(own)) == 4 and 0 in own for own in offsets.tolist())
    assert (offsets == 0).sum(0).min() > 110
    assert offsets.flatten().bincount()[1:].min() > 320


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_small_batch_repeats_its_samples(count):
    out = Pipeline(augtta.Mosaic(16, centre=0.5))(plain(count))
    assert all(sorted(set(labels.tolist())) == list(range(1, count + 1)) for labels in out["box_labels"])
    assert {len(boxes) for boxes in out["boxes"]} == {4}


def test_samples_that_draw_no_mosaic_stay_as_they_are():
    batch = plain(16) | {"keypoints": torch.full((16, 1, 2, 2), 9.0)}
    out = Pipeline(augtta.Mosaic(32, p=0.5), seed=0)(batch)
    alone = [len(points) == 1 for points in out["keypoints"]]
    assert 0 < sum(alone) < 16
    assert [torch.equal(*pair) for pair in zip(out["mask"], batch["mask"], strict=True)] == alone
    torch.testing.assert_close(out["image"][:, 0], out["mask"] / 100)


def test_left_and_right_swap_in_the_tiles_that_were_mirrored():
    batch = {"image": torch.rand(24, 3, 32, 32), "keypoints": torch.tensor([[4.0, 9], [20, 9]]).expand(24, 1, 2, 2)}
    pipeline = Pipeline(K.RandomHorizontalFlip(), augtta.Mosaic(64, centre=0.5), flip_pairs=[(0, 1)], seed=0)
    assert set(map(tuple, (torch.cat(pipeline(batch)["keypoints"])[..., 0] % 32).tolist())) == {(4, 20), (12, 28)}


def test_the_yolo_preset_resamples_once_and_replays():
    batch = {
        "image": torch.randint(0, 256, (4, 3, 48, 64), dtype=torch.uint8),
        "boxes": [[[9, 9, 10, 40], [5, 5, 60, 40]]] * 4,
    }
    out, plan = Pipeline.load("yolo", size=64, seed=0)(batch, return_plan=True)
    assert sum(len(part.geometries) for _, part in plan.parts) == 1
    boxes = torch.cat(out["boxes"])
    assert len(boxes) > 4
    assert (boxes[:, 2:] - boxes[:, :2]).min() >= 2
    torch.testing.assert_close(plan(batch), out)
    with pytest.raises(ValueError, match="mixes samples"):
        plan.invert(out["image"])


def test_the_yolo_preset_tests_on_a_letterbox():
    out = Pipeline.load("yolo", size=64).for_testing()(image=torch.ones(3, 16, 32), boxes=[[0, 0, 32, 16]])
    assert out["boxes"].tolist() == [[0, 16, 64, 48]]


def test_mixup_keeps_both_images_objects_and_the_heavier_mask():
    batch = plain(8) | {"label": torch.arange(8)}
    out = Pipeline(augtta.MixUp(num_classes=8), seed=0)(batch)
    assert [labels.tolist() for labels in out["box_labels"]] == [[index + 1, (index - 1) % 8 + 1] for index in range(8)]
    assert torch.equal(out["mask"][:, 0, 0], out["label"].argmax(1) + 1)


def test_cutmix_drops_the_objects_that_it_covers_too_much():
    out = Pipeline(augtta.CutMix(), min_visibility=0.3, seed=0)(plain(32))
    for mask, labels in zip(out["mask"], out["box_labels"], strict=True):
        shown, counts = mask.unique(return_counts=True)
        assert set(labels.tolist()) == set(shown[counts >= 0.3 * 32 * 32].tolist())


def test_copy_paste_takes_covered_pixels_from_the_objects_beneath():
    masks = torch.zeros(2, 2, 32, 32, dtype=torch.uint8)
    masks[0, 0, 4:20, 4:20] = masks[0, 1, 24:28, 24:28] = masks[1, 0, :, 12:] = masks[1, 1, :2, :2] = 1
    boxes = torch.tensor([[[4.0, 4, 20, 20], [24, 24, 28, 28]], [[12, 0, 32, 32], [0, 0, 2, 2]]])
    points = torch.tensor([[6.0, 6, 2], [15, 6, 2]]).expand(2, 2, 2, 3)
    batch = plain(2) | {"instance_masks": masks, "boxes": boxes, "box_labels": ["ab", "cd"], "keypoints": points}
    out, plan = Pipeline(augtta.CopyPaste(1.0))(batch, return_plan=True)
    assert out["box_labels"][0] == ["a", "c", "d"]
    assert out["boxes"][0].tolist() == [[4, 4, 12, 20], [12, 0, 32, 32], [0, 0, 2, 2]]
    assert out["instance_masks"][0].sum((1, 2)).tolist() == [128, 640, 4]
    assert out["keypoints"][0][0, :, 2].tolist() == [2, 0]
    assert torch.equal(out["mask"][0] == 2, masks[1].any(0).bool())
    assert torch.equal(plan(batch["image"]), out["image"])


@pytest.mark.parametrize(
    ("op", "items", "message"),
    [
        (augtta.Mosaic(16), {"label": torch.arange(4)}, 'no "label"'),
        (augtta.Mosaic(16), {"labels": torch.arange(4)}, "'labels' would stay as it is"),
        (augtta.Mosaic(16), {"box_labels": [[1]] * 4}, "no boxes or other objects"),
        (augtta.MixUp(), {"mask": torch.zeros(4, 8, 8), "y": torch.arange(4)}, "'y' would stay as it is"),
        (augtta.CopyPaste(), {"boxes": [[[1, 1, 4, 4]]] * 4}, "needs the shapes of objects"),
    ],
)
def test_nothing_is_left_unmixed(op, items, message):
    with pytest.raises(ValueError, match=message):
        Pipeline(op)(image=torch.rand(4, 3, 8, 8), **items)


def test_collages_are_saved(tmp_path):
    pipeline = Pipeline(augtta.Mosaic((24, 32), (0.4, 0.6), fill=0.3, p=1.0), augtta.CopyPaste(0.8, p=0.9), seed=0)
    pipeline.save(tmp_path / "saved.yaml")
    batch = plain(4) | {"instance_masks": np.ones((4, 1, 32, 32), bool)}
    torch.testing.assert_close(Pipeline.load(tmp_path / "saved.yaml", seed=0)(batch), pipeline(batch))


@pytest.mark.parametrize("op", [augtta.Mosaic(8), augtta.CropAtBox(4)], ids=["Mosaic", "CropAtBox"])
def test_they_are_not_exported(op):
    with pytest.raises(ValueError, match="cannot be exported while it is random"):
        torch.export.export(Pipeline(op), (torch.rand(4, 3, 8, 8),))
