"""``augtta demo``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from augtta.cli.options import one_of
from augtta.cli.preview import PICTURE_SUFFIXES
from augtta.files import replacing

_MODEL = "resnet18.tv_in1k"
_SETTINGS = {"center": "One view", "10crop": "Ten views"}


def demo(
    out: Annotated[Path, Option(metavar="FILE", help="The picture to write: .png, .jpg, .webp, .svg or .pdf.")],
) -> None:
    """Classify four sample photos from one view and from ten, and draw the views."""
    one_of("--out", out.suffix.lower(), PICTURE_SUFFIXES)

    from rich import box
    from rich.table import Table

    from augtta.cli.printing import console
    from augtta.evaluation.demo import demo_paths
    from augtta.evaluation.preview import draw_grid, read_tile, view_rows
    from augtta.models.loading import head_of, load_model
    from augtta.tta.wrapper import TTA

    photos = [read_tile(path, mask=None, boxes=None) for path in demo_paths()]
    model = load_model(_MODEL)
    tta = TTA(model, "10crop")
    (comparison,) = tta.compare([[photo.image for photo in photos]], list(_SETTINGS))
    names = head_of(model, comparison.results[0].shape[1]).names

    table = Table("Photo", *_SETTINGS.values(), box=box.SIMPLE_HEAD)
    for photo, *results in zip(photos, *comparison.results, strict=True):
        table.add_row(photo.caption, *(f"{probs.max():4.0%} {names[probs.argmax()]}" for probs in results))
    printer = console()
    printer.print(f"The likeliest ImageNet class of each photo, and its confidence, according to {_MODEL}:")
    printer.print(table)

    with replacing(out) as draft:
        draw_grid(view_rows(tta.policy, tta.preprocessing, photos), "Each photo and its ten views", draft)
    printer.print(f"The ten views are the centre, the four corners and their mirror images. They are drawn in {out}.")
    printer.print("To measure what views gain on your own photos, run: augtta eval FOLDER --model NAME")
