"""Every argument of every converted op is honoured, or sends the op to its own library."""

import copy
import inspect
import random

import albumentations as A
import cv2
import numpy as np
import pytest
import torch
from torch.nn.functional import adaptive_avg_pool2d, interpolate
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import augtta
from augtta import Pipeline
from augtta.pipeline.convert import albumentations, fallback_callables, torchvision
from augtta.pipeline.convert.conversion import Conversion, NoCounterpartError
from augtta.pixels import as_tensor, to_unit
from tests.pipeline.arguments import ALBUMENTATIONS, TORCHVISION, Inert, With

pytestmark = pytest.mark.filterwarnings("ignore")

GENERATOR = torch.Generator().manual_seed(0)
SMOOTH = interpolate(torch.rand(1, 3, 3, 4, generator=GENERATOR), (24, 30), mode="bilinear")[0]
IMAGE = (30 + 130 * SMOOTH + 60 * torch.rand(24, 30, generator=GENERATOR)).byte()
MASK = (torch.arange(24)[:, None] // 8 * 20 + torch.arange(30) // 6 * 10 + 10).byte()
DRAWS = 100
LEVELS = 2.5
"""How far a feature may be off, in 8-bit levels: the sources round, and OpenCV's hue has steps of two degrees."""
ON_TARGETS = {
    *("SanitizeBoundingBoxes", "MixUp", "CutMix"),  # see test_convert_targets
    *("ConvertBoundingBoxFormat", "SanitizeKeyPoints", "ClampKeyPoints"),  # see test_conventions; two are refused
    "RandomIoUCrop",
}
BOX_CROPS = {"BBoxSafeRandomCrop", "RandomSizedBBoxSafeCrop", "AtLeastOneBBoxRandomCrop"}
"""These and RandomIoUCrop hand their arguments to ops that test_target_crops compares with the sources."""

TABLES = {A: ALBUMENTATIONS, v1: TORCHVISION, v2: TORCHVISION}
OPS = [(library, name) for library, table in TABLES.items() for name in table if hasattr(library, name)]
ARGUMENTS = [(library, name, argument) for library, name in OPS for argument in TABLES[library][name][1]]


def label(value):
    return getattr(value, "__name__", value).rpartition(".")[2]


def test_the_tables_have_every_converted_op():
    assert ALBUMENTATIONS.keys() | BOX_CROPS == albumentations._CONVERTERS.keys()
    assert TORCHVISION.keys() | ON_TARGETS == torchvision._CONVERTERS.keys()


def test_the_tables_have_every_argument():
    for library, name in OPS:
        arguments = inspect.signature(getattr(library, name).__init__).parameters.keys() - {"self", "args", "kwargs"}
        assert arguments == TABLES[library][name][1].keys(), name


def features(image, mask):
    """The shape, a coarse copy, how much neighbours and channels differ, and the mask's labels, in 8-bit levels."""
    image = to_unit(as_tensor(image)) * 255
    coarse = adaptive_avg_pool2d(image.expand(3, -1, -1), 3).flatten()
    contrasts = [image.diff(dim=axis).abs().mean().nan_to_num() * 2 for axis in range(3)]
    found = [torch.tensor(image.shape) * 10, coarse, torch.stack(contrasts)]
    if mask is not None:
        mask = torch.as_tensor(mask).float()
        invented = (mask % 10 != 0).float().mean() * 255
        found += [adaptive_avg_pool2d(mask[None], 2).flatten() / 4, invented[None]]  # nearest pixels tie
    return torch.cat(found).numpy()


def sample(call):
    """(N,F) features of many results, or of a few if they are all the same."""
    rows = [features(*call()) for _ in range(12)]
    if np.ptp(rows, axis=0).any():
        rows += [features(*call()) for _ in range(DRAWS - len(rows))]
    return np.array(rows)


def alike(ours, theirs):
    """Whether each feature has the same mean and the same spread, within five standard errors."""
    for a, b in [(ours, theirs), (abs(ours - theirs.mean(0)), abs(theirs - theirs.mean(0)))]:
        error = np.sqrt(a.var(0) / len(a) + b.var(0) / len(b))
        if (abs(a.mean(0) - b.mean(0)) > 5 * error + LEVELS).any():
            return False
    return True


def in_source(op, image, mask):
    if isinstance(op, A.BasicTransform | A.BaseCompose):
        op = copy.deepcopy(op)
        op.set_random_seed(0)
        items = {"image": image.permute(1, 2, 0).contiguous().numpy(), "mask": mask.numpy()}
        return sample(lambda: tuple(map(op(**items).get, items)))
    random.seed(0)
    if mask is None:
        return sample(lambda: (op(image.clone()), None))
    return sample(lambda: op(tv_tensors.Image(image), tv_tensors.Mask(mask)))


@pytest.mark.parametrize(("library", "name", "argument"), ARGUMENTS, ids=label)
def test_an_argument_is_honoured(library, name, argument):
    usual, values = TABLES[library][name]
    value = values[argument]
    usual = ({"p": 1} if library is A else {}) | usual | (value.others if isinstance(value, With) else {})
    changed = {argument: value.value if isinstance(value, Inert | With) else value}
    kind = getattr(library, name)
    op = kind(**copy.deepcopy(usual | changed))
    image = IMAGE / 255 if library is not A and name in ("Normalize", "GaussianNoise") else IMAGE
    has_mask = library is A or (library is v2 and name in fallback_callables._MOVING)
    mask = MASK if has_mask else None

    want = in_source(op, image, mask)
    if not isinstance(value, Inert | With):
        assert not alike(in_source(kind(**usual), image, mask), want), "the value must show in the features"

    sharp = library is A or name == "RandomAffine"  # whose warps never antialias
    pipeline = Pipeline.convert(op, seed=0, **({"antialias": False} if sharp else {}))
    if mask is not None and "carries no targets" not in pipeline.explain():
        assert alike(sample(lambda: pipeline({"image": image, "mask": mask}).values()), want)
    else:
        got = sample(lambda: (pipeline(image), None))
        assert alike(got, want[:, : got.shape[1]])


@pytest.mark.parametrize("library", [v1, v2], ids=label)
@pytest.mark.parametrize(
    ("name", "arguments", "want"),
    [
        ("RandAugment", (3, 5, 11), augtta.RandAugment(3, 5, 11, "bilinear", 0.2)),
        ("TrivialAugmentWide", (11,), augtta.TrivialAugment(11, "bilinear", 0.2)),
        ("AugMix", (7, 2, 4, 0.3, False), augtta.AugMix(7, 2, 4, 0.3, False, "bilinear", 0.2)),
    ],
)
def test_a_policy_gets_all_its_arguments(library, name, arguments, want):
    op = getattr(library, name)(*arguments, interpolation=v1.InterpolationMode.BILINEAR, fill=51)
    images = IMAGE.expand(50, -1, -1, -1)
    assert torch.equal(Pipeline.convert(op, seed=0)(images), Pipeline(want, seed=0)(images))


@pytest.mark.parametrize(
    ("op", "want"),
    [
        (A.BBoxSafeRandomCrop(0.4, p=0.7), augtta.BoxSafeCrop(None, 0.4, p=0.7)),
        (
            A.RandomSizedBBoxSafeCrop(9, 11, 0.4, cv2.INTER_NEAREST_EXACT, p=0.7),
            augtta.BoxSafeCrop((9, 11), 0.4, "nearest", p=0.7),
        ),
        (A.AtLeastOneBBoxRandomCrop(9, 11, 0.4, p=0.7), augtta.CropAtBox((9, 11), 0.4, p=0.7)),
        (A.CropNonEmptyMaskIfExists(9, 11, ignore_channels=[1]), augtta.CropAtMask((9, 11), ignore_channels=[1])),
        (v2.RandomIoUCrop(0.4, 0.8, 0.7, 1.2, [0.1, 0.3], 3), augtta.IoUCrop((0.4, 0.8), (0.7, 1.2), (0.1, 0.3), 3)),
    ],
)
def test_a_crop_at_targets_gets_all_its_arguments(op, want):
    mask = torch.stack([MASK == 10, MASK == 90]).byte()
    boxes = torch.tensor([[4.0, 3, 17, 14], [12, 9, 26, 20]])
    batch = {"image": [IMAGE] * 20, "mask": [mask] * 20, "boxes": [boxes] * 20}
    options = {"seed": 0, "batching": "list", "antialias": False}
    got = Pipeline.convert(op, **options)(batch)["image"]
    torch.testing.assert_close(got, Pipeline(want, **options)(batch)["image"])


def test_a_crop_at_boxes_cannot_fall_back_and_names_the_argument():
    with pytest.raises(ValueError, match="not fused because of mask_interpolation"):
        Pipeline.convert(A.RandomSizedBBoxSafeCrop(9, 11, mask_interpolation=cv2.INTER_LINEAR))


@pytest.mark.parametrize("op", [A.Perspective, A.GridDistortion], ids=label)
def test_a_fill_for_each_channel_is_fused_where_a_single_number_is_not(op):
    assert "image by image" not in Pipeline.convert(op(fill=(200, 200, 200))).explain()
    assert "not fused because of fill" in Pipeline.convert(op(fill=200)).explain()


def test_an_argument_that_no_converter_knows_is_left_over():
    class Flip:
        def __init__(self, p=0.5, axis="x"):
            self.p = p
            self.axis = axis

    def converter(t, c):
        c.note(t, f"has p={t.p}")
        return []

    conversion = Conversion()
    with pytest.raises(NoCounterpartError, match=r"^axis$"):
        conversion.convert(Flip(axis="y"), converter)
    assert conversion.notes == []
    assert conversion.convert(Flip(p=1), converter) == []
