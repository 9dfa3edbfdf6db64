"""Draws gallery.jpg: ``python -m docs.gallery``."""

from pathlib import Path

import matplotlib.pyplot as plt
import skimage.data
from torchvision.transforms.v2.functional import resize

import augtta
from benchmarks.ops import single_ops

SIDE, COLUMNS = 160, 9


def main() -> None:
    photo = resize(augtta.ImageBatch.of(skimage.data.astronaut())[0], [SIDE])
    tiles = {"the photo": photo.float() / 255}
    for op, _, _ in single_ops(SIDE):
        if (name := type(op).__name__) != "Normalize":
            draws = augtta.Pipeline(op, seed=0)([photo] * 8)
            # The draw that shows the op best: the one furthest from the photo.
            tiles[name] = max(draws, key=lambda own: (resize(own, [SIDE, SIDE]) - photo / 255).abs().mean())
    rows = -(-len(tiles) // COLUMNS)
    _, grid = plt.subplots(rows, COLUMNS, figsize=(1.45 * COLUMNS, 1.62 * rows), layout="constrained")
    for axes in grid.flat:
        axes.set(xlim=(0, SIDE * 9 / 8), ylim=(SIDE * 9 / 8, 0))
        axes.axis("off")
    for axes, (name, tile) in zip(grid.flat, tiles.items(), strict=False):
        axes.imshow(tile.clamp(0, 1).permute(1, 2, 0))
        axes.set_title(name, fontsize=8, loc="left")
    plt.savefig(Path(__file__).with_suffix(".jpg"), dpi=100, pil_kwargs={"quality": 80})


if __name__ == "__main__":
    main()
