"""Compile every kernel launch of some pipelines for one GPU architecture, with no GPU. Run by test_cuda."""

import json
import re
import sys

import kornia.augmentation as K
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

import augtta
from augtta.executors import backends, cuda

TARGET = GPUTarget("cuda", int(sys.argv[1]), 32) if sys.argv[1].isdecimal() else GPUTarget("hip", sys.argv[1], 64)
compiled, launches = {}, []


class Compiling:
    """Stands in for a kernel, and specialises each launch as Triton's own launcher does."""

    def __init__(self, kernel):
        self.kernel, self.bind = (
            kernel,
            create_function_from_signature(kernel.signature, kernel.params, make_backend(TARGET)),
        )

    def __getitem__(self, grid):
        return self.launch

    def launch(self, *args):
        bound, specialisation, options = self.bind(*args)
        key = self.kernel.__name__, str(specialisation)
        launches.append(key)
        if key not in compiled:
            _, signature, constants, attributes = self.kernel._pack_args(
                make_backend(TARGET), {}, bound, specialisation, options
            )
            compiled[key] = triton.compile(ASTSource(self.kernel, signature, constants, attributes), target=TARGET)


for name in ("resample", "resume", "measure"):
    setattr(cuda.kernels, name, Compiling(getattr(cuda.kernels, name)))
for name in ("find_moments", "equalize_tiles", "compress"):
    setattr(cuda.surroundings, name, Compiling(getattr(cuda.surroundings, name)))
cuda.execute = lambda images, run: cuda._launch(images, run, images.device)
backends.choose = lambda device: backends.Choice("triton", "to be compiled")


def photos(count, height, width):
    return torch.zeros(count * 3 * height * width + count, dtype=torch.uint8)[count:].view(count, 3, height, width)


heavy, counts = augtta.Pipeline.load("heavy", dtype=torch.bfloat16, channels_last=True), []
for batch in [photos(2, 50, 60), photos(1, 64, 16), photos(16, 31, 17), [photos(1, 9, 9)[0], photos(1, 40, 7)[0]]]:
    launches.clear()
    heavy(batch)
    counts.append([len(launches), len(compiled)])

augtta.Pipeline.load("standard")(photos(2, 50, 60))
augtta.Pipeline(K.RandomEqualize(p=1), K.RandomGaussianBlur(5, (1, 2), p=1), dtype=torch.float16)(
    torch.zeros(2, 1, 9, 9, dtype=torch.uint16)
)
augtta.Pipeline(augtta.LensDistortion(resample="bicubic", p=1), antialias=False)(torch.zeros(2, 5, 9, 9))
augtta.Pipeline(K.Resize(5, resample="bicubic"))(
    {"image": photos(2, 9, 9), "mask": torch.zeros(2, 9, 9, dtype=torch.int64)}
)

rarer = (
    augtta.GridDistortion(),
    K.Resize(7, resample="bicubic"),
    augtta.CLAHE(),
    augtta.JPEG(),
    augtta.NormalizePerImage(),
)
augtta.Pipeline(*rarer)(photos(2, 9, 9))

creative, variants = augtta.Pipeline.load("creative", size=16, seed=0), []
for _ in range(150):
    creative(photos(4, 20, 20))
    variants.append(len(compiled))

binary = "cubin" if TARGET.backend == "cuda" else "hsaco"
report = {
    "counts": counts,
    "later_variants": variants[-1] - variants[0],
    "binaries": [[name, len(kernel.asm[binary])] for (name, _), kernel in compiled.items()],
    "narrow_loads": sorted(
        {base for kernel in compiled.values() for base in re.findall(r"buffer_load %(\w+)", kernel.asm["ttgir"])}
    ),
}
print(json.dumps(report))
