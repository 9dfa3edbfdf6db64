"""The models and data that the files in this folder were written for.

Each subfolder holds files that one release wrote. They are never written again, since later releases must open them.
``outputs.json`` has what that release computed from them.
"""

import kornia.augmentation as K
import torch
from torch import nn
from torchvision.transforms.v2.functional import to_pil_image

import augtta

OPTIONS = ["--model", "tests.released.setups:Brightest", "--size", "28", "--resize", "32"]
OPTIONS += ["--mean", "0,0,0", "--std", "1,1,1", "--device", "cpu"]


class Brightest(nn.Module):
    def forward(self, x):
        return 40 * x[..., :14, :14].mean((2, 3))


def net():
    return nn.Sequential(nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def images():
    """Twelve smooth images from a formula, which no change to a random generator can alter."""
    phases = torch.arange(12 * 3 * 4 * 4, dtype=torch.float64).view(12, 3, 4, 4)
    levels = 0.4 + 0.1 * phases.square().sin()
    levels[:, 0] += torch.linspace(-0.1, 0.25, 12)[:, None, None]
    return nn.functional.interpolate(levels, (32, 40), mode="bilinear").float()


def write_folder(root):
    for index, image in enumerate(images()[::2]):
        folder = root / ["=red", "green", "hue 3"][index % 3]
        folder.mkdir(parents=True, exist_ok=True)
        to_pil_image(image).save(folder / f"{index}.png")


def pipeline(seed):
    return augtta.Pipeline(K.RandomHorizontalFlip(), seed=seed)


def loader(seed):
    return augtta.ImageLoader((images(), torch.arange(12)), pipeline(seed + 1), 4, True, seed, "cpu")


def wrapped(seed):
    data = torch.utils.data.TensorDataset(images(), torch.arange(12))
    return augtta.wrap(torch.utils.data.DataLoader(data, 4), pipeline(seed), "cpu")
