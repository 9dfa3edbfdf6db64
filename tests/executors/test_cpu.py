"""What is particular to the CPU executor. test_agreement checks its results."""

import ctypes
import mmap
import sys

import kornia.augmentation as K
import pytest
import torch

import augtta
from augtta.executors import cpu
from augtta.executors.cpu.memory import allocate


def test_memory_is_reused_only_after_its_last_view_is_gone():
    first = allocate(2**20, torch.float32).fill_(1)
    address, view = first.data_ptr(), first[5:9].numpy()
    del first
    second = allocate(2**20, torch.float32).fill_(2)
    assert second.data_ptr() != address
    assert view.tolist() == [1] * 4
    del view
    assert allocate(2**20, torch.float32).data_ptr() == address


def test_threads_do_not_change_the_result():
    images, before = torch.randint(0, 256, (9, 3, 300, 260), dtype=torch.uint8), torch.get_num_threads()
    results = []
    try:
        for threads in (1, 4):
            torch.set_num_threads(threads)
            with torch.inference_mode():
                results.append(augtta.Pipeline.load("heavy", seed=0, dtype=torch.bfloat16, channels_last=True)(images))
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*results)


def test_odd_images_are_read_where_they_lie():
    image = torch.zeros(20, 30, 3, dtype=torch.uint8).permute(2, 0, 1)
    images = [image, image.mT, image.contiguous().mT, image[:1], image.float(), image.to(torch.uint16)]
    sparse = image[:, ::8, ::8]
    *kept, copied = cpu._readable(augtta.ImageBatch.of([*images, sparse])).buffers
    assert [own.data_ptr() for own in kept] == [own.data_ptr() for own in images]
    assert copied.is_contiguous()


@pytest.mark.skipif(sys.platform != "linux", reason="uses mprotect")
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_kernels_read_nothing_outside_the_image(interleaved, transposed, at_end, dtype):
    page, count = mmap.PAGESIZE, 3 * 7 * 19
    memory = mmap.mmap(-1, 3 * page)
    pixels = torch.frombuffer(
        memory, dtype=dtype, count=count, offset=2 * page - count * dtype.itemsize if at_end else page
    )
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (start, start + 2 * page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), page, 0) == 0
    image = pixels.fill_(1).view(7, 19, 3).permute(2, 0, 1) if interleaved else pixels.fill_(1).view(3, 7, 19)
    image = image.mT if transposed else image
    for op in [
        K.Resize((30, 41), resample="bicubic"),
        K.Resize(2),
        K.RandomAffine(20.0, scale=(0.1, 0.1), p=1),
        K.RandomHorizontalFlip(p=1),
        K.RandomRotation(90.0, p=1),
        K.RandomRotation(90.0, "bicubic", p=1),
        K.RandomRotation(90.0, "nearest", p=1),
        K.PadTo((40, 40), "circular"),
    ]:
        assert torch.equal(augtta.Pipeline(op, seed=0)(image), augtta.Pipeline(op, seed=0)(image.clone()))
