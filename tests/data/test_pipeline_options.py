"""The loaders hand a pipeline what its options ask for."""

import json

import albumentations as A
import kornia.augmentation as K
import numpy as np
import pytest
import torch

import augtta
from augtta import ImageLoader, Pipeline
from tests.data.loops import assert_same, encoded, write
from tests.data.test_raw_units import npy, values
from tests.data.test_targets import coco, picture


@pytest.fixture
def annotated(tmp_path):
    write(tmp_path / "images" / "a.png", encoded(picture()))
    boxes = write(tmp_path / "c.json", json.dumps(coco()))
    return lambda pipeline, **options: next(iter(ImageLoader(tmp_path / "images", pipeline, boxes=boxes, **options)))


def mirror(**options):
    return Pipeline(K.RandomHorizontalFlip(p=1), **options)


@pytest.mark.parametrize(
    ("box_format", "want"),
    [
        ("xyxy", [20, 2, 28, 8]),
        ("xywh", [20, 2, 8, 6]),
        ("cxcywh", [24, 5, 8, 6]),
        ("yolo", [0.75, 0.25, 0.25, 0.3]),
        ("albumentations", [0.625, 0.1, 0.875, 0.4]),
    ],
)
def test_boxes_come_in_the_pipelines_format(annotated, box_format, want):
    assert annotated(mirror(box_format=box_format))["boxes"][0][0].tolist() == pytest.approx(want, abs=1e-5)


def test_a_converted_pipeline_gets_its_format(annotated):
    source = A.Compose([A.HorizontalFlip(p=1)], bbox_params=A.BboxParams("coco", label_fields=["labels"]))
    batch = annotated(Pipeline.convert(source))
    assert batch["boxes"][0][0].tolist() == pytest.approx([20, 2, 8, 6])
    assert batch["box_labels"][0].tolist() == [3]


def test_polygons_follow_the_pixels(annotated):
    ((polygon,),) = annotated(mirror(), segmentation="polygons")["polygons"][0]
    assert sorted(polygon.tolist()) == [[20, 2], [20, 8], [28, 2], [28, 8]]


@pytest.mark.parametrize("batching", ["list", "pad"])
def test_batches_of_several_sizes_pass_through(folder, batching):
    paths = sorted(folder.glob("cat/*"))[:3]
    want = mirror(batching=batching)([augtta.read_image(path) for path in paths])
    (images,) = ImageLoader(paths, mirror(batching=batching), device="cpu")
    assert_same(images, want)


@pytest.mark.parametrize("dtype", ["u2", "i2", "f4"])
def test_a_raw_pipeline_gets_the_files_values(tmp_path, dtype):
    arrays = [values(dtype, 5, seed=seed) for seed in range(3)]
    files = [write(tmp_path / "images" / f"{index}.npy", npy(array)) for index, array in enumerate(arrays)]
    want = torch.tensor(np.stack(arrays)).float().flip(-1)
    loader = ImageLoader(files, mirror(units="raw"), cache="disk", cache_dir=tmp_path / "cache")
    for batches in (loader, loader, augtta.wrap([list(map(npy, arrays))], mirror(units="raw"))):
        assert_same(next(iter(batches)).cpu(), want)
    with pytest.raises(ValueError, match="units="):
        loader.pipeline = mirror()
