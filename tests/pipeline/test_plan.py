"""Replaying and inverting a batch's plan."""

import pickle

import kornia.augmentation as K
import pytest
import torch

import augtta
from augtta import Pipeline
from tests.pipeline.test_targets import MOVES


def test_replay():
    images, masks = torch.rand(4, 3, 30, 40), torch.randint(0, 9, (4, 30, 40))
    pipeline = Pipeline(
        K.RandomResizedCrop((16, 16)), K.RandomPlasmaShadow(p=1), K.RandomGaussianNoise(), augtta.RandAugment()
    )
    out, plan = pipeline({"image": images, "mask": masks}, return_plan=True)
    for same in (plan, pickle.loads(pickle.dumps(plan))):
        assert torch.equal(same(images), out["image"])
        assert torch.equal(same({"mask": masks})["mask"], out["mask"])
    with pytest.raises(ValueError, match="is for images of the sizes"):
        plan(images[:2])
    with pytest.raises(ValueError, match="needs floats in"):
        plan(images * 255)


@pytest.mark.parametrize("move", MOVES)
def test_inverse_returns_predictions_to_their_source(move):
    sizes = [(230, 260), (250, 224)]
    ramps = [
        torch.stack([*torch.meshgrid(torch.arange(h) / 300, torch.arange(w) / 300, indexing="ij"), torch.ones(h, w)])
        for h, w in sizes
    ]
    points = [torch.tensor([[[100.0, 120.0], [111.5, 98.0]]])] * 2
    out, plan = Pipeline(*MOVES[move], seed=2)({"image": ramps, "keypoints": points}, return_plan=True)
    back = plan.invert(out)
    for source, restored, spots in zip(ramps, back["image"], back["keypoints"], strict=True):
        shown = restored[2] > 0.9999
        assert shown.float().mean() > 0.15
        assert (restored - source)[:2, shown].abs().mean() * 300 < 0.1
        torch.testing.assert_close(spots, points[0], atol=0.02, rtol=0)


def test_inverse_of_a_crop_and_flip_is_exact_and_marks_the_rest():
    images, masks = torch.rand(2, 3, 12, 12), torch.randint(0, 9, (2, 12, 12))
    pipeline = Pipeline(K.CenterCrop(8), K.RandomHorizontalFlip(p=1), K.RandomRotation90((1, 1), p=1), mask_fill=255)
    out, plan = pipeline(
        {"image": images, "mask": masks, "boxes": torch.tensor([3.0, 4, 7, 9]).expand(2, 1, 4)}, return_plan=True
    )
    back = plan.invert(out)
    assert torch.equal(back["image"], torch.nn.functional.pad(images[..., 2:10, 2:10], (2,) * 4))
    assert torch.equal(back["mask"], torch.nn.functional.pad(masks[..., 2:10, 2:10], (2,) * 4, value=255))
    assert back["boxes"][0].tolist() == [[3, 4, 7, 9]]


def test_maps_at_a_coarser_stride_keep_their_borders():
    _, plan = Pipeline(K.Resize((32, 32)))(torch.rand(2, 3, 50, 70), return_plan=True)
    torch.testing.assert_close(plan.invert(torch.full((2, 21, 4, 4), -7.0)), torch.full((2, 21, 50, 70), -7.0))


def test_a_missing_inverse_names_the_op():
    out, plan = Pipeline(augtta.AugMix())(torch.rand(2, 3, 8, 8), return_plan=True)
    with pytest.raises(ValueError, match=r"^AugMix: "):
        plan.invert(out)
