"""No target stays behind, and no other item is taken for the label: in a call, and through `wrap`."""

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, default_collate
from torchvision import tv_tensors

import augtta
from augtta import Pipeline

IMAGE = torch.randint(0, 256, (3, 32, 40), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
OUTLINE = [1.0, 2, 9, 2, 9, 12]
FLIP = Pipeline(K.RandomHorizontalFlip(p=1))
TARGETS = {
    "box": torch.tensor([2.0, 3, 20, 25]),
    "box as a list": [2, 3, 20, 25],
    "box as an array": np.array([-2, 3, 20, 25]),
    "boxes as lists": [[2, 3, 20, 25]],
    "points as lists": [(2.0, 3.0), (20.0, 25.0)],
    "outlines": [OUTLINE, OUTLINE * 2],
    "outlines as arrays": [np.reshape(OUTLINE, (3, 2)), np.reshape(OUTLINE * 2, (6, 2))],
    "half a mask": torch.zeros(16, 20, dtype=torch.uint8),
    "a square mask": np.zeros((28, 28), np.int64),
    "heat maps": torch.zeros(5, 8, 10),
    "nested": {"where": [2, 3, 20, 25]},
}
ONLY_IN_TUPLES = {
    "box in shares": torch.tensor([0.5, 0.4, 0.2, 0.3]),
    "box and class": torch.tensor([2.0, 3, 20, 25, 1]),
    "point": torch.tensor([20.0, 25]),
    "points in a row": torch.tensor(OUTLINE),
    "points with visibility": torch.ones(17, 3),
    "a tiny mask": torch.zeros(1, 2, 3),
}
OTHERS = {
    "class": 3,
    "name": "cat",
    "one-hot": torch.tensor([0, 1, 0, 0]),
    "flags": torch.tensor([1.0, 1, 0, 1]),
    "soft": torch.tensor([0.1, 0.2, 0.3, 0.4]),
    "features": torch.tensor([-1.5, 0.3, 2.0, -0.7]),
    "tokens": torch.tensor([101, 2023, 2003, 102]),
    "three values": torch.tensor([20.0, 3, 7]),
    "meta": {"id": 7, "size": (32, 40)},
}


def first_batch(sample, collate, pipeline=FLIP, count=3, **options):
    return next(iter(augtta.wrap(DataLoader([sample] * count, count, collate_fn=collate), pipeline, "cpu", **options)))


@pytest.mark.parametrize("collate", [default_collate, augtta.collate])
@pytest.mark.parametrize("case", TARGETS | ONLY_IN_TUPLES)
def test_a_target_in_a_tuple_is_refused(case, collate):
    target = (TARGETS | ONLY_IN_TUPLES)[case]
    for count in (1, 2, 3, 4):
        for sample in [(IMAGE, target), (IMAGE, 1, target)]:
            with pytest.raises(ValueError, match=r'keys=\("image", '):
                first_batch(sample, collate, count=count)
    assert torch.equal(first_batch((IMAGE, target), collate, keys=("image", "other"))[0][0], IMAGE.flip(2) / 255)


@pytest.mark.parametrize("case", TARGETS)
def test_a_target_under_any_key_is_refused(case):
    target = TARGETS[case]
    for batch in [{"image": IMAGE, "y": target}, augtta.collate([{"image": IMAGE, "y": target}] * 3)]:
        with pytest.raises(ValueError, match=r"Item 'y' of the batch looks like"):
            FLIP(batch)


@pytest.mark.parametrize("collate", [default_collate, augtta.collate])
@pytest.mark.parametrize("case", OTHERS)
def test_other_items_pass(case, collate):
    assert len(first_batch((IMAGE, OTHERS[case]), collate)) == 2
    assert len(first_batch({"image": IMAGE, "y": OTHERS[case], "num_boxes": 2}, collate)) == 3


@pytest.mark.parametrize(
    "items",
    [
        {"shapes": [[], [OUTLINE, OUTLINE * 2]]},
        {"gt_polygons": [object(), object()]},
        {"segmentation": [[[OUTLINE]], [[OUTLINE, OUTLINE]]]},
        {"notes": [[], [{"segmentation": [OUTLINE]}]]},
    ],
    ids=lambda items: next(iter(items)),
)
def test_polygons_without_their_role_are_refused(items):
    with pytest.raises(ValueError, match="looks like the role 'polygons'"):
        FLIP({"image": [IMAGE, IMAGE], **items})


@pytest.mark.parametrize("outlines", [[[OUTLINE]], [{"counts": "abc", "size": [32, 40]}]], ids=["polygons", "runs"])
@pytest.mark.parametrize("keys", [None, {("target", "segmentation"): "box_labels"}])
def test_cocos_outlines_are_not_taken_for_labels_of_boxes(keys, outlines):
    target = {"boxes": torch.tensor([[1.0, 2, 9, 12]]), "segmentation": outlines}
    with pytest.raises(ValueError, match="looks like the role 'polygons'") as error:
        FLIP({"image": IMAGE, "target": target}, keys)
    assert "box_labels" not in str(error.value)


def test_a_clip_without_a_role_is_refused():
    with pytest.raises(ValueError, match="Item 'frames'"):
        FLIP({"image": IMAGE, "frames": tv_tensors.Video(IMAGE[None])})


@pytest.mark.parametrize(
    "pair",
    [
        (IMAGE, IMAGE[:1]),
        (IMAGE, torch.tensor([2.0, 3, 20, 25])),
        (Image.new("RGB", (8, 8)), Image.new("P", (8, 8))),
        (np.zeros((8, 8, 3), np.uint8), np.zeros((8, 8), np.uint8)),
    ],
)
def test_an_image_and_its_target_are_not_a_batch_of_two(pair):
    with pytest.raises(TypeError, match="as one dict"):
        FLIP(pair)
    assert len(FLIP((pair[0], pair[0]))) == 2


def test_grey_images_and_their_masks_are_not_a_batch_of_two():
    with pytest.raises(ValueError, match=r"must be \(B,C,H,W\)"):
        first_batch((IMAGE[0], IMAGE[1]), default_collate)


MIX = Pipeline(augtta.MixUp(num_classes=4))


@pytest.mark.parametrize("pipeline", [MIX, Pipeline(K.RandomMixUpV2())], ids=["MixUp", "Kornia's"])
@pytest.mark.parametrize("rest", [(torch.eye(4)[0], 2), (0, 2), ("a.jpg", 2), (TARGETS["box"],)], ids=str)
def test_the_label_to_mix_is_never_guessed(rest, pipeline):
    with pytest.raises(ValueError, match="not certain which of the batch's"):
        first_batch((IMAGE, *rest), default_collate, pipeline)


def test_the_label_to_mix_is_named_or_the_only_numbers():
    meta = torch.rand(4)
    _, metas, labels = first_batch((IMAGE, meta, 2), default_collate, MIX, keys=("image", "other", "label"))
    assert torch.equal(metas, meta.expand(3, 4))
    assert labels.tolist() == first_batch((IMAGE, 2, "a.jpg"), default_collate, MIX)[1].tolist() == [[0, 0, 1, 0]] * 3
    with pytest.raises(ValueError, match="batch_size must be above 1"):
        first_batch((IMAGE, 2), default_collate, MIX, count=1)
