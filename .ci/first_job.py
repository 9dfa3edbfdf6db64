"""Train, evaluate, tune and predict with an installed augtta, in the working directory."""

import csv
import subprocess
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

import augtta

installed = Path(augtta.__file__).parent
assert "site-packages" in installed.parts
assert (installed / "py.typed").exists()

for index in range(48):
    pixels = np.random.default_rng(index).integers(0, 100, (40, 50, 3), np.uint8)
    pixels[..., index % 2] += 150
    folder = Path("images", ["red", "green"][index % 2])
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(folder / f"{index}.jpg")

torch.manual_seed(0)
model = timm.create_model("test_resnet", num_classes=2)
loader = augtta.ImageLoader("images", augtta.Pipeline.load("resnet", model=model, size=32), 16, True, device="cpu")
optimiser, ema = torch.optim.Adam(model.parameters(), 0.01), augtta.EMA(model)
for _ in range(15):
    for x, y in loader:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimiser.step()
        ema.update()
torch.save(ema.state_dict(), "own.pt")

own = "images --model test_resnet --checkpoint own.pt --classes images --size 32"
for command in (
    f"tune {own} --budget 2 --out policy.yaml",
    f"eval {own} --tta center,policy.yaml --report report.html",
    f"predict {own} --tta policy.yaml --out labels.csv",
):
    subprocess.run(["augtta", *command.split()], check=True)
with Path("labels.csv").open(encoding="utf-8") as file:
    assert [Path(row["path"]).parent.name == row["prediction_name"] for row in csv.DictReader(file)] == [True] * 48
