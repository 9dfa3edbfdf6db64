"""What people write in place of ``augtta predict``: ``python -m benchmarks.ten_crop_script FOLDER DEVICE``."""

import argparse
import os
from pathlib import Path

import timm
import torch
from PIL import Image
from torchvision.transforms import v2

CROPS = v2.Compose([v2.Resize(256), v2.PILToTensor(), v2.TenCrop(224)])


def load(paths: list[Path]) -> torch.Tensor:
    return torch.stack([crop for path in paths for crop in CROPS(Image.open(path).convert("RGB"))])


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("device")
    parser.add_argument("--model", default="resnet18.tv_in1k")
    parser.add_argument("--float32", action="store_true", help="no autocast and no TF32")
    parser.add_argument("--plain", action="store_true", help="image by image, with no workers and no channels-last")
    return parser.parse_args()


@torch.inference_mode()
def main() -> None:
    options = parse()
    device = torch.device(options.device)
    layout = torch.contiguous_format if options.plain else torch.channels_last
    model = timm.create_model(options.model, pretrained=True).eval().to(device, memory_format=layout)
    normalize = v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"], inplace=True)
    finish = v2.Compose([v2.ToDtype(torch.float32, scale=True), normalize])
    paths = [path for path in sorted(options.folder.rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg", ".png")]
    size, workers = (1, 0) if options.plain else (2, 1) if device.type == "cpu" else (25, os.cpu_count())
    loader = torch.utils.data.DataLoader(
        paths, size, num_workers=workers, collate_fn=load, pin_memory=device.type != "cpu"
    )
    torch.backends.cudnn.allow_tf32 = not options.float32
    with torch.autocast(device.type, enabled=not options.float32):
        for crops in loader:
            x = finish(crops.to(device, non_blocking=True)).contiguous(memory_format=layout)
            print(*model(x).softmax(1).view(-1, 10, 1000).mean(1).argmax(1).tolist())


if __name__ == "__main__":
    main()
