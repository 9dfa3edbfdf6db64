"""Every kind of target agrees with the same shape painted in, through the ops that look at targets or mix them."""

import cv2
import kornia.augmentation as K
import numpy as np
import pytest
import torch
from matplotlib.path import Path as Outline
from PIL import Image
from torchvision.ops import box_convert

import augtta
from augtta import Pipeline

SAMPLES, OBJECTS = 4, 2
TURN = augtta.Affine(30.0, (0.7, 1.2), translate_x=0.1, p=1)
EVEN = K.Resize((128, 128))
OPS = {
    "turn": [TURN, K.RandomHorizontalFlip()],
    "lens": [augtta.LensDistortion(0.4, 0.1, p=1), K.CenterCrop(90)],
    "Perspective": [augtta.Perspective(p=1), augtta.SafeRotate(p=1)],
    "GridDistortion": [EVEN, augtta.GridDistortion(4, p=1), augtta.OpticalDistortion(p=1)],
    "Elastic": [augtta.Elastic(60, 12, p=1), K.CenterCrop(90)],
    "ThinPlateSpline": [augtta.ThinPlateSpline(0.1, 3, p=1)],
    "IoUCrop": [K.RandomHorizontalFlip(), augtta.IoUCrop(), EVEN],
    "BoxSafeCrop": [TURN, augtta.BoxSafeCrop(128, 0.3)],
    "CropAtBox": [K.RandomVerticalFlip(), augtta.CropAtBox(80, 0.5)],
    "CropAtMask": [TURN, augtta.CropAtMask(80)],
    "Mosaic": [augtta.Mosaic(256)],
    "Mosaic, affine": [K.RandomHorizontalFlip(), augtta.Mosaic(256, (0.4, 0.7)), TURN, K.CenterCrop(180)],
    "rare Mosaic, crop": [EVEN, augtta.Mosaic(200, p=0.5), augtta.IoUCrop(), EVEN],
    "MixUp": [EVEN, augtta.MixUp(8.0, p=0.7), TURN],
    "CutMix": [EVEN, augtta.CutMix(2.0, p=0.8)],
    "CopyPaste": [EVEN, augtta.CopyPaste(0.7), K.RandomHorizontalFlip()],
}
LEAVING_OUT = ("IoUCrop", "rare Mosaic, crop", "CopyPaste")
"""These drop an object whose centre is cut off, or paste part of one with another that overlaps it."""


def inside(polygon, size):
    y, x = np.mgrid[: size[0], : size[1]] + np.array([0.501, 0.502])[:, None, None]  # off the seams of traced parts
    return Outline(np.asarray(polygon)).contains_points(np.stack([x.ravel(), y.ravel()], 1)).reshape(size)


def coco(data):
    """The outlines of the two largest objects in each of some photos, at a third of their size."""
    for path in sorted(data.glob("coco/masks/*")):
        mask = np.array(Image.open(path))
        found = [
            max(cv2.findContours(np.uint8(mask == label), cv2.RETR_EXTERNAL, 1)[0], key=cv2.contourArea)
            for label in np.unique(mask)[1:]
        ]
        large = sorted((own for own in found if cv2.contourArea(own) > 6000), key=cv2.contourArea)[-OBJECTS:]
        if len(large) == OBJECTS:
            size = mask.shape[0] // 3 + 1, mask.shape[1] // 3 + 1
            yield size, [(cv2.approxPolyDP(own, 4, True)[:, 0] + 0.5) / 3 for own in large]


def synthetic():
    hook = np.array([[10, 10], [70, 12], [72, 30], [30, 32], [32, 70], [68, 72], [66, 92], [8, 90]], float)
    for index in range(SAMPLES):
        yield (110 + 7 * index, 160 - 9 * index), [hook + 3 * index, np.array([[85, 20], [125, 60], [80, 100.0]])]


@pytest.fixture(scope="module", params=["coco", "synthetic"])
def scenes(request):
    found = coco(request.getfixturevalue("data")) if request.param == "coco" else synthetic()
    return [scene for _, scene in zip(range(SAMPLES), found, strict=False)]


def batch_of(scenes, shapes):
    """An image has a channel for each object of the batch, which is 1 within that object."""
    batch = {"image": [], "instance_masks": [], "box_labels": []}
    for index, ((size, _), own) in enumerate(zip(scenes, shapes, strict=True)):
        labels = torch.arange(OBJECTS) + OBJECTS * index
        masks = torch.tensor(np.stack([inside(shape, size) for shape in own]))
        batch["image"].append(torch.zeros(SAMPLES * OBJECTS, *size).index_copy(0, labels, masks.float()))
        batch["instance_masks"].append(masks)
        batch["box_labels"].append(labels)
    return batch


def painted(out):
    """For each result, its place in the batch and among its objects, and its channel with 1 as the highest value."""
    for index, (image, labels) in enumerate(zip(out["image"], out["box_labels"], strict=True)):
        for row, label in enumerate(labels.tolist()):
            if (image[label] > 0.1).sum() > 150:
                yield index, row, (image[label] / image[label].max()).numpy()


def bounds(flags):
    y, x = np.nonzero(flags)
    return np.array([x.min(), y.min(), x.max() + 1, y.max() + 1])


def assert_same_shape(flags, channel):
    """Away from the edge, that is."""
    kernel = np.ones((3, 3), np.uint8)
    wrong = (~flags & (cv2.erode(channel, kernel) > 0.9)) | (flags & (cv2.dilate(channel, kernel) < 0.1))
    assert wrong.sum() <= 2


@pytest.mark.parametrize("shape", ["polygons", "instance_masks"])
@pytest.mark.parametrize("name", OPS)
def test_shapes_and_their_tight_boxes(scenes, name, shape):
    polygons = [own for _, own in scenes]
    batch = batch_of(scenes, polygons)
    batch["boxes"] = [np.array([[*own.min(0), *own.max(0)] for own in shapes]) for shapes in polygons]
    batch["mask"] = [masks.any(0) for masks in batch["instance_masks"]]
    if shape == "polygons":
        del batch["instance_masks"]
        batch["polygons"] = polygons
    out = Pipeline(*OPS[name], batching="list", seed=0)(batch)
    found = list(painted(out))
    assert len(found) >= SAMPLES
    for index, row, channel in found:
        own = out[shape][index][row]
        assert_same_shape(inside(own, channel.shape) if shape == "polygons" else own.numpy(), channel)
        box = out["boxes"][index][row].numpy() * (-1, -1, 1, 1)
        assert (box > bounds(channel > 0.9) * (-1, -1, 1, 1) - 1.5).all()
        assert (box < bounds(channel > 0.001) * (-1, -1, 1, 1) + 3.5).all()  # a sharp tip holds no pixel's centre
    for image, labels, mask in zip(out["image"], out["box_labels"], out["mask"], strict=True):
        shown = ((image > 0.2).sum((1, 2)) > 30).nonzero().flatten().tolist()
        assert name in LEAVING_OUT or set(shown) <= set(labels.tolist())
        if name != "MixUp":
            assert_same_shape(mask.numpy(), image.amax(0).numpy())


@pytest.mark.parametrize("name", [name for name in OPS if name != "CopyPaste"])
def test_rotated_boxes(scenes, name):
    rectangles = [[cv2.minAreaRect(np.float32(own)) for own in shapes] for _, shapes in scenes]
    boxes = [torch.tensor([[*centre, *sides, -angle] for centre, sides, angle in own]) for own in rectangles]
    batch = batch_of(scenes, [[cv2.boxPoints(rectangle) for rectangle in own] for own in rectangles])
    batch["mask"] = [masks.any(0) for masks in batch.pop("instance_masks")]
    out = Pipeline(*OPS[name], batching="list", box_format="cxcywhr", seed=0)(batch | {"boxes": boxes})
    found = list(painted(out))
    assert len(found) >= SAMPLES
    for index, row, channel in found:
        first, second, _, fourth = box_convert(out["boxes"][index], "cxcywhr", "xyxyxyxy")[row].view(4, 2).numpy()
        for side in (second - first, fourth - first):
            length = np.hypot(*side)
            solid, trace = ((np.argwhere(channel > level)[:, ::-1] + 0.5 - first) @ side / length for level in (0.9, 0))
            assert -1 < solid.min() < solid.max() < length + 1
            assert name == "CutMix" or (trace.min() < 2.5 and trace.max() > length - 2.5)


@pytest.mark.parametrize("name", [name for name in OPS if name != "MixUp"])
def test_keypoints(scenes, name):
    polygons = [own for _, own in scenes]
    batch = batch_of(scenes, polygons)
    batch["boxes"] = [np.array([[*own.min(0), *own.max(0)] for own in shapes]) for shapes in polygons]
    points = [np.stack([own[:3] * 0.6 + own.mean(0) * 0.4 for own in shapes]) for shapes in polygons]
    batch["keypoints"] = [np.concatenate([own, np.ones((OBJECTS, 3, 1))], 2) for own in points]
    for index, (size, _) in enumerate(scenes):  # each pixel says where it came from
        y, x = torch.tensor(np.mgrid[: size[0], : size[1]] + 0.5).float()
        batch["image"][index] = torch.stack([x, y, torch.full_like(x, index + 1.0), torch.ones_like(x)])
    out = Pipeline(*OPS[name], batching="list", seed=0)(batch)
    seen = 0
    for image, moved, labels in zip(out["image"], out["keypoints"], out["box_labels"], strict=True):
        places = moved[None, ..., :2].float() / torch.tensor(image.shape[:0:-1]) * 2 - 1
        read = torch.nn.functional.grid_sample(image[None], places, align_corners=False)[0].permute(1, 2, 0)
        for row, point in (moved[..., 2] > 0).nonzero().tolist():
            x, y, source, cover = read[row, point].tolist()
            if cover > 0.999 and abs(source - round(source)) < 1e-3:
                sample, number = divmod(int(labels[row]), OBJECTS)
                assert round(source) == sample + 1
                assert np.hypot(*(points[sample][number, point] - (x, y))) < 0.75
                seen += 1
    assert seen >= SAMPLES
