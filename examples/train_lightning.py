"""Train with Lightning on any number of devices, and resume in mid-epoch with the same batches.

python examples/train_lightning.py data/train --devices 2 --out runs
python examples/train_lightning.py data/train --devices 2 --out runs --resume "runs/step=1000.ckpt"
"""

import argparse

import lightning
import timm
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import augtta


class Classifier(lightning.LightningModule):
    def __init__(self, folder: str, model: str, batch_size: int) -> None:
        super().__init__()
        self.folder, self.batch_size = folder, batch_size
        self.net = timm.create_model(model, num_classes=len(augtta.ImageLoader(folder).classes))

    def train_dataloader(self) -> augtta.ImageLoader:
        # Lightning calls its set_epoch, and keeps its state_dict in every checkpoint.
        pipeline = augtta.Pipeline.load("resnet", model=self.net, seed=0)
        return augtta.ImageLoader(
            self.folder, pipeline, self.batch_size, shuffle=True, seed=0, device=self.device, shard=True
        )

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        x, y = batch
        return torch.nn.functional.cross_entropy(self.net(x), y)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 1e-3, weight_decay=0.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=256, help="for each device")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--out", default="runs")
    parser.add_argument("--save-every", type=int, default=1000, help="steps")
    parser.add_argument("--resume")
    args = parser.parse_args()
    lightning.seed_everything(0)
    keeper = ModelCheckpoint(args.out, "{step}", save_top_k=-1, every_n_train_steps=args.save_every)
    trainer = lightning.Trainer(devices=args.devices, max_epochs=args.epochs, callbacks=keeper, logger=False)
    trainer.fit(Classifier(args.train, args.model, args.batch_size), ckpt_path=args.resume)
    trainer.save_checkpoint(f"{args.out}/final.ckpt")


if __name__ == "__main__":
    main()
