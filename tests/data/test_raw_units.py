"""Scientific files at full depth."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from augtta import ImageLoader, read_image
from augtta.data import workers
from augtta.data.decoding import ImageError
from tests.data.loops import assert_same, encoded, write
from tests.data.test_decoding import twelve_bit_tiff


def values(dtype, bands, size=(20, 24), seed=0):
    """(C,H,W), within 12 bits."""
    drawn = np.random.default_rng(seed).uniform(-2000 * (np.dtype(dtype).kind != "u"), 4095, (bands, *size))
    return (drawn % 256 if dtype == "u1" else drawn).astype(dtype)


def last(array):
    return np.moveaxis(array, 0, 2).squeeze()


def tiff(array, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, array, **options)
    return buffer.getvalue()


def pages(array):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for band in array:
            writer.write(band)
    return buffer.getvalue()


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


GREY = {"photometric": "minisblack"}
FILES = {
    "CT": ("i2", 1, lambda array: tiff(array[0], byteorder=">")),
    "32 bits": ("u4", 1, lambda array: tiff(array[0], compression="zlib")),
    "floats": (
        "f4",
        2,
        lambda array: tiff(last(array), planarconfig="contig", compression="zstd", predictor=3, **GREY),
    ),
    "GDAL": (
        "u2",
        13,
        lambda array: tiff(last(array), planarconfig="contig", compression="lzw", tile=(16, 16), metadata=None, **GREY),
    ),
    "planes": ("u2", 13, lambda array: tiff(array, planarconfig="separate", metadata=None, **GREY)),
    "an array as it was": ("f8", 13, lambda array: tiff(last(array))),
    "ImageJ": ("u2", 5, lambda array: tiff(array, imagej=True)),
    "OME": ("u2", 5, lambda array: tiff(array, ome=True, metadata={"axes": "CYX"})),
    "page by page": ("u1", 6, pages),
    "RGB and infrared": ("u1", 4, lambda array: encoded(last(array))),
    "grey PNG": ("u2", 1, lambda array: encoded(array[0])),
    "deep PNG": ("u2", 3, lambda array: imagecodecs.png_encode(np.ascontiguousarray(last(array)))),
    "bands first": (">f4", 30, npy),
    "bands last": ("i2", 7, lambda array: npy(np.asfortranarray(last(array)))),
}


@pytest.mark.parametrize("name", FILES)
def test_values_come_as_they_were_saved(name):
    dtype, bands, save = FILES[name]
    want = values(dtype, bands, (24, 24) if bands > 16 else (20, 24))
    image = read_image(save(want), units="raw").numpy()
    assert image.dtype == want.dtype.newbyteorder("=")
    assert np.array_equal(image, want)


def test_twelve_bits_are_not_stretched():
    assert read_image(twelve_bit_tiff(), units="raw").tolist() == [[[0, 1365, 2730, 4095]]]


@pytest.mark.parametrize("orientation", [2, 6])
def test_a_tiffs_orientation_is_applied(orientation):
    file = tiff(values("u2", 1)[0], extratags=[(274, "H", 1, orientation)])
    assert np.array_equal(read_image(file, units="raw")[0], Image.open(io.BytesIO(file)))


@pytest.mark.parametrize(
    ("content", "units", "message"),
    [
        (npy(np.array([[print]])), "raw", "real numbers"),
        (npy(np.zeros((20, 30, 40))), "raw", "channels="),
        (npy(np.zeros((2, 3, 4, 5))), "raw", r"shape \(2, 3, 4, 5\)"),
        (npy(values("u2", 2))[:-9], "raw", "cut short"),
        (tiff(values("u2", 1)[0], rowsperstrip=2)[:-90], "raw", "cut short"),
        (b"P5 1 1 4095 \0\1", "raw", "would scale"),
        (npy(values("u2", 5)), "unit", 'units="raw"'),
        (tiff(values("i2", 1)[0]), "unit", 'units="raw"'),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_files_that_are_refused(content, units, message):
    with pytest.raises(ImageError, match=message):
        read_image(content, units=units)


def test_channels_tell_the_axis_of_the_bands():
    assert read_image(npy(np.zeros((20, 30, 40))), 40, "raw").shape == (40, 20, 30)


@pytest.mark.parametrize("cache", [None, "ram", "disk"])
@pytest.mark.parametrize("dtypes", [["u2"] * 3, ["i2", "u1", "f8"]], ids=str)
@pytest.mark.parametrize("deferred", [False, True])
def test_a_folder_of_arrays_keeps_its_values(tmp_path, monkeypatch, cache, dtypes, deferred):
    if deferred:
        monkeypatch.setattr(workers, "BATCH_BYTES", 1)
    want = [values(dtype, 5, seed=seed) for seed, dtype in enumerate(dtypes)]
    for index, array in enumerate(want):
        write(tmp_path / "train" / "field" / f"{index}.npy", npy(array))
    place = {"cache_dir": tmp_path / "cache"} if cache == "disk" else {}
    loader = ImageLoader(tmp_path / "train", units="raw", cache=cache, device="cpu", **place)
    for _ in range(2):
        ((images, _),) = loader
        assert images.dtype == (torch.uint16 if dtypes[0] == "u2" else torch.float32)
        assert_same([image.float() for image in images], [torch.tensor(own).float() for own in want])


def test_max_side_keeps_the_units_and_unlike_files_are_named(tmp_path):
    ramp = np.broadcast_to(np.arange(-1000, 1000, 50, dtype=np.int16), (2, 20, 40))
    files = [write(tmp_path / "a.npy", npy(ramp)), write(tmp_path / "b.npy", npy(ramp[0]))]
    (images,) = ImageLoader(files[:1], units="raw", max_side=20)
    assert images[0][1, 5, 1:-1].tolist() == list(range(-875, 900, 100))
    with pytest.raises(ValueError, match=r"a\.npy has 2 bands, but .*b\.npy has 1"):
        list(ImageLoader(files, units="raw"))
