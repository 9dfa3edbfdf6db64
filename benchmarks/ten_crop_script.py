"""What people write in place of ``augtta predict``: ``python -m benchmarks.ten_crop_script FOLDER DEVICE``."""

import os
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from torchvision.transforms import v2

CROPS = v2.Compose([v2.Resize(256), v2.PILToTensor(), v2.TenCrop(224)])


def load(paths: list[Path]) -> torch.Tensor:
    return torch.stack([crop for path in paths for crop in CROPS(Image.open(path).convert("RGB"))])


@torch.inference_mode()
def main() -> None:
    folder, device = sys.argv[1:]
    model = timm.create_model("resnet18.tv_in1k", pretrained=True).eval().to(device, memory_format=torch.channels_last)
    finish = v2.Compose(
        [
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(*(model.pretrained_cfg[key] for key in ("mean", "std")), True),
        ]
    )
    paths = [path for path in sorted(Path(folder).rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg", ".png")]
    size, workers = (2, 1) if device == "cpu" else (25, os.cpu_count())
    with torch.autocast(torch.device(device).type):
        for crops in torch.utils.data.DataLoader(
            paths, size, num_workers=workers, collate_fn=load, pin_memory=device != "cpu"
        ):
            x = finish(crops.to(device, non_blocking=True)).contiguous(memory_format=torch.channels_last)
            print(*model(x).softmax(1).view(-1, 10, 1000).mean(1).argmax(1).tolist())


if __name__ == "__main__":
    main()
