"""The regularisers beside what people write in their place."""

import argparse
import copy
from collections.abc import Iterator
from typing import Any

import timm
import torch
from torch import nn

import augtta
from augtta.doctor.racing import race
from benchmarks.harness import Table


def rows(options: argparse.Namespace) -> Iterator[list[Any]]:
    def row(name: str, peer: str, ours: Any, theirs: Any) -> list[Any]:
        times = race({"ours": ours, "theirs": theirs}, options.seconds, options.device)
        return [name, 1e3 * times["ours"], peer, 1e3 * times["theirs"], f"{times['theirs'] / times['ours']:.2f}×"]

    for name, dtype in [("resnet50", torch.float32), ("resnet50", torch.bfloat16), ("test_resnet", torch.float32)]:
        model = timm.create_model(name).to(options.device, dtype)
        ema, theirs = augtta.EMA(model, warmup=False), timm.utils.ModelEmaV3(model, dtype=torch.float32)
        title = f"EMA update, `{name}` in {str(dtype).removeprefix('torch.')}"
        yield row(title, "timm's `ModelEmaV3`", ema.update, lambda model=model, theirs=theirs: theirs.update(model))

    hidden = [layer for width in (784, 1024, 1024) for layer in (nn.Linear(width, 1024), nn.ReLU(), nn.Dropout())]
    mlp = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(1024, 10))
    vit = timm.create_model("vit_tiny_patch16_224", proj_drop_rate=0.1, attn_drop_rate=0.1)
    for name, net, shape, samples in [
        ("an MLP, 1 image", mlp, (1, 1, 28, 28), 100),
        ("an MLP, 256 images", mlp, (256, 1, 28, 28), 20),
        ("ViT-Ti, 4 images", vit, (4, 3, 224, 224), 8),
    ]:
        x, noisy = torch.randn(shape, device=options.device), copy.deepcopy(net.to(options.device)).train()
        tta = augtta.TTA(net.eval(), "center", normalized=True, noise_samples=samples)
        copies = x.repeat(samples, 1, 1, 1).split(1024 if net is mlp else 16)
        yield row(
            f"{samples} dropout samples, {name}",
            "copies through `train()`",
            lambda tta=tta, x=x: tta(x),
            lambda noisy=noisy, copies=copies: [noisy(part).softmax(1) for part in copies],
        )


def tables(options: argparse.Namespace) -> Iterator[Table]:
    with torch.no_grad():
        yield Table(["", "augtta", "peer", "its time", "peer / augtta"], rows(options))
