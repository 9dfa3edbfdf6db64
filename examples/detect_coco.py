"""Test-time augmentation for a Hugging Face detector, with COCO's mAP before and after.

python examples/detect_coco.py FOLDER

FOLDER holds images/ and, in YOLO's format with COCO's 80 classes, boxes/. It needs transformers and
torchmetrics[detection].
"""

import argparse
from pathlib import Path

import torch
from torchmetrics.detection import MeanAveragePrecision
from torchvision.models.detection import FCOS_ResNet50_FPN_Weights
from torchvision.ops import box_convert
from transformers import AutoModelForObjectDetection

import augtta

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    parser.add_argument("--resize", type=int, default=800, help="the short side")
    args = parser.parse_args()
    model = AutoModelForObjectDetection.from_pretrained(args.model).to("cuda" if torch.cuda.is_available() else "cpu")
    # The model numbers the classes as COCO does, with gaps, which torchvision lists.
    names = FCOS_ResNet50_FPN_Weights.DEFAULT.meta["categories"]
    classes = torch.tensor([index for index, name in enumerate(names) if index and name != "N/A"])

    paths = sorted((args.folder / "images").glob("*.jpg"))
    images, truths = [augtta.read_image(path) for path in paths], []
    for path, image in zip(paths, images, strict=True):
        words = (args.folder / "boxes" / f"{path.stem}.txt").read_text().split()
        rows = torch.tensor(list(map(float, words))).view(-1, 5)
        boxes = box_convert(rows[:, 1:], "cxcywh", "xyxy") * torch.tensor([image.shape[2], image.shape[1]] * 2)
        truths.append({"boxes": boxes, "labels": classes[rows[:, 0].long()]})

    scales = augtta.Views(scales=(0.8, 1, 1.2), flips=("none", "horizontal"))
    for name, views, merge in [
        ("no TTA", "center", "wbf"),
        ("hflip, NMS", "hflip", "nms"),
        ("hflip, box fusion", "hflip", "wbf"),
        ("three scales and hflip, box fusion", scales, "wbf"),
    ]:
        tta = augtta.TTA(model, views, task="detection", merge=merge, resize=args.resize, mean=MEAN, std=STD)
        metric = MeanAveragePrecision()
        metric.update([{key: value.cpu() for key, value in found.items()} for found in tta(images)], truths)
        result = metric.compute()
        print(f"{name:<36} mAP {100 * result['map']:.1f}, at an IoU of 0.5 {100 * result['map_50']:.1f}", flush=True)


if __name__ == "__main__":
    main()
