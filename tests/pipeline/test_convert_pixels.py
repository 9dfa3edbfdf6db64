"""A converted pipeline does to each type of pixel what its source does, or says which type the source is meant for."""

import pickle

import albumentations as A
import cv2
import numpy as np
import pytest
import torch
from PIL import ImageOps
from torchvision import transforms as v1
from torchvision.transforms import v2

import augtta
from augtta import Pipeline
from tests.pipeline.cases import name

FLOATS = np.random.default_rng(0).random((24, 30, 3), np.float32)
DEEP = (FLOATS * 3000).astype(np.uint16)
BYTES = (FLOATS * 255).astype(np.uint8)
NEAREST = v1.InterpolationMode.NEAREST


def tensor(array):
    return torch.from_numpy(array).permute(2, 0, 1)


def in_shares(result):
    """A source's result as (C,H,W) floats with white at 1."""
    result = result if isinstance(result, torch.Tensor) else tensor(np.array(result))
    return result.float() / {torch.uint8: 255, torch.uint16: 65535}.get(result.dtype, 1)


@pytest.mark.parametrize(
    ("ops", "image"),
    [
        ([A.ToFloat(65535)], DEEP),
        ([A.ToFloat(4095), A.PadIfNeeded(30, 30, fill=0.5), A.Normalize(0.5, 0.2, 1)], DEEP),
        ([A.ToFloat(1000)], BYTES),
        ([A.Normalize(max_pixel_value=65535)], DEEP),
        ([A.Normalize(max_pixel_value=4095)], DEEP),
        ([A.Normalize(1500, 800, max_pixel_value=1)], DEEP),
        ([A.Normalize(max_pixel_value=1)], FLOATS),
        ([A.Normalize(normalization="image")], DEEP),
        ([A.ToFloat(), A.Normalize()], BYTES),
        ([A.PadIfNeeded(30, 30, fill=200)], DEEP),
        ([A.PadIfNeeded(30, 30, fill=1)], FLOATS),
        ([A.PadIfNeeded(30, 30, fill=-3)], FLOATS * 50),
        ([A.Pad(2, fill=2000)], DEEP),
        ([A.Pad(2, fill=0.25)], FLOATS),
        ([A.Blur((3, 3), p=1)], FLOATS),
        ([A.Blur((3, 3), p=1), A.PadIfNeeded(30, 30, fill=200)], DEEP),
        ([A.OneOf([A.Normalize(), A.Normalize()], p=1)], BYTES),
    ],
)
def test_albumentations(ops, image):
    source = A.Compose(ops)
    pipeline = pickle.loads(pickle.dumps(Pipeline.convert(source)))
    torch.testing.assert_close(pipeline(image), in_shares(source(image=image)["image"]), atol=1e-5, rtol=1e-5)


def test_a_colour_op_that_garbles_uint16_gets_floats():
    op = A.MedianBlur((3, 3), p=1)
    deep = BYTES.astype(np.uint16) * 257
    torch.testing.assert_close(Pipeline.convert(op)(deep), in_shares(op(image=BYTES)["image"]))


@pytest.mark.parametrize("image", [BYTES, DEEP, FLOATS], ids=lambda image: str(image.dtype))
@pytest.mark.parametrize(
    "ops",
    [
        [v2.RandomRotation((90, 90), expand=True)],
        [v2.RandomRotation((90, 90), expand=True), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)],
        [v2.Pad(2, fill=1)],
        [v2.Resize((7, 9), NEAREST), v2.ToImage()],
    ],
)
def test_torchvision(ops, image):
    source = v2.Compose(ops)
    want = in_shares(source(tensor(image))).as_subclass(torch.Tensor)
    torch.testing.assert_close(Pipeline.convert(source)(tensor(image)), want, atol=1e-6, rtol=0)


@pytest.mark.parametrize("op", [v1.Resize((7, 9), NEAREST), v2.Resize((7, 9), antialias=False)], ids=["v1", "v2"])
def test_pil_images_and_tensors_are_resized_as_torchvision_resizes_each(op):
    pipeline = Pipeline.convert(op)
    for image in (tensor(BYTES), v2.functional.to_pil_image(BYTES)):
        for converted in (pipeline, pipeline.for_testing()):
            torch.testing.assert_close(converted(image), in_shares(op(image)), atol=1.01 / 255, rtol=0)


def test_resizes_that_disagree_on_antialiasing():
    source = v2.Compose([v2.Resize((15, 17)), v2.Resize((5, 6), antialias=False)])
    torch.testing.assert_close(Pipeline.convert(source)(tensor(FLOATS)), source(tensor(FLOATS)))


@pytest.mark.parametrize(
    ("op", "meant", "given"),
    [
        (A.Normalize(), BYTES, BYTES / np.float32(255)),
        (A.Normalize(), BYTES, BYTES.astype(np.uint16) * 257),
        (A.Normalize(max_pixel_value=1), BYTES / np.float32(255), BYTES),
        (A.PadIfNeeded(30, 30, fill=128), BYTES, BYTES / np.float32(255)),
        (A.Pad(2, fill=128), BYTES, BYTES / np.float32(255)),
        (v2.Pad(2, fill=0.5), BYTES / np.float32(255), BYTES),
        (v2.RandomSolarize(128, p=1), BYTES, BYTES / np.float32(255)),
    ],
    ids=name,
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pixels_that_the_source_is_not_meant_for_are_refused_until_it_is_said(op, meant, given):
    dtype = tensor(meant).dtype
    with pytest.raises(ValueError, match=f"^{name(op)} .*source_dtype={dtype}"):
        Pipeline.convert(op)(given)
    want = in_shares(op(tensor(meant)) if isinstance(op, v2.Transform) else op(image=meant)["image"])
    torch.testing.assert_close(Pipeline.convert(op, source_dtype=dtype)(given), want, atol=1e-5, rtol=0)


def test_a_source_for_pil_images_takes_floats_unless_it_would_round_them():
    fused = v1.Compose([v1.Pad(1, fill=51), v1.ToTensor()])
    torch.testing.assert_close(Pipeline.convert(fused)(FLOATS), v2.functional.pad(tensor(FLOATS), 1, 0.2))
    with pytest.raises(ValueError, match=r"^mirror takes only 8-bit images"):
        Pipeline.convert(v1.Compose([ImageOps.mirror, v1.ToTensor()]))(FLOATS)


def test_a_plan_is_not_replayed_in_other_units():
    _, plan = Pipeline.convert(A.Pad(2, fill=9))(BYTES, return_plan=True)
    with pytest.raises(ValueError, match=r"^Pad was planned for uint8"):
        plan(FLOATS)


def test_a_source_that_is_meant_for_floats_is_saved_so(tmp_path):
    op = A.Normalize(max_pixel_value=1)
    Pipeline.convert(op).save(tmp_path / "saved.yaml")
    torch.testing.assert_close(Pipeline.load(tmp_path / "saved.yaml")(FLOATS), in_shares(op(image=FLOATS)["image"]))


def test_tta_does_not_normalise_again_after_each_image_was_by_its_own_statistics():
    assert Pipeline.convert(A.Normalize(normalization="image")).normalizes


def test_autocontrast_leaves_a_flat_channel():
    image = tensor(BYTES).clone()
    image[0] = 200
    op = v2.RandomAutocontrast(p=1)
    torch.testing.assert_close(Pipeline.convert(op)(image), op(image) / 255, atol=1 / 255, rtol=0)


@pytest.mark.parametrize(
    "op", [v2.RandomResizedCrop(8, (0.9, 1)), A.RandomResizedCrop((8, 8), (0.9, 1))], ids=["v2", "A"]
)
def test_a_resized_crop_of_a_long_image_is_its_centre(op):
    image = torch.randint(0, 256, (3, 6, 41), dtype=torch.uint8)
    want = v2.functional.resize(image[..., 16:24] / 255, [8, 8])
    torch.testing.assert_close(Pipeline.convert(op)([image] * 9), want.expand(9, -1, -1, -1))


@pytest.mark.parametrize("op", [A.LongestMaxSize(37), A.SmallestMaxSize(21), v2.Resize(21, max_size=30)], ids=name)
def test_sizes_are_rounded_as_in_the_source(op):
    pipeline = Pipeline.convert(op)
    for size in np.random.default_rng(0).integers(20, 90, (40, 2)):
        image = np.zeros((*size, 3), np.uint8)
        want = op(tensor(image)) if isinstance(op, v2.Transform) else tensor(op(image=image)["image"])
        assert pipeline(image).shape == want.shape


def test_a_resize_that_falls_back_is_the_sources_and_carries_all_targets():
    op = A.Resize(8, 15, cv2.INTER_LANCZOS4)
    want = op(image=BYTES, mask=BYTES[..., 0])
    got = Pipeline.convert(op)(image=BYTES, mask=BYTES[..., 0], boxes=[[2, 3, 10, 12]], keypoints=[[4, 6]])
    assert torch.equal(got["image"], in_shares(want["image"]))
    assert np.array_equal(got["mask"], want["mask"])
    assert (got["boxes"].tolist(), got["keypoints"].tolist()) == ([[1, 1, 5, 4]], [[2, 2]])


@pytest.mark.parametrize("interpolation", [cv2.INTER_NEAREST, cv2.INTER_AREA])
def test_opencvs_other_resizes_give_the_sources_pixels_and_boxes(interpolation):
    source = A.Compose([A.Resize(8, 15, interpolation)], A.BboxParams("pascal_voc"))
    sample = {"image": BYTES, "bboxes": np.float32([[2, 3, 10, 12, 1]])}
    got, want = Pipeline.convert(source)(**sample), source(**sample)
    torch.testing.assert_close(got["image"], in_shares(want["image"]), atol=0.51 / 255, rtol=0)
    np.testing.assert_allclose(got["bboxes"], want["bboxes"], atol=1e-4)


def test_a_composes_seed_is_the_pipelines():
    source = A.Compose([A.RandomCrop(8, 8)], seed=5)
    want = Pipeline(*Pipeline.convert(source).ops, seed=5)([BYTES] * 4)
    assert torch.equal(Pipeline.convert(source)([BYTES] * 4), want)
    assert not torch.equal(next(iter(augtta.wrap([[BYTES] * 4], Pipeline.convert(source, seed=6), "cpu"))), want)
