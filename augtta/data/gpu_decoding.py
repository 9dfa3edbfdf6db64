"""JPEGs on a CUDA device, through TorchCodec. Its library needs one CUDA version, so only this file loads it."""

import functools
import io
import logging
from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from augtta.checks import summary
from augtta.data import jpeg
from augtta.data.decoding import Opened, decode, open_image
from augtta.devices import CPU, move

WRONG_PIXELS = "its pixels differ from the CPU's"
LEVELS_APART = 1.5
"""The most by which the GPU's decoder and the CPU's may differ on average, of 255."""


def suits_gpu(file: Opened) -> bool:
    """The GPU's decoder takes a truncated file without a word, so it only gets those that end as they should."""
    return file.reader == "jpeg" and file.data.endswith(jpeg.END)


@functools.cache
def gpu_decoder_fault(device: torch.device) -> str | None:
    """Why the device cannot decode JPEGs, from a trial that is logged if it fails; None if it can."""
    ramp = Image.linear_gradient("L").resize((32, 32))
    buffer = io.BytesIO()
    Image.merge("RGB", (ramp, ramp.rotate(90), ramp.rotate(180))).save(buffer, "JPEG", subsampling=0)
    file = open_image(buffer.getvalue())
    torch.cuda.synchronize(device)  # older decoders write to memory that queued kernels may still read
    try:
        (image,) = _decode([file], 3, device)
        if (move(image, CPU).float() - decode(file)).abs().mean() <= LEVELS_APART:
            return None
        fault = WRONG_PIXELS
    except (ImportError, OSError, RuntimeError) as error:
        fault = summary(error)
    logging.getLogger("augtta").warning("The CPU decodes all files, since TorchCodec fails on %s (%s).", device, fault)
    return fault


def decode_on_gpu(files: Sequence[Opened], channels: int, device: torch.device) -> list[Tensor | None]:
    """Decode JPEGs in one call. None stands for each that the GPU's decoder refuses, whatever its batch mates."""
    try:
        images = _decode(files, channels, device)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        if "out of memory" in str(error).lower():
            raise torch.OutOfMemoryError(f"{device} has no memory left to decode JPEGs. Pass gpu_share=0.") from error
        if len(files) == 1:
            return [None]
        half = len(files) // 2
        return decode_on_gpu(files[:half], channels, device) + decode_on_gpu(files[half:], channels, device)
    return [image if image.shape[1:] == file.size else None for file, image in zip(files, images, strict=True)]


def _decode(files: Sequence[Opened], channels: int, device: torch.device) -> list[Tensor]:
    from torchcodec.decoders import decode_jpeg

    # TorchCodec would make these tensors inside warnings.catch_warnings, which is not thread-safe.
    encoded = [torch.frombuffer(bytearray(file.data), dtype=torch.uint8) for file in files]
    return list(decode_jpeg(encoded, mode="RGB" if channels == 3 else "GRAY", device=device))
