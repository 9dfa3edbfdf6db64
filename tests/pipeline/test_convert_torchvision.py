"""Some converted transforms of torchvision, and DINO's presets, against torchvision and Pillow."""

import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import augtta
from augtta import Pipeline
from augtta.ops.policies import Edit
from augtta.plan import stages
from tests.pipeline.test_convert_timm import MEAN, PICTURE, STD, alike, fused, same_counts
from tests.pipeline.test_lowering import draw_for, same_distribution
from tests.pipeline.test_mixing import NAMES

EDIT_OF = {name: edit for edit, name in NAMES.items()}


@pytest.mark.parametrize("policy", v1.AutoAugmentPolicy)
@pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])
def test_autoaugment_draws_as_torchvision_does(library, policy, monkeypatch):
    theirs = []

    def record(image, name, magnitude, **_):
        magnitude = int(magnitude) if "Translate" in name else magnitude
        theirs[-1].append((EDIT_OF[name], magnitude / (255 if (library, name) == (v1, "Solarize") else 1)))
        return image

    source = library.AutoAugment(policy)
    drawn = fused(source).ops[0].sample(draw_for(1200, 60, 90))
    ours = [[row for row in rows if row[0]] for rows in np.stack([drawn["edits"], drawn["amounts"]], 2).tolist()]
    monkeypatch.setattr(v1.autoaugment, "_apply_op", record)
    source._apply_image_or_video_transform = record
    torch.manual_seed(0)
    image = torch.zeros(1, 60, 90, dtype=torch.uint8)
    for _ in range(1200):
        theirs.append([])
        source(image)

    def rounded(calls):
        return [tuple((int(edit), round(amount, 4) + 0.0) for edit, amount in call) for call in calls]

    assert same_counts(rounded(ours), rounded(theirs))
    assert {row for call in rounded(ours) for row in call} == {row for call in rounded(theirs) for row in call}


def test_autoaugment_gives_torchvisions_distribution_of_images(tmp_path):
    source = v1.Compose([v1.AutoAugment(fill=90), v1.ToTensor(), v1.Normalize(MEAN, STD)])
    torch.manual_seed(0)
    fused(source).save(tmp_path / "saved.yaml")
    loaded = Pipeline.load(tmp_path / "saved.yaml", seed=0)
    assert alike(loaded([PICTURE] * 400), torch.stack([source(PICTURE) for _ in range(400)]))
    assert [type(op).__name__ for op in loaded.for_testing().ops] == ["Normalize"]


def test_an_edited_table_of_autoaugment_is_followed_and_saved(tmp_path):
    source = v1.AutoAugment()
    source.policies = [(("Invert", 1.0, None), ("Posterize", 1.0, 9))]
    fused(source).save(tmp_path / "saved.yaml")
    torch.testing.assert_close(Pipeline.load(tmp_path / "saved.yaml")(PICTURE), v1.ToTensor()(source(PICTURE)))
    assert Pipeline.load(tmp_path / "saved.yaml").ops[0].possible_edits == {Edit.INVERT, Edit.POSTERIZE}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": "mnist"}, "policy must be one of imagenet"),
        ({"sub_policies": []}, "sub_policies must be a list of lists"),
        ({"sub_policies": [("Rotate", 0.5, 3)]}, r"A row must be \(edit, chance, magnitude\)"),
        ({"sub_policies": [[("Rotate", 0.5, 30)]]}, "The magnitude of Rotate must be from 0 to 9"),
        ({"sub_policies": [[("Rotate", 0.5, 3)]] * 2000}, "may have 1,000 edits"),
    ],
)
def test_a_bad_table_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        augtta.AutoAugment(**arguments)


def test_photometric_distortion_has_torchvisions_distribution():
    source = v2.RandomPhotometricDistort((0.5, 1.5), (0.2, 2.5), (0.2, 2.5), (-0.2, 0.1), p=0.6)
    image = torch.tensor([[0.9, 0.2], [0.5, 0.3], [0.1, 0.7]])[:, None]
    torch.manual_seed(0)
    theirs = torch.stack([source(image) for _ in range(1500)])
    assert same_distribution(fused(source)([image] * 1500).round(decimals=3), theirs.round(decimals=3))


def test_zooming_out_has_torchvisions_distribution():
    source = v2.RandomZoomOut({tv_tensors.Image: 90, tv_tensors.Mask: 7}, (1.2, 3.0), p=1)
    drawn = fused(source).ops[0].sample(draw_for(2000, 20, 30))
    torch.manual_seed(0)
    left, top, right, bottom = np.transpose(
        [source.make_params([torch.zeros(1, 20, 30)])["padding"] for _ in range(2000)]
    )
    theirs = np.stack([20 + top + bottom, 30 + left + right, -left, -top], 1)
    assert same_distribution(
        np.hstack([drawn["size"], drawn["stage"][:, [stages.TERMS + 2, stages.TERMS + 5]]]), theirs
    )
    out = fused(source)(
        {"image": torch.zeros(3, 20, 30, dtype=torch.uint8), "mask": torch.ones(20, 30, dtype=torch.uint8)}
    )
    assert (out["mask"] == 1).sum() == 600
    torch.testing.assert_close(out["image"][0] * 255, torch.where(out["mask"] == 7, 90.0, 0.0))


def to_rgb(image):
    """As CLIP's code has it."""
    return image.convert("RGB")


@pytest.mark.parametrize(
    "helper",
    [
        to_rgb,
        v1.Lambda(lambda image: image.convert("RGB") if image.mode != "RGB" else image),
        v2.Lambda(to_rgb),
        v2.RGB(),
    ],
)
def test_a_function_that_converts_to_rgb_is_fused(helper, tmp_path):
    source = v1.Compose([v1.CenterCrop(20), helper, v1.ToTensor()])
    fused(source).for_testing().save(tmp_path / "saved.yaml")
    for image in (PICTURE, PICTURE.convert("L"), PICTURE.convert("P")):
        if image.mode != "P" or not isinstance(helper, v2.RGB):
            torch.testing.assert_close(Pipeline.load(tmp_path / "saved.yaml")(image), source(image))


@pytest.mark.parametrize(
    "helper",
    [
        lambda image: image.convert("L").convert("RGB"),
        lambda image: image.convert("RGB") if image.mode == "L" else image,
        lambda image: image.convert("RGB") if random.random() < 0.999 else image.rotate(90),
        lambda image: image.convert("RGB") if image.width < 1000 else image.reduce(2),
    ],
)
def test_a_function_that_may_do_more_runs_as_it_is(helper):
    assert "ToChannels" not in Pipeline.convert(v1.Compose([helper, v1.ToTensor()])).explain()


@pytest.mark.parametrize(
    ("preset", "size", "scale", "blur", "solarise"),
    [
        ("dino-global-1", 224, (0.4, 1), 1, 0),
        ("dino-global-2", 224, (0.4, 1), 0.1, 0.2),
        ("dino-local", 96, (0.05, 0.4), 0.5, 0),
    ],
)
def test_dinos_presets_give_the_papers_crops(preset, size, scale, blur, solarise):
    assert Pipeline.load(preset)(PICTURE).shape == (3, size, size)
    source = v1.Compose(
        [
            v1.RandomResizedCrop(32, scale, interpolation=Image.Resampling.BICUBIC),
            v1.RandomHorizontalFlip(),
            v1.RandomApply([v1.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            v1.RandomGrayscale(0.2),
            v1.RandomApply([lambda image: image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))], blur),
            v1.RandomApply([ImageOps.solarize], solarise),
            v1.ToTensor(),
            v1.Normalize(MEAN, STD),
        ]
    )
    torch.manual_seed(0)
    random.seed(0)
    theirs = torch.stack([source(PICTURE) for _ in range(300)])
    assert alike(Pipeline.load(preset, size=32, seed=0)([PICTURE] * 300), theirs)


@pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])
def test_erasing_with_noise_has_torchvisions_distribution(library):
    source = library.Compose([library.Normalize([0.0], [0.5]), library.RandomErasing(0.8, value="random")])
    image = torch.ones(3, 12, 16)
    torch.manual_seed(0)

    def summary(out):
        return torch.stack([(out != 2).sum((1, 2, 3)), out.mean((1, 2, 3)), out.std(1).mean((1, 2))], 1)

    theirs = torch.stack([source(image) for _ in range(800)])
    assert same_distribution(summary(fused(source)([image] * 800)), summary(theirs))
    assert same_distribution(
        summary(Pipeline.convert(source.transforms[1], seed=0)([image * 2] * 800)), summary(theirs)
    )


@pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize(("alpha", "sigma"), [(50.0, 3.0), (120.0, 6.5)])
def test_elastic_shifts_are_as_large_and_as_smooth_as_torchvisions(library, alpha, sigma):
    source = library.ElasticTransform(alpha, sigma)
    places = torch.stack(torch.meshgrid(torch.arange(56.0), torch.arange(72.0), indexing="ij"))
    torch.manual_seed(0)

    def spreads(out):
        shifts = (out * 72 - places)[..., 14:-14, 14:-14]
        return torch.stack([shifts.std((0, 2, 3)), (shifts[..., 6:] - shifts[..., :-6]).std((0, 2, 3))])

    theirs = torch.stack([source(places / 72) for _ in range(40)])
    ours = fused(source, antialias=False)([places / 72] * 200)
    torch.testing.assert_close(spreads(ours), spreads(theirs), rtol=0.15, atol=0)


@pytest.mark.parametrize("quality", [10, 50, 90])
def test_jpeg_is_near_libjpegs(quality):
    source = v2.JPEG(quality)
    image = v2.functional.pil_to_tensor(PICTURE)
    want = source(image).float()
    assert (fused(source)(image) * 255 - want).abs().mean() < (want - image).abs().mean() / 3


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("channels", [1, 3])
def test_grayscale_gives_its_number_of_channels(mode, channels):
    source = v1.Compose([v1.Grayscale(channels), v1.ToTensor(), v1.Normalize([0.5], [1.0])])
    image = PICTURE.convert(mode)
    torch.testing.assert_close(fused(source).for_testing()(image), source(image), atol=0.51 / 255, rtol=0)


def test_a_perspective_has_its_fills():
    source = v2.RandomPerspective(0.9, p=1, fill={tv_tensors.Image: (51, 102, 153), tv_tensors.Mask: 7})
    batch = {"image": torch.zeros(3, 40, 40, dtype=torch.uint8), "mask": torch.ones(40, 40, dtype=torch.uint8)}
    out = fused(source)(batch | {"boxes": torch.tensor([[0.0, 0, 40, 40]])})
    assert out["mask"].unique().tolist() == [1, 7]
    torch.testing.assert_close(out["image"][:, out["mask"] == 7].median(1).values, torch.tensor([0.2, 0.4, 0.6]))
    rows, columns = np.nonzero(out["mask"].numpy() == 1)
    assert out["boxes"][0].tolist() == pytest.approx(
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=2
    )


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16, np.float32])
@pytest.mark.parametrize(
    "head",
    [
        lambda: [v1.ToTensor(), v2.ToDtype(torch.float32)],
        lambda: [v2.ToImage(), v2.ToDtype(torch.float32)],
        lambda: [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)],
    ],
)
def test_raw_values_are_scaled_where_the_source_scales_them(head, dtype):
    source = v2.Compose([*head(), v2.Normalize([0.5], [0.25])])
    image = np.array(PICTURE).astype(dtype)
    got = fused(source, units="raw")(image)
    torch.testing.assert_close(got, source(image).as_subclass(torch.Tensor), atol=1e-4, rtol=1e-5)
