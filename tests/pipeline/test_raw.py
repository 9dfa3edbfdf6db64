"""Values in their data's own units."""

import albumentations as A
import cv2
import kornia.augmentation as K
import numpy as np
import pytest
import torch
from scipy import ndimage
from torchvision.transforms import v2

import augtta


def scans(dtype, channels=5):
    values = np.random.default_rng(0).integers(0 if dtype == np.uint16 else -1000, 3000, (31, 37, channels))
    return values.astype(dtype)


def as_array(image):
    return image.cpu().permute(1, 2, 0).numpy()


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.float32])
def test_geometry_blur_and_linear_ops(dtype, backend, device):
    image = scans(dtype)
    mean, std = (100.0, 200.0, 300.0, 400.0, 500.0), (50.0, 60.0, 70.0, 80.0, 90.0)
    pipeline = augtta.Pipeline(
        K.RandomHorizontalFlip(p=1),
        augtta.BrightnessContrast(1.5, (-200, -200), p=1),
        augtta.BoxBlur(3, p=1),
        augtta.Pad(2, fill=-1024),
        K.Normalize(mean, std),
        units="raw",
        backend=backend,
    )
    want = ndimage.uniform_filter(image[:, ::-1] * 1.5 - 200.0, (3, 3, 1), mode="mirror")
    want = (np.pad(want, ((2, 2), (2, 2), (0, 0)), constant_values=-1024) - mean) / std
    np.testing.assert_allclose(as_array(pipeline(torch.from_numpy(image).permute(2, 0, 1).to(device))), want, atol=1e-3)


@pytest.mark.parametrize("ops", [[], [K.RandomVerticalFlip(p=0)], [augtta.MixUp(num_classes=2, p=0)]])
@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
def test_nothing_is_scaled(ops, dtype):
    out = augtta.Pipeline(*ops, units="raw")({"image": [scans(dtype)] * 2, "label": torch.tensor([0, 1])})
    assert np.array_equal(as_array(out["image"][0]), scans(dtype))


def test_noise_has_the_datas_units():
    out = augtta.Pipeline(augtta.GaussianNoise(40.0, p=1), units="raw", seed=0)(np.full((99, 99, 2), -500, np.int16))
    assert (out.mean().item(), out.std().item()) == pytest.approx((-500, 40), abs=1)


def test_a_gap_stays_in_its_band_and_its_place(backend, device):
    image = scans(np.float32)
    image[4:9, 10:20, 1] = np.nan
    ops = K.RandomRotation90((1, 1), p=1), augtta.BrightnessContrast(2, (5, 5), p=1), augtta.NormalizePerImage()
    out = augtta.Pipeline(*ops, units="raw", backend=backend)(torch.from_numpy(image).permute(2, 0, 1).to(device))
    want = np.rot90((image - np.nanmean(image, (0, 1))) / np.nanstd(image, (0, 1)))
    np.testing.assert_allclose(as_array(out), want, atol=1e-4)


def test_a_warp_can_fill_with_gaps(backend, device):
    op = augtta.Affine((30, 30), fill=float("nan"), p=1)
    out = augtta.Pipeline(op, units="raw", backend=backend)(torch.full((1, 40, 40), 700.0, device=device))
    assert out[0, 0, 0].isnan()
    assert (out[0, 12:28, 12:28] - 700).abs().max() < 1e-3


@pytest.mark.parametrize("op", [K.RandomGamma(p=0.1), augtta.CLAHE(), augtta.SaltAndPepper(), K.RandomPlasmaShadow()])
def test_ops_that_need_white_are_refused_until_there_is_one(op):
    with pytest.raises(ValueError, match="takes white to be 1"):
        augtta.Pipeline(op, units="raw")(scans(np.int16, 3))
    out = augtta.Pipeline(augtta.ToUnit(-100, 400), op, units="raw")(scans(np.int16, 3))
    assert 0 <= out.min() < out.max() <= 1


def test_a_window():
    out = augtta.Pipeline(augtta.ToUnit(-100, 400), K.RandomGamma((2.0, 2.0)), units="raw")(scans(np.int16))
    np.testing.assert_allclose(as_array(out), ((scans(np.int16) + 100) / 500).clip(0, 1) ** 2, atol=1e-5)


def test_signed_pixels_ask_for_raw_units():
    with pytest.raises(TypeError, match='units="raw"'):
        augtta.Pipeline(K.RandomHorizontalFlip())(scans(np.int16))


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.float32])
@pytest.mark.parametrize(
    "ending",
    [
        [A.Normalize((900, 1000, 1100), (500, 600, 700), max_pixel_value=1)],
        [A.Normalize(0, 1, max_pixel_value=3000), A.RandomBrightnessContrast((0.1, 0.1), (0.2, 0.2), p=1)],
    ],
)
def test_a_converted_pipeline_means_what_its_source_means(dtype, ending):
    start = [A.Resize(40, 50), A.Blur((3, 3), p=1), A.Pad(3, fill=40), A.HorizontalFlip(p=1)]
    source = A.Compose([*start, *ending])
    pipeline = augtta.Pipeline.convert(source)
    image = scans(dtype, 3)
    if dtype == np.uint16 and len(ending) > 1:  # uint16 has a white, so this is a colour op on normalised values
        with pytest.raises(ValueError, match="already normalised"):
            pipeline(image)
        pipeline = augtta.Pipeline.convert(source, units="raw")
    np.testing.assert_allclose(as_array(pipeline(image)), source(image=image)["image"], atol=3e-3)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize(
    "op",
    [
        A.Rotate((20, 20), fill=700, border_mode=cv2.BORDER_REPLICATE, p=1),
        A.RandomBrightnessContrast((0.01, 0.01), (0.5, 0.5), p=1),
        A.Emboss((0.5, 0.5), (0.5, 0.5), p=1),
        A.InvertImg(p=1),
    ],
)
def test_a_conversion_in_raw_units_gives_the_sources_values(dtype, op):
    image = cv2.blur(scans(dtype, 3), (7, 7))
    out = augtta.Pipeline.convert(A.Compose([op]), units="raw")(image)
    np.testing.assert_allclose(as_array(out), op(image=image)["image"], atol=12 if isinstance(op, A.Rotate) else 1)


@pytest.mark.parametrize(
    "source",
    [
        K.AugmentationSequential(
            K.Normalize(0.0, 255.0), K.RandomVerticalFlip(p=1), K.RandomSharpness((3.0, 3.0), p=1)
        ),
        v2.Compose([v2.RandomVerticalFlip(1), v2.Normalize([120.0] * 3, [60.0] * 3)]),
    ],
)
def test_statistics_tell_that_floats_are_raw(source):
    images = torch.rand(2, 3, 20, 20) * 255
    torch.testing.assert_close(augtta.Pipeline.convert(source)(images), source(images), atol=1e-4, rtol=0)


@pytest.mark.parametrize("numbers", [(0.5, 0.3, 10_000), (5000, 3000, 1)])
def test_statistics_of_deep_pixels_are_not_used_on_8_bits(numbers):
    aug = augtta.Pipeline.convert(A.Compose([A.Normalize(*numbers)]))
    deep = scans(np.uint16, 3)
    assert as_array(aug(deep)) == pytest.approx((deep - 5000.0) / 3000, abs=1e-5)
    with pytest.raises(ValueError, match='units="raw"'):
        aug((deep >> 8).astype(np.uint8))


def test_a_config_takes_the_units_of_its_model():
    model = augtta.set_preprocessing(torch.nn.Identity(), size=8, mean=500, std=250, units="raw")
    out = augtta.Pipeline.load("standard", model=model)(torch.full((3, 20, 20), 1000).to(torch.uint16))
    assert out.numpy() == pytest.approx(2, abs=1e-4)
