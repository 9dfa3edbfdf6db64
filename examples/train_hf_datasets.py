"""Train on a Hugging Face data set. Its images stay encoded until augtta's decoder gets them.

python examples/train_hf_datasets.py ethz/food101
"""

import argparse

import datasets
import timm
import torch
from torch.utils.data import DataLoader

import augtta


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a hub id or a folder, with the columns image and label")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=256)
    args = parser.parse_args()
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    rows = datasets.load_dataset(args.dataset, split="train").cast_column("image", datasets.Image(decode=False))
    model = timm.create_model(args.model, num_classes=rows.features["label"].num_classes).to(device)
    plain = DataLoader(rows, args.batch_size, shuffle=True, collate_fn=augtta.collate)
    loader = augtta.wrap(plain, augtta.Pipeline.load("standard", model=model), device)

    optimiser = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.05)
    for epoch in range(args.epochs):
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
