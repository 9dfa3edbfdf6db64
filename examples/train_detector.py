"""Fine-tune a small torchvision detector, with torchvision's reference augmentation for SSD on the fused path.

python examples/train_detector.py FOLDER

FOLDER holds images/ and, in YOLO's format, boxes/. The detector is FCOS, on a ResNet-18 that was trained on ImageNet.
"""

import argparse
from pathlib import Path

import torch
from torchvision import tv_tensors
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.transforms import v2

import augtta

SSD = v2.Compose(
    [
        v2.RandomPhotometricDistort(),
        v2.RandomZoomOut(fill={tv_tensors.Mask: 0, "others": (123, 117, 104)}),
        v2.RandomIoUCrop(),
        v2.RandomHorizontalFlip(),
        v2.ToImage(),
        v2.ToDtype(torch.float, scale=True),
        v2.SanitizeBoundingBoxes(),
        v2.ToPureTensor(),
    ]
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, default=320, help="the short side, to which the model resizes")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=8)
    args = parser.parse_args()
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    # The results differ in size, and the model takes them as a list.
    aug = augtta.Pipeline.convert(SSD, batching="list")
    images, boxes = args.folder / "images", args.folder / "boxes"
    loader = augtta.ImageLoader(images, aug, args.batch_size, shuffle=True, device=device, boxes=boxes)
    classes = len(loader.dataset.objects.classes)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, returned_layers=[2, 3, 4])
    backbone.body.load_state_dict(augtta.load_model("timm/resnet18.tv_in1k").state_dict(), strict=False)
    anchors = AnchorGenerator(((8,), (16,), (32,), (64,)), ((1.0,),) * 4)
    model = FCOS(backbone, classes, args.size, 2 * args.size, anchor_generator=anchors).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    for epoch in range(args.epochs):
        losses = []
        for batch in loader:
            pairs = zip(batch["boxes"], batch["box_labels"], strict=True)
            targets = [{"boxes": boxes, "labels": labels} for boxes, labels in pairs]
            loss = sum(model(batch["image"], targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch + 1}: loss {torch.stack(losses).mean():.3f}", flush=True)


if __name__ == "__main__":
    main()
