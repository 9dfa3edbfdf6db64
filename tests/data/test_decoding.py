import io
import struct

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import augtta
from augtta.data.decoding import ImageError, open_image
from augtta.data.folders import walk
from augtta.data.gpu_decoding import suits_gpu
from tests.images import write_image


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def as_array(image):
    return image.permute(1, 2, 0).numpy().astype(float)


def viewed(path):
    """What a viewer shows: by OpenCV where it reads the file faithfully, and else by Pillow."""
    with Image.open(path) as image:
        if image.mode.startswith("I"):
            grey = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
            grey = np.where(grey == image.info.get("transparency", -1), 65535, grey)
            return np.repeat(grey[..., None] / 257, 3, 2)
        rgba = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"), float)
    return rgba[..., :3] * rgba[..., 3:] / 255 + 255 - rgba[..., 3:]


def test_every_format_comes_out_as_a_viewer_shows_it(data):
    names = list(walk(data / "formats"))
    assert len(names) == sum(path.is_file() and path.name != "LICENSE" for path in (data / "formats").rglob("*"))
    for path in (data / "formats" / name for name in names):
        got, want = augtta.read_image(path), viewed(path)
        assert (got.dtype, got.shape[1:]) == (torch.uint8, open_image(path).size), path
        assert np.abs(as_array(got) - want).max() <= 1, path
        grey = as_array(augtta.read_image(path, channels=1))[..., 0]
        assert np.abs(grey - want @ (0.299, 0.587, 0.114)).mean() < 1, path


def test_files_of_one_picture_agree(data):
    for first, *others in [
        sorted(data.glob("formats/exif-orientation/*.jpg")),
        [
            data / "formats/pillow" / f"hopper{end}"
            for end in (".png", ".Lab.tif", ".avif", ".bmp", ".webp", ".gif", "_lzw.tif")
        ],
        [data / "formats/pillow" / f"pil_sample_{end}.jpg" for end in ("rgb", "cmyk")],
    ]:
        for other in others:
            assert np.abs(as_array(augtta.read_image(first)) - as_array(augtta.read_image(other))).mean() < 15, other


def test_the_gpu_shows_the_same_pictures(data, cuda):
    paths = [data / "formats" / name for name in walk(data / "formats")]
    (images,) = augtta.ImageLoader(paths, batch_size=len(paths), device=cuda, gpu_share=1)
    for path, image in zip(paths, images, strict=True):
        assert (image.cpu().float() - augtta.read_image(path)).abs().mean() < 1.5, path


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_exif_orientation(kind, orientation):
    pixels, exif = np.zeros((16, 32, 3), np.uint8), Image.Exif()
    pixels[:8, :16], exif[0x0112] = 255, orientation
    file = encoded(Image.fromarray(pixels), kind, exif=exif)
    want = np.rot90(pixels, {3: 2, 6: -1}[orientation])
    assert np.abs(as_array(augtta.read_image(file)) - want).mean() < 5
    assert open_image(file).size == want.shape[:2]


def test_cmyk_alpha_depth_and_a_wrong_extension(tmp_path):
    cases = [
        (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", [0, 255, 255]),
        (Image.new("RGBA", (8, 8), (0, 0, 255, 51)), "PNG", [204, 204, 255]),
        (Image.fromarray(np.full((8, 8), 257 * 100, np.uint16)), "PNG", [100] * 3),
    ]
    for image, kind, colour in cases:
        (tmp_path / "photo.JPEG").write_bytes(encoded(image, kind))
        assert augtta.read_image(tmp_path / "photo.JPEG")[:, 4, 4].tolist() == colour


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("kept", [0, 2, 30, 700, -100])
def test_a_cut_file_is_named(tmp_path, suffix, kept):
    path = write_image(tmp_path / f"cut{suffix}", size=(90, 90))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ImageError, match=f"cut{suffix}"):
        augtta.read_image(path)


def test_only_whole_jpegs_go_to_the_gpu(tmp_path):
    whole = write_image(tmp_path / "a.jpg").read_bytes()
    assert [
        suits_gpu(open_image(file)) for file in (whole, whole[:-50], encoded(Image.new("CMYK", (8, 8)), "JPEG"))
    ] == [True, False, False]


def test_a_huge_image_is_refused_from_its_header():
    small = encoded(Image.new("RGB", (8, 8)), "JPEG")
    at = small.index(b"\xff\xc0") + 5
    with pytest.raises(ImageError, match="60000×60000 pixels, and the limit"):
        augtta.read_image(small[:at] + struct.pack(">HH", 60000, 60000) + small[at + 4 :])
    with pytest.raises(ImageError, match="limit"):
        augtta.read_image(b"P6 60000 60000 255 ")
