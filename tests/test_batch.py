import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from augtta import ImageBatch
from augtta.batch import ADDRESS


def noise(*shape):
    return torch.randint(0, 256, shape, dtype=torch.uint8)


def test_views_packing_and_pickling_keep_the_pixels():
    images = [noise(3, 5, 7), noise(9, 4, 3).permute(2, 0, 1), noise(4, 12, 12)[1:, ::2, 3:]]
    batch = ImageBatch.of(images)
    assert batch[2].data_ptr() == images[2].data_ptr()
    for copy in (batch, batch.pack(), pickle.loads(pickle.dumps(batch.pack()))):
        assert all(torch.equal(*pair) for pair in zip(copy, images, strict=True))
    assert torch.equal(batch.pack().take(np.array([2, 2, 0])).float()[1], images[2] / 255)


@pytest.mark.parametrize("same_size", [False, True])
def test_packing_keeps_the_order_of_each_image_in_memory(same_size):
    width = 5 if same_size else 6
    images = [noise(3, 4, 5), noise(4, 5, 3).permute(2, 0, 1), noise(width, 4, 3).permute(2, 1, 0), noise(3, 5, 4).mT]
    packed = ImageBatch.of(images).pack()
    assert packed.packed
    assert [image.stride() for image in packed] == [image.stride() for image in images]
    assert all(torch.equal(*pair) for pair in zip(packed, images, strict=True))


def test_one_float_image_converts_no_other():
    images = [noise(3, 4, 5), torch.rand(3, 2, 2)]
    batch = ImageBatch.of(images)
    assert batch.dtype == torch.float32
    assert batch.table()[:, ADDRESS].tolist() == [image.data_ptr() for image in images]
    for copy in (batch, batch.pack(), batch.float(), batch.take(np.array([0])), ImageBatch.join([batch, batch])):
        assert torch.equal(copy[0], images[0] / 255)


def test_kinds_of_image_mix():
    grey, rgb = Image.new("L", (4, 2), 51), np.full((2, 5, 3), 102, np.uint8)[:, ::-1]
    deep, clear = Image.fromarray(np.full((2, 2), 13107, np.uint16)), Image.new("RGBA", (2, 2), (0, 0, 0, 0))
    batch = ImageBatch.of([grey, rgb, deep, clear])
    assert batch.channels == 3
    assert [image.unique().item() for image in batch] == pytest.approx([0.2, 0.4, 0.2, 1])


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "empty"),
        (noise(0, 3, 4, 4), "empty"),
        (noise(2, 3, 0, 4), "no pixels"),
        (noise(2, 32, 32, 3), r"looks like \(H,W,C\)"),
        (np.zeros((3, 32, 32), np.uint8), r"looks like \(C,H,W\)"),
        (torch.empty(1, 1, 2**20 + 1), "above the limit"),
        ([noise(3, 4, 4)] * 20 + [noise(3, 0, 4)], "no pixels"),
        (noise(8, 8), r"\(C,H,W\)"),
        (noise(2, 2, 3, 8, 8), r"\(C,H,W\)"),
        ([noise(3, 8, 8), noise(4, 8, 8)], "channel count"),
        (noise(1, 3, 4, 4).long(), "uint8, uint16 or floats"),
        (["photo.jpg"], "got str"),
        (torch.empty(1, 3, 30000, 30000, dtype=torch.uint8, device="meta"), "spans more than"),
    ],
)
def test_bad_images(images, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ImageBatch.of(images)
