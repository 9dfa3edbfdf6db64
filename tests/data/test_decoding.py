import io
import struct

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps, PngImagePlugin

import augtta
from augtta.data import gpu_decoding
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
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(kind, orientation):
    pixels, exif = np.zeros((16, 32, 3), np.uint8), Image.Exif()
    pixels[:8, :16], exif[0x0112] = 255, orientation
    file = encoded(Image.fromarray(pixels), kind, exif=exif)
    turns, mirrored = [(0, 0), (0, 1), (2, 0), (2, 1), (-1, 1), (-1, 0), (1, 1), (1, 0)][orientation - 1]
    want = np.rot90(pixels, turns)[:, :: -1 if mirrored else 1]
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


def tiff(array, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, array, **options)
    return buffer.getvalue()


def twelve_bit_tiff():
    """The levels 0, 1365, 2730 and 4095, packed by hand."""
    file = tiff(np.frombuffer(bytes.fromhex("000555aaafff0000"), "<u2").reshape(1, 4))
    return file.replace(struct.pack("<HHIH", 258, 3, 1, 16), struct.pack("<HHIH", 258, 3, 1, 12))


RAMP = np.array([[0, 1, 2, 3]])


@pytest.mark.parametrize(
    "make",
    [
        twelve_bit_tiff,
        lambda: tiff((RAMP * 21845).astype(np.uint16), byteorder=">"),
        lambda: tiff((65535 - RAMP * 21845).astype(np.uint16), photometric="miniswhite"),
        lambda: tiff((255 - RAMP * 85).astype(np.uint8), photometric="miniswhite"),
        lambda: tiff((1 - RAMP / 3).astype(np.float32), photometric="miniswhite"),
        lambda: b"P5 4 1 4095 " + (RAMP * 1365).astype(">u2").tobytes(),
    ],
)
def test_deep_files_are_scaled_by_their_own_white(make):
    assert augtta.read_image(make(), channels=1).flatten().tolist() == [0, 85, 170, 255]
    opened = augtta.Pipeline()(Image.open(io.BytesIO(make())))
    torch.testing.assert_close(opened.flatten(), torch.arange(4) / 3)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.full((4, 5), -1000, np.int16), {}, "signed integers"),
        (np.full((4, 5), -100, np.int8), {}, "signed integers"),
        (np.full((4, 5), 200, np.uint32), {}, "32-bit integers"),
        (np.zeros((8, 4, 5), np.uint8), {"photometric": "minisblack"}, "stack of 8 pages"),
        (np.zeros((4, 5, 13), np.uint16), {"planarconfig": "contig"}, "13 bands of 16 bits"),
        (np.zeros((13, 4, 5), np.uint16), {"planarconfig": "separate", "bigtiff": True}, "13 bands of 16 bits"),
        (np.zeros((2, 4, 5), np.uint8), {"planarconfig": "separate", "photometric": "minisblack"}, "2 bands"),
    ],
)
def test_a_tiff_that_is_not_one_picture_is_refused_with_its_cause(array, options, message):
    with pytest.raises(ImageError, match=message):
        augtta.read_image(tiff(array, **options))


def test_a_pyramid_gives_its_full_picture():
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for side in (16, 8):
            writer.write(np.full((side, side), side, np.uint8))
    assert torch.equal(augtta.read_image(buffer, channels=1), torch.full((1, 16, 16), 16))


def test_integers_in_memory_without_a_white_are_refused():
    with pytest.raises(ValueError, match="mode I"):
        augtta.Pipeline()(Image.fromarray(np.arange(256, dtype=np.int32).reshape(16, 16)))


def large_text():
    info = PngImagePlugin.PngInfo()
    info.add_text("comment", "x" * 1_500_000, zip=True)
    return info


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {"exif": b"Exif\0\0not a TIFF header"}) for kind in ("PNG", "WEBP", "JPEG")),
        ("PNG", {"icc_profile": bytes(1_500_000)}),
        ("PNG", {"pnginfo": large_text()}),
    ],
)
def test_poor_metadata_costs_no_picture(kind, options):
    image = Image.linear_gradient("L").resize((20, 30)).convert("RGB")
    assert torch.equal(augtta.read_image(encoded(image, kind, **options)), augtta.read_image(encoded(image, kind)))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(
    "change",
    [lambda data: data[:-2], lambda data: data + b"a video", lambda data: data.replace(b"\xff\xdb", b"junk\xff\xdb")],
)
def test_a_whole_jpeg_with_an_odd_frame(change, progressive):
    whole = encoded(Image.effect_mandelbrot((50, 40), (-2, -1, 1, 1), 50), "JPEG", progressive=progressive)
    assert np.array_equal(augtta.read_image(change(whole), channels=1)[0], Image.open(io.BytesIO(whole)))


def test_file_objects(tmp_path):
    path = write_image(tmp_path / "a.png")
    just_written = io.BytesIO()
    just_written.write(path.read_bytes())
    with path.open("rb") as file:
        for source in (file, just_written):
            assert np.array_equal(as_array(augtta.read_image(source)), Image.open(path))


def test_a_gpu_decoder_without_memory_is_not_retried(tmp_path, monkeypatch):
    calls = []

    def full(files, channels, device):
        calls.append(len(files))
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 MiB")

    monkeypatch.setattr(gpu_decoding, "_decode", full)
    with pytest.raises(torch.OutOfMemoryError, match="gpu_share=0"):
        gpu_decoding.decode_on_gpu([open_image(write_image(tmp_path / "a.jpg"))] * 64, 3, torch.device("cuda"))
    assert calls == [64]


@pytest.mark.parametrize("failure", [OSError("no libcudart.so.13"), None])
def test_the_cpu_decodes_where_the_gpus_decoder_fails_its_trial(cuda, folder, monkeypatch, caplog, failure):
    def broken(files, channels, device):
        if failure:
            raise failure
        return [torch.zeros(3, *file.size, dtype=torch.uint8, device=device) for file in files]

    monkeypatch.setattr(gpu_decoding, "_decode", broken)
    gpu_decoding.gpu_decoder_fault.cache_clear()
    got, want = (list(augtta.ImageLoader(folder, batch_size=5, device=device)) for device in (cuda, "cpu"))
    gpu_decoding.gpu_decoder_fault.cache_clear()
    assert all(torch.equal(a.cpu(), b) for x, y in zip(got, want, strict=True) for a, b in zip(x[0], y[0], strict=True))
    assert len(caplog.messages) == 1
