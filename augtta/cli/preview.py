"""``augtta preview``."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from augtta.cli.options import extent, one_of
from augtta.files import replacing

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".svg", ".pdf")


def preview(
    arguments: Annotated[
        list[str],
        Argument(metavar="[CONFIG] IMAGE...", help="A preset or a YAML file, then images. --tta needs no CONFIG."),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The picture to write: .png, .jpg, .webp, .svg or .pdf.")],
    samples: Annotated[int, Option(min=1, help="Draws for each image.")] = 7,
    mask: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A mask of labels; repeat it for each image.")
    ] = None,
    boxes: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Boxes, polygons or keypoints in YOLO's format; repeat it for each image."),
    ] = None,
    rotated: Annotated[bool, Option("--rotated", help="The files of --boxes hold rotated boxes.")] = False,
    tta: Annotated[
        str | None, Option(help="Draw this set of test views, or a policy file's, in place of samples.")
    ] = None,
    size: Annotated[
        str | None, Option(metavar="N", help="The output's size. [default: the pipeline's, or 224]")
    ] = None,
    seed: Annotated[int, Option()] = 0,
) -> None:
    """Draw a grid of what a pipeline, or test-time augmentation, makes of your images."""
    one_of("--out", out.suffix.lower(), PICTURE_SUFFIXES)
    side = extent("--size", size)

    from augtta.cli.settings import view_set
    from augtta.data.folders import is_image
    from augtta.evaluation.preview import draw_grid, read_tile, sample_rows, view_rows
    from augtta.models.preprocessing import Preprocessing
    from augtta.pipeline.core import Pipeline
    from augtta.tta.policy import Policy

    tta = None if tta is None else view_set(tta)
    config = None if is_image(arguments[0]) else arguments[0]
    images = [Path(argument) for argument in arguments[config is not None :]]
    if not images or not (config or tta):
        raise typer.BadParameter("give a preset or a config file, then at least one image.")
    for option, files in (("--mask", mask), ("--boxes", boxes)):
        if files and len(files) != len(images):
            raise typer.BadParameter(
                f"give one for each of the {len(images)} images, in their order.", param_hint=option
            )
    if out.resolve() in {path.resolve() for path in (*images, *(mask or ()))}:
        raise typer.BadParameter("that is one of the inputs.", param_hint="--out")

    forms: dict[str, Any] = {"box_format": "xyxyxyxy" if rotated else "xyxy", "batching": "list", "pad_multiple": 1}
    pipeline = Pipeline.load(config, size=side, seed=seed, **forms) if config else None
    nothing = [None] * len(images)
    sources = [read_tile(*files, rotated) for files in zip(images, mask or nothing, boxes or nothing, strict=True)]
    with replacing(out) as draft:
        if tta:
            crop = tuple(pipeline(sources[0].image).shape[1:]) if pipeline else side or 224
            preprocessing = Preprocessing((224, 224), (256, 256)).override(size=crop)
            draw_grid(view_rows(Policy.of(tta), preprocessing, sources), f"Test views: {tta}", draft)
        else:
            assert pipeline is not None
            draw_grid(sample_rows(pipeline, sources, samples), Path(arguments[0]).name, draft)
    typer.echo(f"Wrote {out}")
