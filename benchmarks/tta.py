"""Test-time augmentation beside ttach, a torchvision loop, and the bare model on ready views."""

import argparse
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import ttach
from torch import Tensor, nn
from torchvision.models.segmentation import lraspp_mobilenet_v3_large
from torchvision.transforms import v2

import augtta
from augtta.doctor.racing import each
from benchmarks import harness
from benchmarks.harness import Table
from benchmarks.peers import MEAN, STD

FINISH = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)])


def last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


class ChannelsLast(nn.Module):
    """The layout in which the models are fastest, which ttach's views lose."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Any:
        return self.model(last(x))


def ten_crops(model: nn.Module, images: list[Tensor], count: int, chunk: int) -> dict[str, Callable[[], Any]]:
    """``count`` images a call. ttach needs images of one size, so it gets the centre square of each."""
    calls = [images[start : start + count] for start in range(0, len(images), count)]
    theirs = ttach.ClassificationTTAWrapper(ChannelsLast(model), ttach.aliases.ten_crop_transform(224, 224))
    square, ten = v2.Compose([v2.Resize(256), v2.CenterCrop(256)]), v2.Compose([v2.Resize(256), v2.TenCrop(224)])

    def cut(own: list[Tensor]) -> Tensor:
        return last(FINISH(torch.stack([crop for image in own for crop in ten(image)])))

    def classify(crops: Tensor) -> Tensor:
        return torch.cat([model(part) for part in crops.split(chunk)]).softmax(1).view(-1, 10, 1000).mean(1)

    def with_ttach(own: list[Tensor]) -> list[Tensor]:
        return [theirs(part) for part in FINISH(torch.stack([square(image) for image in own])).split(chunk)]

    return {
        "ttach": each(with_ttach, calls),
        "TenCrop": each(lambda own: classify(cut(own)), calls),
        "bare": each(classify, [cut(own) for own in calls]),
        "exact": each(augtta.TTA(model, "10crop"), calls),
        "early": each(augtta.TTA(model, "10crop", adaptive=True), calls),
    }


def row(name: str, count: int, times: dict[str, float], ours: str) -> list[Any]:
    rates = [count / times[own] if own in times else "" for own in (ours, "ttach", "TenCrop", "bare")]
    return [name, *rates, f"**{min(times.get(own, float('inf')) for own in ('ttach', 'TenCrop')) / times[ours]:.2f}×**"]


def rows(options: argparse.Namespace) -> Iterator[list[Any]]:
    device, gpu, folder = options.device, options.device != "cpu", options.val or options.photos
    race = functools.partial(harness.race, seconds=options.seconds, device=device)
    model = augtta.load_model("resnet18.tv_in1k").to(device, memory_format=torch.channels_last)
    many, chunk = (256, 256) if gpu else (64, 16)
    images = [image.to(device) for image in harness.photos(folder, many)]
    for count, own in ((1, images[::2]), (many, images)):
        field = ten_crops(model, own, count, chunk)
        if count > 1 and folder:
            loader = augtta.ImageLoader(harness.paths(folder, many), batch_size=chunk, device=device)
            for name, adaptive in (("exact, files", False), ("early, files", True)):
                tta = augtta.TTA(model, "10crop", adaptive=adaptive)
                field[name] = lambda tta=tta, loader=loader: list(tta.stream(loader))
        times = race(field)
        for ours in (name for name in times if name.startswith(("exact", "early"))):
            words = (
                "10crop"
                + ", early exit" * ("early" in ours)
                + (", from files" if "files" in ours else f", {count} a call")
            )
            yield row(words, len(own), times, ours)

    segmenter = lraspp_mobilenet_v3_large(weights_backbone=None).eval()
    small = nn.Sequential(
        nn.Conv2d(3, 32, 3, 2), nn.ReLU(), nn.Conv2d(32, 64, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    for name, net, views, shape in [
        ("segmentation, d4, 1 of 256×256", segmenter, "d4", (1, 3, 256, 256)),
        ("segmentation, d4, 4 of 512×512", segmenter, "d4", (4, 3, 512, 512)),
        ("a small classifier, d4, 1 of 32×32", small, "d4", (1, 3, 32, 32)),
        ("a small classifier, d4, 4,096 of 32×32", small, "d4", (4096, 3, 32, 32)),
        ("a small classifier, 10crop, 1 of 32×32", small, "10crop", (1, 3, 32, 32)),
        ("a small classifier, 10crop, 4,096 of 32×32", small, "10crop", (4096, 3, 32, 32)),
    ]:
        x, maps = torch.randn(shape, device=device), net is segmenter
        net.to(device, memory_format=torch.channels_last).eval()
        wrapper = (
            functools.partial(ttach.SegmentationTTAWrapper, output_mask_key="out")
            if maps
            else ttach.ClassificationTTAWrapper
        )
        sizes: dict[str, Any] = {} if views == "d4" else {"size": 28, "resize": 32}
        theirs = ttach.aliases.d4_transform() if views == "d4" else ttach.aliases.ten_crop_transform(28, 28)
        tta = augtta.TTA(net, views, task="segmentation" if maps else "classification", normalized=True, **sizes)
        parts = x.split(len(x) if gpu else 1 if maps else 256)  # on a CPU, what fits the cache is fastest
        ready = [part[..., :28, :28] for part in parts] if sizes else parts
        field = {
            "ours": functools.partial(tta, x),
            "ttach": each(wrapper(ChannelsLast(net), theirs), parts),
            "bare": each(net, [last(part) for part in ready] * len(theirs)),
        }
        yield row(name, len(x), race(field), "ours")


def tables(options: argparse.Namespace) -> Iterator[Table]:
    with torch.no_grad(), torch.autocast(torch.device(options.device).type):
        yield Table(["", "augtta", "ttach", "`TenCrop` loop", "the bare model", "fastest peer / augtta"], rows(options))
