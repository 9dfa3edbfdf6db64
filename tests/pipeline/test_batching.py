"""Results of different sizes, and clips."""

import albumentations as A
import kornia.augmentation as K
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import augtta
from augtta import Pipeline

SIZES = [(10, 30), (21, 12)]
FLIP = K.RandomHorizontalFlip(p=1)


def uneven():
    return {
        "image": [torch.rand(3, *size) for size in SIZES],
        "mask": [torch.ones(size, dtype=torch.int64) for size in SIZES],
        "instance_masks": [torch.ones(1, *size, dtype=torch.bool) for size in SIZES],
        "boxes": [[[1, 2, 5, 6]]] * 2,
    }


def test_a_list_of_results():
    batch = uneven()
    out = Pipeline(FLIP, batching="list", dtype=torch.float16)(batch)
    torch.testing.assert_close(out["image"], [image.flip(2).half() for image in batch["image"]])
    assert [boxes.tolist() for boxes in out["boxes"]] == [[[25, 2, 29, 6]], [[7, 2, 11, 6]]]
    even = Pipeline(K.Resize((8, 8)), batching="list")(batch)
    assert isinstance(even["image"], list)
    assert isinstance(even["mask"], list)


@pytest.mark.parametrize(("multiple", "size"), [(1, (21, 30)), (16, (32, 32))])
def test_padding_comes_after_normalising_and_has_its_mask(multiple, size):
    batch = uneven()
    pipeline = Pipeline(FLIP, K.Normalize(0.5, 0.25), batching="pad", pad_multiple=multiple, mask_fill=255)
    out, plan = pipeline(batch, return_plan=True)
    for index, (height, width) in enumerate(SIZES):
        padding = 0, size[1] - width, 0, size[0] - height
        real = torch.nn.functional.pad(torch.ones(height, width, dtype=torch.bool), padding)
        want = torch.nn.functional.pad((batch["image"][index].flip(2) - 0.5) * 4, padding)
        torch.testing.assert_close(out["image"][index], want)
        assert torch.equal(out["pixel_mask"][index], real)
        assert torch.equal(out["instance_masks"][index][0], real)
        assert torch.equal(out["mask"][index], torch.where(real, 1, 255))
    assert out["boxes"][1].tolist() == [[7, 2, 11, 6]]
    torch.testing.assert_close(pipeline(batch["image"]), (out["image"], out["pixel_mask"]))
    assert plan.invert({"boxes": out["boxes"]})["boxes"][1].tolist() == [[1, 2, 5, 6]]


def test_shares_are_those_of_the_padded_image():
    out = Pipeline(batching="pad", box_format="yolo")(image=uneven()["image"], boxes=[[[0.5, 0.5, 1, 1]]] * 2)
    assert np.allclose(out["boxes"][1], [[0.2, 0.5, 0.4, 1]])


def test_stacking_names_the_other_ways():
    with pytest.raises(ValueError, match='batching="list" or "pad"'):
        Pipeline(FLIP)(uneven())
    with pytest.raises(ValueError, match='pad_multiple needs batching="pad"'):
        Pipeline(pad_multiple=32)


def test_a_converted_pipeline_stacks_what_it_can():
    pipeline = Pipeline.convert(A.Compose([A.Transpose()]), seed=0)
    out = pipeline(image=[np.zeros((4, 6, 3), np.uint8)] * 9, mask=[np.zeros((4, 6), np.uint8)] * 9)
    assert {image.shape for image in out["image"]} == {(3, 4, 6), (3, 6, 4)}
    assert [image.shape[1:] for image in out["image"]] == [mask.shape for mask in out["mask"]]
    assert pipeline([np.zeros((4, 4, 3), np.uint8)] * 9).shape == (9, 3, 4, 4)
    with pytest.raises(ValueError, match="different sizes"):
        pipeline(torch.zeros(9, 3, 4, 6))


CLIP_OPS = K.RandomResizedCrop((8, 8)), K.RandomHorizontalFlip(), K.RandomGamma((0.5, 2.0))
CLIPS = torch.randint(0, 256, (5, 4, 3, 16, 20), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    "given",
    [CLIPS, tv_tensors.Video(CLIPS), list(CLIPS), CLIPS.movedim(2, -1).numpy()],
    ids=lambda given: type(given).__name__,
)
def test_each_clip_draws_what_an_image_in_its_place_would(given, named):
    def call(images):
        pipeline = Pipeline(*CLIP_OPS, seed=0)
        if named:
            pipeline.set_samples([7, 3, 9, 1, 4])
        return pipeline(images)

    out = call(given)
    assert isinstance(out, tv_tensors.Video) == isinstance(given, tv_tensors.Video)
    assert torch.equal(out, torch.stack([call(CLIPS[:, frame]) for frame in range(4)], 1))


def test_targets_have_an_entry_for_each_frame_of_each_clip():
    clips = [CLIPS[0], CLIPS[1, :2]]
    boxes = [[[[frame, 0, 10, 10]] for frame in range(len(clip))] for clip in clips]
    batch = {"image": clips, "mask": [clip[:, 0] for clip in clips], "boxes": boxes, "label": torch.tensor([3, 4])}
    out = Pipeline(FLIP)(batch)
    torch.testing.assert_close(out["image"], [clip.flip(3) / 255 for clip in clips])
    torch.testing.assert_close(out["mask"], [clip[:, 0].flip(2) for clip in clips])
    assert [[own[0, 2].item() for own in clip] for clip in out["boxes"]] == [[20, 19, 18, 17], [20, 19]]
    assert out["label"] is batch["label"]
    with pytest.raises(ValueError, match="'mask' needs an entry for each frame"):
        Pipeline(FLIP)(image=CLIPS, mask=CLIPS[:, 0, 0])
    with pytest.raises(ValueError, match="'depth' of the batch looks like"):
        Pipeline(FLIP)(image=CLIPS, depth=CLIPS[:, :, 0])


@pytest.mark.parametrize("channels", [(3,), ()])
def test_albumentations_frames(channels):
    source = A.Compose([A.HorizontalFlip(p=1), A.CenterCrop(10, 10)], A.BboxParams("coco", ["names"]))
    frames = np.random.default_rng(0).integers(0, 256, (3, 16, 20, *channels), np.uint8)
    masks = np.ascontiguousarray(frames.reshape(3, 16, 20, -1)[..., 0])
    items = {"images": frames, "masks": masks, "bboxes": [[6, 4, 5, 5], [0, 0, 2, 2]], "names": ["a", "b"]}
    want = source(**items)
    pipeline = Pipeline.convert(source)
    got = pipeline(**items)
    assert np.array_equal((got["images"] * 255).round().movedim(1, -1).reshape(want["images"].shape), want["images"])
    assert np.array_equal(got["masks"], want["masks"])
    assert np.allclose(got["bboxes"], want["bboxes"], atol=1e-4)
    assert got["names"] == want["names"]
    if channels:
        several = pipeline(**{key: [value] * 2 for key, value in items.items()})
        assert torch.equal(several["images"][1], got["images"])
        assert several["bboxes"] == [got["bboxes"]] * 2


@pytest.mark.parametrize(
    "items",
    [{"image": torch.zeros(2, 1, 9, 8, 8)}, {"image": [torch.zeros(1, 9, 8, 8)]}, {"volume": np.zeros((9, 8, 8))}],
    ids=["tensor", "list", "key"],
)
def test_volumes_are_refused(items):
    with pytest.raises(ValueError, match="takes no volumes"):
        Pipeline.convert(A.Compose([A.HorizontalFlip()]))(**items)


def test_clips_of_different_sizes_are_padded():
    clips, real = Pipeline(batching="pad")([CLIPS[0], CLIPS[1, ..., :12]])
    assert (clips.shape, real.sum((2, 3)).tolist()) == ((2, 4, 3, 16, 20), [[320] * 4, [192] * 4])


def test_torchvisions_video_has_one_set_of_boxes():
    source = v2.Compose(
        [v2.RandomHorizontalFlip(1), v2.ToDtype({tv_tensors.Video: torch.float32, "others": None}, True)]
    )
    boxes = tv_tensors.BoundingBoxes([[1.0, 2, 9, 9]], format="XYXY", canvas_size=(16, 20))
    arguments = tv_tensors.Video(CLIPS[0]), boxes, tv_tensors.Mask(CLIPS[0, :, 0])
    torch.testing.assert_close(Pipeline.convert(source.transforms[0])(*arguments), source(*arguments))


@pytest.mark.parametrize("collate", [None, augtta.collate])
def test_a_wrapped_loader_takes_clips(collate):
    loader = DataLoader([(clip, 3) for clip in CLIPS], 5, collate_fn=collate)
    ((clips, labels),) = augtta.wrap(loader, Pipeline(FLIP), "cpu")
    assert torch.equal(clips, CLIPS.flip(4) / 255)
    assert labels.tolist() == [3] * 5


def test_a_wrapped_loader_gives_the_mask_of_real_pixels():
    ((images, real),) = augtta.wrap([uneven()["image"]], Pipeline(batching="pad"), "cpu")
    assert torch.equal(images[:, 0] > 0, real)


def test_an_op_of_another_library_draws_once_for_each_clip():
    out = Pipeline(K.RandomThinPlateSpline(p=1), K.RandomPlasmaShadow(p=1), seed=0)(
        CLIPS[0, 0].expand(2, 3, -1, -1, -1)
    )
    assert torch.equal(out[:, 0], out[:, 2])
    assert not torch.equal(out[0], out[1])


@pytest.mark.parametrize("op", [augtta.MixUp(num_classes=5), augtta.CutMix(num_classes=5)], ids=["MixUp", "CutMix"])
def test_a_clip_is_mixed_with_another_frame_by_frame(op):
    out = Pipeline(op, seed=0)(image=CLIPS, label=torch.arange(5))
    for frame in range(4):
        want = Pipeline(op, seed=0)(image=CLIPS[:, frame], label=torch.arange(5))
        torch.testing.assert_close((out["image"][:, frame], out["label"]), (want["image"], want["label"]))
