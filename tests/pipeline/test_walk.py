"""Each transform of each library is fused and held to its source, runs in its library, or is refused by `convert`."""

import copy
import random

import numpy as np
import pytest
import torch
from torch.nn.functional import adaptive_avg_pool2d, interpolate
from torchvision import tv_tensors
from torchvision.transforms import v2

from augtta.pipeline.library import Call
from augtta.pixels import as_tensor, to_unit
from tests.pipeline import walk
from tests.pipeline.walk import HEIGHT, WIDTH

pytestmark = pytest.mark.filterwarnings("ignore")

GENERATOR = torch.Generator().manual_seed(0)
SMOOTH = interpolate(torch.rand(1, 3, 4, 5, generator=GENERATOR), (HEIGHT, WIDTH), mode="bilinear")[0]
IMAGE = (20 + 170 * SMOOTH + 50 * torch.rand(HEIGHT, WIDTH, generator=GENERATOR)).byte()
MASK = (torch.arange(HEIGHT)[:, None] // 11 * 40 + torch.arange(WIDTH) // 10 * 10).byte()
BOXES = torch.tensor([[6.0, 5, 19, 17], [15, 12, 30, 25]])

DRAWS = 120
LEVELS = 2.0
"""How far a feature may be off, in 8-bit levels, since the sources round."""
PIXEL = 5.0
"""What a pixel of a side counts for. An op may be off by that too, if `explain` says so."""

ON_FLOATS = {
    *(("torchvision", name) for name in ("Normalize", "LinearTransformation")),
    *(("timm", name) for name in ("RandomErasing", "PatchRandomErasing")),
    ("Albumentations", "FromFloat"),
}
ON_GREY = {"ToRGB", "RGB"}
ON_BATCHES = {"MixUp", "CutMix", "Mixup", "FastCollateMixup"}
WITHOUT_MASKS = {"AugMix", "AutoAugment", "RandAugment", "TrivialAugmentWide", "ToDtype", "ConvertImageDtype", "Lambda"}
ON_PIL = {"PILToTensor", "ToTensor"}
CHANGE_NO_PIXEL = {
    *("NoOp", "Identity", "ToFloat", "FromFloat", "ToTensorV2", "ToDtype", "ConvertImageDtype"),
    *("ToImage", "ToPILImage", "ToPureTensor", "ToTensor", "PILToTensor", "MaybeToTensor", "MaybePILToTensor"),
    *("SanitizeBoundingBoxes", "ClampBoundingBoxes", "ConvertBoundingBoxFormat", "SetClampingMode"),
    *("SanitizeKeyPoints", "ClampKeyPoints", "ToNumpy"),
}


def sample_for(library, name):
    """An image and its targets, as the library takes them."""
    image = IMAGE[:1] if name in ON_GREY else IMAGE
    image = image / 255 if (library, name) in ON_FLOATS else image
    if library == "Albumentations":
        items = {"image": image.permute(1, 2, 0).contiguous().numpy(), "mask": MASK.numpy()}
        return items | ({"bboxes": BOXES.numpy()} if name in walk.WITH_BOXES else {})
    if name in ON_PIL or (library == "timm" and not image.is_floating_point()):
        return {"image": v2.functional.to_pil_image(image)}
    if library == "timm" or name in WITHOUT_MASKS:
        return {"image": image}
    items = {"image": tv_tensors.Image(image), "mask": tv_tensors.Mask(MASK)}
    if name in walk.WITH_BOXES:
        items["boxes"] = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(HEIGHT, WIDTH))
        items["labels"] = torch.arange(len(BOXES))
    if "KeyPoints" in name:
        items["keypoints"] = tv_tensors.KeyPoints(BOXES.view(-1, 2), canvas_size=(HEIGHT, WIDTH))
    return items


def seed_source(library, source, seed):
    if library == "Albumentations":
        source.set_random_state(np.random.default_rng(seed), random.Random(seed))
    torch.manual_seed(seed)
    seed_globals()


def seed_globals():
    """timm draws from these."""
    random.seed(0)
    np.random.seed(0)


def in_source(library, source, items):
    if library == "Albumentations":
        return source(**items)
    if len(items) > 1:
        return source(items)
    image = source(copy.deepcopy(items["image"]))  # timm erases in place
    return {"image": torch.from_numpy(image) if isinstance(image, np.ndarray) else image}  # and its arrays are (C,H,W)


def levels(image):
    return to_unit(as_tensor(image).as_subclass(torch.Tensor)) * 255


def features(results, keys):
    """(N,F): sizes, coarse copies, how much neighbours and channels differ, and the boxes, in about 8-bit levels."""
    images = [levels(result["image"]) for result in results]
    rows = []
    for shape in dict.fromkeys(image.shape for image in images):
        own = [result for result, image in zip(results, images, strict=True) if image.shape == shape]
        pixels = torch.stack([image for image in images if image.shape == shape])
        found = [torch.tensor(shape).expand(len(own), 3) * PIXEL, adaptive_avg_pool2d(pixels.expand(-1, 3, -1, -1), 3)]
        found += [pixels.diff(dim=axis).abs().mean((1, 2, 3)).nan_to_num() * 3 for axis in (1, 2, 3)]
        found.append(pixels.std((2, 3)).mean(1) * 2)
        if "mask" in keys:
            masks = torch.stack([torch.as_tensor(np.asarray(result["mask"])) for result in own]).float()
            found += [adaptive_avg_pool2d(masks, 2) / 2, (masks % 10 != 0).float().mean((1, 2)) * 255]
        for key in keys & {"boxes", "bboxes"}:
            boxes = [np.asarray(result[key]).reshape(-1, 4) for result in own]
            found.append(torch.tensor([[20 * len(own), *own.sum(0) * 3] for own in boxes]))
        rows.append(torch.cat([part.reshape(len(own), -1).float() for part in found], 1))
    return torch.cat(rows).numpy()


def gaps(ours, theirs):
    """For each feature, by how much its mean or its spread differs beyond five standard errors."""
    beyond = []
    for a, b in [(ours, theirs), (abs(ours - theirs.mean(0)), abs(theirs - theirs.mean(0)))]:
        error = np.sqrt(a.var(0) / len(a) + b.var(0) / len(b))
        beyond.append(abs(a.mean(0) - b.mean(0)) - 5 * error)
    return np.maximum(*beyond)


def check_fused(library, name, source, pipeline):
    items = sample_for(library, name)
    seed_source(library, source, 0)
    want = [in_source(library, source, items) for _ in range(12)]
    first = levels(want[0]["image"])
    fixed = all(torch.equal(levels(result["image"]), first) for result in want)
    if not fixed:
        want += [in_source(library, source, items) for _ in range(DRAWS - len(want))]
    out = pipeline({key: [value] * len(want) for key, value in items.items()})
    got = [{key: out[key][row] for key in items} for row in range(len(want))]

    theirs = features(want, items.keys())
    if name not in CHANGE_NO_PIXEL:
        assert gaps(features([items], items.keys()), theirs).max() > LEVELS, "the transform must show in the features"
    stated = PIXEL if "up to a pixel" in pipeline.explain() else 0
    np.testing.assert_array_less(gaps(features(got, items.keys()), theirs), LEVELS + stated)
    if fixed:
        assert (levels(got[0]["image"]) - first).abs().mean() <= 1


def check_fused_mixing(name, source, pipeline):
    images = torch.stack([IMAGE, 255 - IMAGE.flip(1)])
    labels = torch.arange(2)
    seed_source("", source, 0)

    def described(pairs):
        shares = np.array([[float(label[0, 0]) * 255] for _, label in pairs])
        rows = [features([{"image": mixed[0]}], set()) for mixed, _ in pairs]
        return np.hstack([np.vstack(rows), shares])

    if name == "FastCollateMixup":
        want = [source(list(zip(images.numpy(), labels.tolist(), strict=True))) for _ in range(DRAWS)]
    else:
        want = [source(images / 255, labels) for _ in range(DRAWS)]
    got = [pipeline({"image": images, "label": labels}) for _ in range(DRAWS)]
    assert gaps(described([(out["image"], out["label"]) for out in got]), described(want)).max() <= LEVELS


def check_fallback(library, name, source, pipeline, with_targets):
    items = sample_for(library, name)
    items = items if with_targets else {"image": items["image"]}
    untouched = copy.deepcopy(items)
    for _ in range(3):
        seed_globals()
        got, plan = pipeline(items, return_plan=True)
        (call,) = [part for _, part in plan.parts if isinstance(part, Call)]
        seed_source(library, source, int(call.seed[0]))
        want = in_source(library, source, untouched)
        torch.testing.assert_close(levels(got["image"]), levels(want["image"]), atol=1e-3, rtol=1e-6)
        assert "mask" not in items or np.array_equal(got["mask"], want["mask"])
    assert torch.equal(levels(items["image"]), levels(sample_for(library, name)["image"]))


@pytest.mark.parametrize(("library", "name"), walk.TRANSFORMS)
def test_a_transform(library, name):
    source = walk.build(library, name)
    pipeline, outcome = walk.place(source)
    if outcome == "fused" and name in ON_BATCHES:
        check_fused_mixing(name, source, pipeline)
    elif outcome == "fused":
        check_fused(library, name, source, pipeline)
    elif pipeline is not None:
        check_fallback(library, name, source, pipeline, with_targets="no targets" not in outcome)
    assert walk.documented().get((library, name)) == outcome, "run python -m tests.pipeline.walk, and read the change"
