"""Train on several GPUs or hosts. With shard=True, ImageLoader gives each rank its part of the data.

torchrun --nproc-per-node 8 examples/train_ddp.py data/train data/val
"""

import argparse
import os

import timm
import torch
from torch import distributed

import augtta


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=256, help="for each rank")
    args = parser.parse_args()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.manual_seed(0)

    val = augtta.ImageLoader(args.val, batch_size=args.batch_size, device=device, classes=args.train, shard=True)
    net = timm.create_model(args.model, num_classes=len(val.classes)).to(device)
    pipeline = augtta.Pipeline.load("resnet", model=net)
    train = augtta.ImageLoader(
        args.train, pipeline, args.batch_size, shuffle=True, device=device, cache="ram", shard=True
    )
    model = torch.nn.parallel.DistributedDataParallel(net)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.05)
    for _ in range(args.epochs):
        for x, y in train:  # every rank takes as many steps
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimiser.step()

    del model  # if the wrapper outlives the process group, gloo can hang at exit
    for buffer in net.buffers():  # each rank has its own BatchNorm statistics from the last step
        distributed.broadcast(buffer, 0)
    # Each image comes exactly once, so the ranks' step counts may differ: test the bare model, not its wrapper.
    tta, counts = augtta.TTA(net, "10crop"), torch.zeros(2, device=device)
    for x, y in val:
        counts[0] += (tta(x).argmax(1) == y).sum()
        counts[1] += len(y)
    distributed.all_reduce(counts)
    if distributed.get_rank() == 0:
        print(f"top-1 {100 * counts[0] / counts[1]:.1f} on {counts[1]:.0f} images")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
