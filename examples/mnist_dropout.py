"""The MNIST table of the dropout paper (Srivastava et al., 2014), one row a run.

python examples/mnist_dropout.py max-norm --plot sampling.png

Choose settings with --validate, which holds out 10,000 training images and never reads the test set.
"""

import argparse
import gzip
from dataclasses import dataclass, replace
from pathlib import Path

import kornia.augmentation as K
import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import Tensor, nn

import augtta


class Maxout(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (-1, 5)).amax(2)


@dataclass(frozen=True)
class Row:
    widths: tuple[int, ...]
    unit: type[nn.Module] = nn.ReLU
    dropout: bool = True
    max_norm: float | None = None
    lr: float = 0.1
    augment: bool = False


ROWS = {
    "plain": Row((800, 800), nn.Sigmoid, dropout=False, lr=0.3),
    "logistic": Row((1024,) * 3, nn.Sigmoid, lr=0.3),
    "dropout": Row((1024,) * 3),
    "max-norm": Row((1024,) * 3, max_norm=2),
    "max-norm-2048": Row((2048,) * 3, max_norm=2),
    "max-norm-4096": Row((4096,) * 2, max_norm=2),
    "max-norm-8192": Row((8192,) * 2, max_norm=2),
    "maxout": Row((240, 240), Maxout, max_norm=2),
    "augmented": Row((1024,) * 3, max_norm=2, augment=True),  # not in the paper: with augmentation, EMA and TTA
}
INPUT = {"size": 28, "mean": 0, "std": 1}


def warp(strength: float) -> nn.Module:
    a, b = 12 * strength, 0.1 * strength
    return augtta.Affine(degrees=a, scale=(1 - b, 1 + b), shear_x=a, translate_x=b / 2, translate_y=b / 2, p=1)


def read(folder: Path | None, split: str) -> tuple[Tensor, Tensor]:
    """(N,1,28,28) uint8 images and their labels, from the gzipped IDX files or by download."""
    if folder is None:
        source = augtta.ImageLoader(f"mnist:{split}").dataset
        return source.images, source.labels
    images, labels = (
        torch.tensor(np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header))
        for start in ["train" if split == "train" else "t10k"]
        for name, header in [(f"{start}-images-idx3-ubyte.gz", 16), (f"{start}-labels-idx1-ubyte.gz", 8)]
    )
    return images.view(-1, 1, 28, 28), labels.long()


def network(row: Row) -> nn.Module:
    layers, inputs = [nn.Flatten(), nn.Dropout(0.2 * row.dropout)], 28 * 28
    for width in row.widths:
        layers += [nn.Linear(inputs, width * (5 if row.unit is Maxout else 1)), row.unit(), nn.Dropout(row.dropout / 2)]
        if row.unit is nn.Sigmoid:  # with PyTorch's default weights, these units pass on too little to learn
            nn.init.xavier_uniform_(layers[-3].weight, gain=4)
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, 10))


def error(tta: augtta.TTA, images: Tensor, labels: Tensor) -> float:
    return 100 * float((tta(images).argmax(1).cpu() != labels).float().mean())


def plot(model: nn.Module, test: tuple[Tensor, Tensor], path: Path) -> None:
    counts, seeds = [1, 2, 5, 10, 20, 50], range(3)
    errors = np.array(
        [[error(augtta.TTA(model, "center", noise_samples=n, seed=s, **INPUT), *test) for s in seeds] for n in counts]
    )
    print("sampled:", ", ".join(f"{n}: {own.mean():.2f}" for n, own in zip(counts, errors, strict=True)))
    _, axes = plt.subplots(figsize=(5.5, 3.3), layout="constrained")
    axes.errorbar(counts, errors.mean(1), errors.std(1, ddof=1), marker="o", label="sampled (mean and s.d. of 3 seeds)")
    axes.axhline(error(augtta.TTA(model, "center", **INPUT), *test), color="black", label="weight scaling")
    axes.set(xscale="log", xlabel="dropout masks averaged", ylabel="error (%)")
    axes.legend()
    plt.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("--data", type=Path, help="a folder with the four .gz files; the default is to download")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--lr", type=float)
    parser.add_argument("--max-norm", type=float)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--plot", type=Path, help="draw sampled dropout against weight scaling")
    parser.add_argument("--save", type=Path, help="write the weights")
    args = parser.parse_args()
    row = ROWS[args.row]
    row = replace(row, lr=args.lr or row.lr, max_norm=args.max_norm or row.max_norm)
    torch.manual_seed(args.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    images, labels = read(args.data, "train")
    cut = len(images) * 5 // 6 if args.validate else len(images)
    test = (images[cut:], labels[cut:]) if args.validate else read(args.data, "test")
    elastic = K.RandomElasticTransform((21, 21), sigma=(4.0, 4.0), alpha=(2.0, 2.0), p=0.75)
    pipeline = augtta.Pipeline(*[warp(1), elastic] * row.augment)
    loader = augtta.ImageLoader((images[:cut], labels[:cut]), pipeline, 250, shuffle=True, device=device)

    model = network(row).to(device)
    optimiser = torch.optim.SGD(model.parameters(), row.lr, momentum=0.9, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, args.epochs * len(loader))
    if row.max_norm:
        augtta.max_norm(optimiser, model, row.max_norm)
    if row.augment:
        augtta.set_dropout(model, {"*": 0.1, "1": 0})  # the warps are most of the noise
        ema = augtta.EMA(model)
    for _ in range(args.epochs):
        for x, y in loader:
            with torch.autocast(device, torch.bfloat16):
                loss = nn.functional.cross_entropy(model(x), y)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            if row.augment:
                ema.update()
    if args.save:
        torch.save((ema if row.augment else model).state_dict(), args.save)

    split = "validation" if args.validate else "test"
    print(f"{args.row}: {split} error {error(augtta.TTA(model, 'center', **INPUT), *test):.2f}%")
    if row.augment:
        print(f"with EMA: {error(augtta.TTA(ema, 'center', **INPUT), *test):.2f}%")
        tta = augtta.TTA(ema, ["center", "random:16"], pipeline=augtta.Pipeline(warp(0.5)), **INPUT)
        print(f"with EMA and TTA: {error(tta, *test):.2f}%")
    if args.plot:
        plot(model, test, args.plot)


if __name__ == "__main__":
    main()
