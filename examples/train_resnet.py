"""Train a ResNet-18 the ResNet way on class folders, through a wrapped DataLoader, and test it with ten crops.

python examples/train_resnet.py data/train data/val --epochs 90
"""

import argparse

import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.models import resnet18

import augtta

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--workers", type=int, default=torch.get_num_threads())
    parser.add_argument("--out", default="resnet18.pt")
    args = parser.parse_args()
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    # The data set has no transform: workers only decode, and the augmentation runs on the device.
    images = ImageFolder(args.train, loader=augtta.read_image)
    plain = DataLoader(
        images,
        args.batch_size,
        shuffle=True,
        drop_last=len(images) > args.batch_size,
        num_workers=args.workers,
        collate_fn=augtta.collate,
    )
    loader = augtta.wrap(
        plain, augtta.Pipeline.load("resnet", size=args.size, mean=MEAN, std=STD, channels_last=True), device
    )

    model = resnet18(num_classes=len(images.classes)).to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), 0.1 * args.batch_size / 256, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, args.epochs * len(loader))
    for epoch in range(args.epochs):
        total = torch.zeros((), device=device)
        for x, y in loader:
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                loss = torch.nn.functional.cross_entropy(model(x), y)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            total += loss.detach()
        print(f"epoch {epoch + 1}: loss {total / len(loader):.3f}")
    torch.save(model.state_dict(), args.out)

    # TTA takes the images as they are, at their own sizes.
    val = augtta.ImageLoader(args.val, batch_size=64, device=device, classes=images.class_to_idx)
    for views in ("center", "10crop"):
        tta = augtta.TTA(model, views, size=args.size, resize=round(args.size * 256 / 224), mean=MEAN, std=STD)
        correct = sum(int((tta(x).argmax(1) == y).sum()) for x, y in val)
        print(f"{views}: top-1 {100 * correct / len(val.dataset):.1f}")


if __name__ == "__main__":
    main()
