"""What each regulariser adds to a small residual net on CIFAR-10.

python examples/cifar_ablation.py [FOLDER]

FOLDER holds train/ and test/ in class folders; the default is to download. Choose settings with --validate, which
holds out a tenth of the training images and never reads the test set.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.ops import StochasticDepth

import augtta

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Data = tuple[Tensor, Tensor]


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch, self.drop = nn.Sequential(conv(width, width), conv(width, width)), StochasticDepth(0, "row")

    def forward(self, x: Tensor) -> Tensor:
        return x + self.drop(self.branch(x))


def network() -> nn.Module:
    stages = [conv(3, 32, 4, 2), Block(32), conv(32, 64, 3, 2), Block(64), conv(64, 128, 3, 2), Block(128)]
    model = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))
    return augtta.set_preprocessing(model.to(DEVICE, memory_format=torch.channels_last), size=32, mean=MEAN, std=STD)


def read(folder: Path | None, split: str) -> Data:
    batches = list(augtta.ImageLoader(folder / split if folder else f"cifar10:{split}", None, 1000, device="cpu"))
    return torch.cat([images.tensor() for images, _ in batches]), torch.cat([labels for _, labels in batches])


def train(data: Data, epochs: int, seed: int, augment: bool, survival: float) -> tuple[nn.Module, augtta.EMA]:
    torch.manual_seed(seed)
    pipeline = augtta.Pipeline.load("cifar", channels_last=True)
    loader = augtta.ImageLoader(data, pipeline if augment else pipeline.for_testing(), 128, True, device=DEVICE)
    model = network()
    augtta.set_stochastic_depth(model, survival)
    ema = augtta.EMA(model, 0.995)
    optimiser = torch.optim.SGD(model.parameters(), 0.2, momentum=0.9, nesterov=True, weight_decay=5e-4, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 0.2, epochs * len(loader), anneal_strategy="linear", cycle_momentum=False, final_div_factor=1
    )
    for _ in range(epochs):
        for x, y in loader:
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = nn.functional.cross_entropy(model(x), y, label_smoothing=0.1)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            ema.update()
    return model, ema


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--survival", type=float, default=0.9, help="of the last block, under stochastic depth")
    parser.add_argument("--members", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validate", action="store_true")
    args = parser.parse_args()

    images, labels = read(args.folder, "train")
    held = (torch.arange(len(images)) % 10 == 0) & args.validate
    data = images[~held], labels[~held]
    test = (images[held], labels[held]) if args.validate else read(args.folder, "test")
    accuracies = []

    def report(step: str, model: nn.Module, views: str = "center") -> None:
        accuracies.append(100 * float((augtta.TTA(model, views)(test[0]).argmax(1).cpu() == test[1]).float().mean()))
        gain = f"{accuracies[-1] - accuracies[-2]:+.2f}" if len(accuracies) > 1 else ""
        print(f"{step:<20}{accuracies[-1]:6.2f}%  {gain}", flush=True)

    report("plain", train(data, args.epochs, args.seed, augment=False, survival=1)[0])
    report("+ augmentation", train(data, args.epochs, args.seed, augment=True, survival=1)[0])
    model, ema = train(data, args.epochs, args.seed, augment=True, survival=args.survival)
    report("+ stochastic depth", model)
    report("+ EMA", ema)
    report("+ TTA (hflip)", ema, "hflip")
    others = [train(data, args.epochs, args.seed + n, True, args.survival)[1] for n in range(1, args.members)]
    report(f"+ ensemble of {args.members}", augtta.Ensemble([ema, *others]), "hflip")


if __name__ == "__main__":
    main()
