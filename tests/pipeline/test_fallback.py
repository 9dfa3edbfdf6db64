"""Ops that stay in their own library: what they are handed, how often they run, and what follows them."""

import copy
import pickle
import random
import re
import threading

import albumentations as A
import cv2
import kornia.augmentation as K
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from augtta import Pipeline
from augtta.batch import ImageBatch
from augtta.pipeline import pace
from augtta.pipeline.library import Call
from augtta.pipeline.targets import Bundle
from tests.pipeline.cases import name

pytestmark = pytest.mark.filterwarnings("ignore")

ARRAY = np.random.default_rng(0).integers(0, 256, (48, 60, 3), np.uint8)
LANCZOS = {"interpolation": cv2.INTER_LANCZOS4, "p": 1}
"""No fused op has this filter."""


def shares(array):
    return torch.from_numpy(np.array(array)).permute(2, 0, 1) / 255


class Spy:
    """Remembers what it was given and what it returned."""

    def __init__(self, function=lambda image: image):
        self.function = function
        self.given = []
        self.returned = []

    def __call__(self, image, **_):
        self.returned.append(self.function(image))
        self.given.append(image)
        return self.returned[-1]

    def __deepcopy__(self, memo):
        return self


def test_pil_images_pass_from_op_to_op_as_they_are():
    first, second = Spy(lambda image: image.convert("HSV")), Spy(lambda image: image.convert("RGB"))
    source = v1.Compose([first, second, v1.ToTensor()])
    image = Image.fromarray(ARRAY)
    image.info["mark"] = 1  # which no round trip through a tensor would keep
    got = Pipeline.convert(source)([image])
    assert first.given[-1].info == {"mark": 1}
    assert second.given[-1] is first.returned[-1]
    assert torch.equal(got[0], source(image))


@pytest.mark.parametrize("array", [ARRAY, ARRAY.astype(np.uint16) * 200], ids=lambda array: str(array.dtype))
def test_arrays_pass_from_op_to_op_as_they_are(array):
    first, second = Spy(lambda image: image // 2), Spy()
    got = Pipeline.convert(A.Compose([A.Lambda(image=first), A.Lambda(image=second)]))(array)
    assert second.given[-1] is first.returned[-1]
    assert second.given[-1].dtype == array.dtype
    assert np.allclose(got.permute(1, 2, 0) * np.iinfo(array.dtype).max, array // 2, atol=0.01)


def test_numpy_functions_in_a_torchvision_compose_get_arrays():
    image = Image.fromarray(ARRAY)
    for ops in ([np.array, lambda array: array[2:, :, :]], [lambda array: np.array(array)[2:], lambda a: a[:, 3:]]):
        source = v1.Compose([*ops, v1.ToTensor(), lambda tensor: tensor[:, :9]])
        assert torch.equal(Pipeline.convert(source)(image), source(image))
    source = v1.Compose([lambda array: array[::-1].copy(), v1.ToTensor()])
    assert torch.equal(Pipeline.convert(source)(ARRAY), source(ARRAY))


def test_a_fused_run_writes_what_the_op_takes():
    source = A.Compose(
        [A.HorizontalFlip(p=1), A.RandomBrightnessContrast((0.5, 0.5), 0, p=1), A.Lambda(image=(spy := Spy()))]
    )
    _, plan = Pipeline.convert(source)([ARRAY] * 2, return_plan=True)
    run = plan.parts[0][1].run
    assert (run.dtype, run.channels_last) == (torch.uint8, True)
    assert np.abs(spy.given[-1] - np.minimum(ARRAY[:, ::-1] + 127.5, 255)).max() <= 0.5


@pytest.mark.parametrize("op", [A.RandomSnow(p=0.5), K.RandomPlanckianJitter(p=0.5)], ids=name)
def test_samples_that_did_not_draw_the_op_are_not_copied(op):
    images = torch.from_numpy(np.stack([ARRAY] * 12)).permute(0, 3, 1, 2)
    pipeline = (
        Pipeline(op, seed=0, backend="kornia") if isinstance(op, torch.nn.Module) else Pipeline.convert(op, seed=0)
    )
    out, plan = pipeline(images, return_plan=True)
    (call,) = [part for _, part in plan.parts if isinstance(part, Call)]
    bundle = Bundle(ImageBatch.of(images))
    call.apply(bundle, "auto")
    same = [bundle.images.stored(row).data_ptr() == images[row].data_ptr() for row in range(12)]
    assert same == (~call.on).tolist()
    assert 0 < sum(same) < 12
    assert torch.equal(out[same], images[same] / 255)


@pytest.mark.parametrize("p", [0, 1])
def test_the_result_is_floats_whether_or_not_the_last_op_was_drawn(p):
    got = Pipeline.convert(A.Compose([A.VerticalFlip(p=1), A.Lambda(image=Spy(), p=p)]), dtype=torch.float16)(ARRAY)
    assert torch.equal(got, shares(ARRAY[::-1]).half())


def drawn_on(image):
    ImageDraw.Draw(image).rectangle((0, 0, 9, 9), "black")
    return image


def zeroed(image, **_):
    image[...] = 0
    return image


@pytest.mark.parametrize(
    ("source", "given"),
    [
        (v1.Compose([drawn_on, v1.ToTensor()]), Image.fromarray(ARRAY)),
        (v1.Compose([v1.RandomApply([drawn_on], 0.5), drawn_on, v1.ToTensor()]), Image.fromarray(ARRAY)),
        (v2.Compose([zeroed]), torch.ones(3, 8, 8)),
        (A.Lambda(image=zeroed, mask=zeroed), ARRAY.copy()),
        (A.Compose([A.SomeOf([A.NoOp()], 2, replace=True), A.Lambda(image=zeroed)]), ARRAY.copy()),
    ],
)
def test_an_op_that_works_in_place_leaves_the_callers_images_alone(source, given):
    before, mask = np.array(given), ARRAY[..., 0].copy()
    pipeline = Pipeline.convert(source, seed=0)
    out = pipeline({"image": [given] * 6} | ({"mask": [mask] * 6} if isinstance(given, np.ndarray) else {}))
    assert not out["image"][..., :8, :8].any()
    assert np.array_equal(given, before)
    assert np.array_equal(mask, ARRAY[..., 0])


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("op", [A.RandomRain(p=0.8), A.Spatter(), v2.RandomAffine(30, center=[3, 3])], ids=name)
def test_threads_change_no_result(op, monkeypatch):
    def all_at_once(work, rows):
        threads = [threading.Thread(target=work, args=(row,)) for row in rows]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        shared.append(rows)

    shared = []
    monkeypatch.setattr(pace, "share", all_at_once)
    pipeline = Pipeline.convert(op, seed=0)
    threaded = pipeline.draw([ARRAY] * 16, [1])
    torch.set_num_threads(1)
    assert torch.equal(threaded, pickle.loads(pickle.dumps(pipeline)).draw([ARRAY] * 16, [1]))
    assert len(shared) == 1
    assert len(threaded.unique(dim=0)) > 4


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("threads_cost", [1, 3])
def test_threads_stay_only_where_they_pay(threads_cost, monkeypatch):
    clock, shared = [0], []

    def tick(seconds):
        clock[0] += seconds

    monkeypatch.setattr(pace.time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(pace, "share", lambda work, rows: (shared.append(rows), tick(threads_cost)))
    own = pace.Pace()
    for _ in range(10):
        own.run(lambda row: tick(1), [0, 1], 1)
    assert len(shared) == (7 if threads_cost < 2 else 3)


@pytest.mark.usefixtures("two_threads")
def test_a_users_function_gets_the_images_in_order_under_the_global_seed():
    source = v1.Compose([lambda image: ImageOps.solarize(image, random.randrange(256)), v1.ToTensor()])
    pipeline, images = Pipeline.convert(source), [Image.fromarray(ARRAY)] * 16
    random.seed(0)
    got = pipeline(images)
    random.seed(0)
    assert torch.equal(got, torch.stack([source(image) for image in images]))


def test_a_samples_draw_does_not_depend_on_its_batch():
    pipeline = Pipeline.convert(A.RandomRain(p=1), seed=0)
    results = []
    for indices in ([3, 7], [7]):
        pipeline.set_samples(indices)
        results.append(pipeline([ARRAY] * len(indices)))
    assert torch.equal(results[0][1], results[1][0])
    assert not torch.equal(*results[0])


def test_the_frames_of_a_clip_share_a_draw():
    frames = tv_tensors.Video(torch.from_numpy(ARRAY).permute(2, 0, 1).expand(4, -1, -1, -1))
    out = Pipeline.convert(A.RandomRain(p=1), seed=0)(frames)
    assert len(out.unique(dim=0)) == 1
    assert not torch.equal(out[0], shares(ARRAY))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bool, torch.float32])
@pytest.mark.parametrize(
    ("op", "method"),
    [
        (A.Rotate(**LANCZOS), "get_params_dependent_on_data"),
        (A.RandomGridShuffle(p=1), "get_params_dependent_on_data"),
        (v2.RandomAffine(30, center=[3, 3]), "make_params"),
        (K.RandomJigsaw((2, 2), p=1), "forward"),
    ],
    ids=name,
)
def test_an_op_runs_once_for_an_image_and_its_masks(op, method, dtype, monkeypatch):
    pipeline = Pipeline(op, seed=0) if method == "forward" else Pipeline.convert(op, seed=0)
    calls, original = [], getattr(type(op), method)
    monkeypatch.setattr(type(op), method, lambda *args, **kwargs: calls.append(1) or original(*args, **kwargs))
    mask = torch.zeros(48, 60, dtype=dtype)
    mask[10:30, 5:40] = 1
    batch = {"image": mask.expand(3, -1, -1).byte() * 255, "mask": mask, "instance_masks": torch.stack([mask] * 5)}
    out, plan = pipeline(batch, return_plan=True)
    assert len(calls) == 1
    assert out["mask"].dtype == dtype
    assert not torch.equal(out["mask"], mask)
    assert (out["mask"].bool() != (out["image"][0] > 0.5)).sum() <= 4
    assert torch.equal(out["instance_masks"], out["mask"].expand(5, -1, -1))
    assert torch.equal(plan({"mask": mask})["mask"], out["mask"])


@pytest.mark.parametrize("label", [300, -5, 2**40])
def test_wide_labels_survive(label):
    mask = torch.from_numpy(ARRAY[..., 0] > 128) * label
    out = Pipeline.convert(A.Rotate((90, 90), fill_mask=255, **LANCZOS))(image=ARRAY, mask=mask)["mask"]
    assert torch.equal(out[:, 6:54], mask[:, 6:54].rot90())
    assert out[:, :6].unique().tolist() == [255]


WARPS = [
    A.Rotate(**LANCZOS),
    A.Rotate(crop_border=True, **LANCZOS),
    A.Affine(0.8, shear=(-15, 15), rotate=(-40, 40), fit_output=True, **LANCZOS),
    A.RandomResizedCrop((70, 90), (0.8, 1), **LANCZOS),
    A.Perspective(0.1, **LANCZOS),
    A.CropAndPad((-3, 6), **LANCZOS),
    A.OpticalDistortion(0.3, **LANCZOS),
    A.ElasticTransform(150, 12, **LANCZOS),
    A.GridElasticDeform((2, 2), 3),
    v2.RandomAffine(20, center=[25, 20], interpolation=v2.InterpolationMode.BILINEAR, fill=0),
    v1.RandomRotation(40, v1.InterpolationMode.BILINEAR, expand=True),
]


@pytest.mark.parametrize("op", WARPS, ids=name)
def test_boxes_and_keypoints_follow_the_pixels(op):
    y, x = np.mgrid[:48, :60] + 0.5
    image = np.zeros((48, 60, 3), np.float32)
    image[..., 0] = np.exp(-((x - 24.3) ** 2 + (y - 27.6) ** 2) / 4)
    image[14:33, 20:41, 1] = 1
    batch = {"image": [image] * 6, "keypoints": [[[24.3, 27.6]]] * 6, "boxes": [[[20, 14, 41, 33]]] * 6}
    pipeline = Pipeline.convert(op, seed=0, batching="list")
    assert "image by image" in pipeline.explain()
    out, plan = pipeline(batch, return_plan=True)
    for picture, points, boxes in zip(out["image"], out["keypoints"], out["boxes"], strict=True):
        y, x = np.mgrid[: picture.shape[1], : picture.shape[2]] + 0.5
        spot, inside = picture[0].numpy(), picture[1].numpy() > 0.5
        assert np.allclose(points, [[np.average(x, weights=spot), np.average(y, weights=spot)]], atol=0.2)
        edges = [x[inside].min() - 0.5, y[inside].min() - 0.5, x[inside].max() + 0.5, y[inside].max() + 0.5]
        assert np.allclose(boxes, [edges], atol=1.3)  # a corner covers less than half of its last pixel
    back = plan.invert({"keypoints": out["keypoints"]})["keypoints"]
    assert np.allclose(np.stack(back), batch["keypoints"], atol=0.02)


def test_mirror_images_show_in_a_second_image_but_get_no_keypoint():
    op = A.Affine(translate_px={"x": (20, 20), "y": (0, 0)}, border_mode=cv2.BORDER_REFLECT_101, **LANCZOS)
    out = Pipeline.convert(op)(image=ARRAY, image2=ARRAY, keypoints=[[5.5, 7.0]])
    torch.testing.assert_close(out["image2"], out["image"], atol=2e-3, rtol=0)
    assert np.asarray(out["keypoints"]).tolist() == [[25.5, 7.0]]


class Shifted(A.DualTransform):
    def apply(self, image, **_):
        return np.roll(image, 7, 1)


class Doubled(v2.Transform):
    def transform(self, item, params):
        return tv_tensors.wrap(item.repeat_interleave(2, -1), like=item)


def test_a_users_own_transform_carries_masks_as_it_does_in_its_library():
    mask = torch.from_numpy(ARRAY[..., 0]).long()
    for op, want in ((Shifted(p=1), mask.roll(7, 1)), (Doubled(), mask.repeat_interleave(2, 1))):
        pipeline = Pipeline.convert(op)
        assert torch.equal(torch.as_tensor(pipeline(image=ARRAY, mask=mask)["mask"]), want)
        with pytest.raises(ValueError, match="not boxes"):
            pipeline(image=ARRAY, boxes=[[1, 1, 5, 5]])
        with pytest.raises(ValueError, match="cannot tell where it moves the pixels of a second image"):
            pipeline(image=ARRAY, image2=ARRAY)


def test_targets_do_not_stay_behind_when_a_function_for_images_crops():
    with pytest.raises(ValueError, match=r"^Lambda: it changes the size of the images, but not of their targets"):
        Pipeline.convert(A.Lambda(image=Spy(lambda image: image[2:])))(image=ARRAY, mask=ARRAY[..., 0])


def test_a_draw_that_looked_at_the_mask_is_not_replayed():
    _, plan = Pipeline.convert(A.MaskDropout(p=1))(image=ARRAY, mask=ARRAY[..., 0] // 200, return_plan=True)
    with pytest.raises(ValueError, match=r"^MaskDropout: its draw depends on the mask"):
        plan(ARRAY)


@pytest.mark.parametrize(("dtype", "low"), [(np.int16, -1000), (np.uint16, 0), (np.float32, -1000)])
def test_raw_values_reach_an_op_unscaled_and_in_their_dtype(dtype, low):
    image = (ARRAY.astype(np.int32) * 12 + low).astype(dtype)
    spy = Spy(lambda image: image // 2)
    source = A.Compose([A.HorizontalFlip(p=1), A.Lambda(image=spy), A.VerticalFlip(p=1)])
    got = Pipeline.convert(source, units="raw")(image)
    assert spy.given[-1].dtype == dtype
    assert np.array_equal(got.permute(1, 2, 0), copy.deepcopy(source)(image=image)["image"])


def test_raw_values_reach_a_module_unscaled():
    images = torch.tensor([-1000, 40, 3000], dtype=torch.int16).expand(2, 1, 3, 3)
    assert torch.equal(Pipeline(torch.nn.Hardtanh(-100, 200), units="raw")(images), images.clamp(-100, 200).float())


def test_explain_shows_where_the_time_goes(monkeypatch):
    clock = [0.0]

    def slow(image):
        clock[0] += 0.01
        return image

    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    source = v1.Compose([v1.Resize(20), v1.RandomHorizontalFlip(), slow, v1.ToTensor(), v1.Normalize([0.5], [0.5])])
    pipeline = Pipeline.convert(source, seed=0)
    images = [Image.fromarray(ARRAY)] * 4
    text = pipeline.explain(images)
    assert text.startswith(pipeline.explain())
    assert re.search(r"A batch takes 40.00 ms.*\n +40.00 ms 100%  slow in tests\n", text)
    assert re.search(r"0.00 ms +0%  fused: Resize, RandomHorizontalFlip$", text, re.M)
    assert torch.equal(pipeline(images), Pipeline.convert(source, seed=0)(images))
    assert pipeline.explain(1) == pipeline.explain(channels=1)


def test_neighbouring_ops_on_the_gpu(cuda):
    source = A.Compose([A.HorizontalFlip(), A.RandomSnow(), A.Rotate(**LANCZOS | {"p": 0.5}), A.Normalize()])
    images = torch.from_numpy(np.stack([ARRAY] * 8)).permute(0, 3, 1, 2)
    results = [
        Pipeline.convert(source, seed=0)(image=images.to(device), mask=images[:, 0].long().to(device))
        for device in (cuda, "cpu")
    ]
    assert results[0]["image"].is_cuda
    torch.testing.assert_close(*results, check_device=False)
