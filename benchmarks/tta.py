"""Ten-crop TTA on decoded photos, beside a torchvision loop and the bare model on ready crops."""

import timm
import torch
from torchvision.transforms import v2

import augtta
from benchmarks import harness
from benchmarks.peers import MEAN, STD


@torch.no_grad()
def main() -> None:
    options = harness.parser(__doc__).parse_args()
    device, gpu = options.device, options.device != "cpu"
    harness.print_machine(device)
    model = timm.create_model("resnet18.tv_in1k").eval().to(device, memory_format=torch.channels_last)
    images = [image.to(device) for image in harness.photos(options.photos, 64 if gpu else 8)]
    finish = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)])

    def cut(own: list[torch.Tensor]) -> torch.Tensor:
        crops = [crop for image in own for crop in v2.functional.ten_crop(v2.functional.resize(image, [256]), [224])]
        return finish(torch.stack(crops)).contiguous(memory_format=torch.channels_last)

    def classify(crops: torch.Tensor) -> torch.Tensor:
        return (
            torch.cat([model(part) for part in crops.split(256 if gpu else 16)]).softmax(1).view(-1, 10, 1000).mean(1)
        )

    times = []
    for own in (images[:1], images):
        ready, tta = cut(own), augtta.TTA(model, "10crop")
        field = {
            "augtta": lambda own=own, tta=tta: tta(own),
            "torchvision's ten_crop": lambda own=own: classify(cut(own)),
            "the bare model on ready crops": lambda ready=ready: classify(ready),
        }
        with torch.autocast(torch.device(device).type, enabled=gpu):
            times.append({name: len(own) / time for name, time in harness.race(field, options.seconds, device).items()})
    rows = [[name, *(own[name] for own in times)] for name in times[0]]
    harness.print_table("Images a second, ResNet-18", ["", "one image a call", f"{len(images)} a call"], rows)


if __name__ == "__main__":
    main()
