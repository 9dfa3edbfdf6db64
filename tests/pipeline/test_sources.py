"""Converted ops that state their own effects, against Albumentations itself."""

import albumentations as A
import cv2
import kornia.augmentation as K
import numpy as np
import pytest
import torch
from scipy import stats
from skimage import color, data

import augtta

PHOTO = np.ascontiguousarray(data.astronaut()[20:340:3, 90:450:3])  # 107×120
LABELS = PHOTO[..., 0] // 64 + 1


def name(op):
    return type(op).__name__


def converted(op, **options):
    pipeline = augtta.Pipeline.convert(A.Compose([op]), seed=0, **options)
    assert "Albumentations," not in pipeline.explain()
    assert "albumentations" not in pipeline.explain()
    return pipeline


def levels(images):
    return images.movedim(-3, -1).numpy() * 255


def theirs(op, count, image=PHOTO):
    compose = A.Compose([op], seed=0)
    return np.stack([compose(image=image)["image"] for _ in range(count)]).astype(np.float32)


def ours(op, count, image=PHOTO):
    return levels(converted(op)([image] * count))


def pair(*kinds):
    return dict(zip(("downscale", "upscale"), kinds, strict=True))


FIXED = [  # each with the mean error that it may have, in levels. Rounding to 8 bits alone makes 0.25
    (A.Blur((5, 5), p=1), 0.3),
    (A.GaussianBlur(0, (1.7, 1.7), p=1), 0.4),
    (A.GaussianBlur((6, 6), (2, 2), p=1), 0.4),
    *((A.MedianBlur((side, side), p=1), 1e-3) for side in (3, 5, 7)),
    *((A.MotionBlur((9, 9), False, (a, a), (d, d), p=1), 0.3) for a, d in [(0, 0), (33, 0.45), (250, -0.8)]),
    (A.Defocus((4, 4), (0.5, 0.5), p=1), 0.3),
    (A.Defocus((10, 10), (0.3, 0.3), p=1), 0.4),
    (A.Sharpen((0.4, 0.4), (0.7, 0.7), p=1), 0.3),
    (A.Emboss((0.4, 0.4), (0.6, 0.6), p=1), 0.3),
    (A.UnsharpMask((5, 5), (1.2, 1.2), (0.5, 0.5), threshold=0, p=1), 0.3),
    *((A.ImageCompression(quality_range=(quality, quality), p=1), 0.8) for quality in (15, 60, 95)),
    (A.Downscale((0.37, 0.37), p=1), 1e-3),
    (A.Downscale((0.5, 0.5), pair(cv2.INTER_AREA, cv2.INTER_LINEAR), p=1), 0.4),
    (A.Downscale((0.6, 0.6), pair(cv2.INTER_LINEAR, cv2.INTER_CUBIC), p=1), 0.4),
    (A.RandomBrightnessContrast((0.2, 0.2), (-0.3, -0.3), brightness_by_max=False, p=1), 0.6),
    (A.RandomToneCurve(0, p=1), 0.3),
    (A.MultiplicativeNoise((1.2, 1.2), p=1), 0.6),
    (A.ToSepia(p=1), 0.3),
    (A.AutoContrast(method="pil", p=1), 0.6),
    (A.GridDropout(0.4, False, holes_number_xy=(1, 4), shift_xy=(2, 3), fill=9, p=1), 1e-3),
    (A.Resize(41, 47, cv2.INTER_AREA), 0.3),
    (A.Resize(41, 47, area_for_downscale="image"), 0.3),
    (A.Resize(41, 173, cv2.INTER_NEAREST), 1e-3),
    (A.Resize(141, 170, cv2.INTER_CUBIC), 0.3),
    (A.LongestMaxSize(max_size_hw=(50, 80)), 0.3),
]
MOVING = [
    A.Crop(5, 9, 77, 60),
    A.Crop(5, 9, 130, 60, True, "top_left", fill=7, fill_mask=9),
    A.Pad((1, 2, 3, 4), border_mode=cv2.BORDER_REFLECT),
    *(A.PadIfNeeded(120, 131, position=position) for position in ("top_right", "bottom_left", "bottom_right")),
    A.CropAndPad(px=(-7, 5, 9, -11), keep_size=False, border_mode=cv2.BORDER_REFLECT_101),
    A.CropAndPad(percent=(0.1, -0.2, -0.1, 0.15), fill=99, fill_mask=7),
    A.RandomSizedCrop((107, 107), (64, 80), 1.2),
    A.SafeRotate((25, 25), p=1),
    A.GridDistortion(6, (0.2, 0.2), normalized=False, p=1),
    A.GridDistortion(7, (0.1, 0.1), p=1),
    *(A.OpticalDistortion((k, k), mode=mode, p=1) for k in (-0.4, 0.5) for mode in ("camera", "fisheye")),
]


@pytest.mark.parametrize(("op", "error"), FIXED, ids=[name(op) for op, _ in FIXED])
def test_fixed_settings_give_the_sources_pixels(op, error):
    assert np.abs(ours(op, 1) - theirs(op, 1)).mean() <= error


@pytest.mark.parametrize("op", MOVING, ids=name)
def test_fixed_geometry_gives_the_sources_pixels_and_mask(op):
    for key in ("mask_interpolation",) if isinstance(op, A.CropAndPad | A.RandomSizedCrop) else ():
        setattr(op, key, cv2.INTER_NEAREST_EXACT)
    got, want = converted(op)(image=PHOTO, mask=LABELS), op(image=PHOTO, mask=LABELS)
    assert np.abs(levels(got["image"]) - want["image"]).mean() < 0.4
    assert (got["mask"].numpy() != want["mask"]).mean() < 0.01


@pytest.mark.parametrize("op", [A.UnsharpMask((5, 5), alpha=(0.5, 0.5), p=1), A.CLAHE((3, 3), (4, 5), p=1)], ids=name)
def test_what_is_approximate_says_so_and_makes_most_of_the_change(op):
    assert f"Note: {name(op)}" in converted(op).explain()
    assert np.abs(ours(op, 1) - theirs(op, 1)).mean() < np.abs(theirs(op, 1) - PHOTO).mean() / 3


def test_clahe_on_colour_is_opencvs_on_unrounded_colours():
    lab = color.rgb2lab(PHOTO)  # OpenCV's own conversion interpolates a table
    lab[..., 0] = cv2.createCLAHE(3, (2, 3)).apply(np.rint(lab[..., 0] * 2.55).astype(np.uint8)) / 2.55
    assert np.abs(ours(A.CLAHE((3, 3), (2, 3), p=1), 1) - color.lab2rgb(lab) * 255).mean() < 0.6


def test_clahe_on_grey_is_opencvs():
    op = A.CLAHE((2.5, 2.5), (5, 3), p=1)
    assert np.abs(ours(op, 1, PHOTO[..., :1]) - theirs(op, 1, PHOTO[..., :1])).max() <= 1.01


def same_distribution(first, second):
    first, second = (np.reshape(values, (len(values), -1)) for values in (first, second))
    return min(stats.ks_2samp(a, b).pvalue for a, b in zip(first.T, second.T, strict=True)) > 1e-4


@pytest.mark.parametrize(
    "op",
    [
        A.GridDistortion(4, 0.5, border_mode=cv2.BORDER_REPLICATE, p=1),
        A.Perspective((0.05, 0.2), p=1),
        A.Perspective((0.02, 0.1), fit_output=True, p=1),
        A.ThinPlateSpline(border_mode=cv2.BORDER_REPLICATE, p=1),
        A.ThinPlateSpline(num_control_points=2, border_mode=cv2.BORDER_REPLICATE, p=1),
        A.ElasticTransform(60, 3, border_mode=cv2.BORDER_REPLICATE, p=1),
        A.ElasticTransform(300, 9, noise_distribution="uniform", same_dxdy=True, border_mode=cv2.BORDER_REPLICATE, p=1),
        A.ElasticTransform(100, 20, approximate=True, border_mode=cv2.BORDER_REPLICATE, p=1),
        A.CropAndPad(px=(-9, 9)),
        A.RandomSizedCrop((40, 90), (64, 80), 0.8),
    ],
    ids=name,
)
def test_warps_move_points_as_the_source_does(op):
    """The image holds its pixels' coordinates, so the result shows where each came from."""
    grid = (np.indices((96, 110)).transpose(1, 2, 0) / 128).astype(np.float32)
    rows, columns = [30, 48, 60], [35, 70, 55]
    got = ours(op, 500, grid)[:, rows, columns] / 255
    assert same_distribution(got, theirs(op, 500, grid)[:, rows, columns])


def test_elastic_shifts_grow_towards_the_border_as_the_sources_do():
    grid = (np.indices((90, 90)).transpose(1, 2, 0) / 128).astype(np.float32)
    op = A.ElasticTransform(30, 12, border_mode=cv2.BORDER_REPLICATE, p=1)
    for column in (3, 12, 45):
        got, want = (
            (own[:, 45, column, 0] - grid[45, column, 0]).std()
            for own in (ours(op, 400, grid) / 255, theirs(op, 400, grid))
        )
        assert got == pytest.approx(want, rel=0.2)


@pytest.mark.parametrize(
    "op",
    [
        A.MotionBlur(p=1),
        A.AdvancedBlur(p=1),
        A.RandomToneCurve(0.2, per_channel=True, p=1),
        A.ISONoise(p=1),
        A.GaussNoise((0.05, 0.2), per_channel=False, p=1),
        *(A.MultiplicativeNoise((0.6, 1.4), *flags, p=1) for flags in [(True, False), (False, True), (True, True)]),
        A.ChannelDropout((1, 2), p=1),
        A.PixelDropout(0.1, p=1),
        A.SaltAndPepper(p=1),
        A.GridDropout(unit_size_range=(8, 20), p=1),
        A.CoarseDropout((1, 3), fill="random", p=1),
        A.CoarseDropout((1, 3), fill="random_uniform", p=1),
    ],
    ids=name,
)
def test_random_colour_ops_change_as_much_as_the_source(op):
    """By the mean change, its size, and how much it differs between channels and between neighbours."""
    photo = (PHOTO[:60, :60] / 255).astype(np.float32)

    def summaries(images):
        change = images - photo
        parts = change, np.abs(change), np.abs(np.diff(change, axis=3)), np.abs(np.diff(change, axis=2))
        return np.stack([part.mean((1, 2, 3)) for part in parts], 1)

    got, want = summaries(ours(op, 400, photo) / 255), summaries(theirs(op, 400, photo))
    error = np.sqrt((got.var(0) + want.var(0)) / 400)
    assert (np.abs(got.mean(0) - want.mean(0)) <= 4 * error + 0.05 * want[:, 1].mean()).all()


@pytest.mark.parametrize("channels", [1, 3, 5])
@pytest.mark.parametrize("kind", ["image", "image_per_channel", "min_max", "min_max_per_channel"])
def test_normalising_each_image(kind, channels):
    image = np.dstack([PHOTO // 2, PHOTO // 3 + 40])[..., :channels].copy()
    op = A.Normalize(normalization=kind)
    np.testing.assert_allclose(ours(op, 1, image) / 255, theirs(op, 1, image), atol=1e-4)


@pytest.mark.parametrize(
    "op", [A.CoarseDropout((2, 4), fill_mask=300, p=0.7), A.GridDropout(fill_mask=300, p=0.7)], ids=name
)
def test_holes_reach_the_mask(op):
    masks = torch.ones(8, 50, 60, dtype=torch.int64)
    pipeline = augtta.Pipeline.convert(A.Compose([A.Rotate(20, border_mode=1, p=1), op, A.VerticalFlip()]), seed=1)
    out = pipeline(image=torch.full((8, 3, 50, 60), 200, dtype=torch.uint8), mask=masks)
    assert torch.equal(out["mask"], torch.where(out["image"][:, 0] == 0, 300, 1))
    assert 0 < (out["mask"] == 300).flatten(1).any(1).sum() < 8
    assert (masks == 1).all()


def test_downscaling_leaves_the_mask():
    assert np.array_equal(converted(A.Downscale(p=1))(image=PHOTO, mask=LABELS)["mask"], LABELS)


@pytest.mark.parametrize(
    ("op", "error"), [(K.RandomClahe((3.0, 3.0), (4, 4), p=1), 4), (K.RandomJPEG((40.0, 40.0)), 2.5)]
)
def test_kornias_own_forms_are_close(op, error):
    images = torch.from_numpy(PHOTO[:96, :112]).permute(2, 0, 1)[None] / 255
    pipeline = augtta.Pipeline.convert(K.AugmentationSequential(op))
    assert "runs in Kornia" not in pipeline.explain()
    assert (pipeline(images) - op(images)).abs().mean() * 255 < min(error, (images - op(images)).abs().mean() * 255 / 2)


@pytest.mark.parametrize(
    "op",
    [
        augtta.GridDistortion(limit=0.4, p=1),
        augtta.Elastic(60, 6, p=1),
        augtta.OpticalDistortion(0.4, p=1),
        augtta.Perspective(p=1),
        augtta.SafeRotate(p=1),
        augtta.ThinPlateSpline(p=1),
        augtta.CropAndPad(0.2),
        K.RandomThinPlateSpline(0.1, p=1),
        K.RandomGridDistortion(p=1),
    ],
    ids=name,
)
def test_keypoints_follow_the_pixels(op):
    y, x = np.indices((80, 90)) + 0.5
    image = torch.tensor(np.exp(-((x - 50.2) ** 2 + (y - 33.7) ** 2) / 4), dtype=torch.float32).expand(6, 1, -1, -1)
    out = augtta.Pipeline(op, seed=0)({"image": image, "keypoints": [torch.tensor([[50.2, 33.7]])] * 6})
    weights = out["image"][:, 0].numpy()
    centres = np.stack([(weights * axis).sum((1, 2)) / weights.sum((1, 2)) for axis in (x, y)], 1)
    doubles_pixels = isinstance(op, augtta.GridDistortion)  # where its cells meet, so a point has two places
    assert np.abs(torch.cat(out["keypoints"]).numpy() - centres).max() < (1 if doubles_pixels else 0.6)
