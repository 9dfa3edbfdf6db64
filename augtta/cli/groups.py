"""The groups of options that ``eval``, ``predict`` and ``tune`` have in common."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from augtta.cli.options import advising_options

DEFAULT_MODEL = "resnet18.tv_in1k"
TASKS = ("classification", "binary", "multilabel", "regression", "segmentation", "detection")


@dataclass(frozen=True)
class ModelOptions:
    """What to run, and how."""

    model: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A timm or torchvision name, a hub id, or module:function; repeat it for an ensemble. "
            f"[default: {DEFAULT_MODEL}]",
        ),
    ] = None
    task: Annotated[
        str | None,
        Option(help=f"{', '.join(TASKS)}. [default: what --masks or --boxes implies, or classification]"),
    ] = None
    checkpoint: Annotated[
        list[str] | None, Option(metavar="FILE", help="Your own weights for --model; repeat it for an ensemble.")
    ] = None
    classes: Annotated[
        str | None,
        Option(metavar="FILE_OR_FOLDER", help="The model's classes in order: its training folder, or a list of names."),
    ] = None
    size: Annotated[
        list[str] | None,
        Option(
            metavar="N",
            help="The model's input: a side, or HEIGHTxWIDTH. This and the next four may repeat, once for each member.",
        ),
    ] = None
    resize: Annotated[
        list[str] | None, Option(metavar="N", help="The short side before the centre crop, or an exact HEIGHTxWIDTH.")
    ] = None
    mean: Annotated[list[str] | None, Option(metavar="R,G,B", help="For pixels in [0, 1], or in raw --units.")] = None
    std: Annotated[list[str] | None, Option(metavar="R,G,B", help="For pixels in [0, 1], or in raw --units.")] = None
    interpolation: Annotated[list[str] | None, Option(metavar="FILTER", help="bilinear, bicubic or nearest.")] = None
    units: Annotated[
        str | None,
        Option(help="raw keeps the files' own bands and values; unit reads 8-bit pictures. [default: the model's]"),
    ] = None
    activation: Annotated[
        str, Option(help="softmax or sigmoid if the model gives logits, or none to take its outputs as they are.")
    ] = "auto"
    output: Annotated[
        str | None, Option(metavar="KEY", help="Which of the model's outputs to take, by its key or index.")
    ] = None
    window: Annotated[
        str | None, Option(metavar="N", help="For masks and boxes: slide windows of this side, or HEIGHTxWIDTH.")
    ] = None
    overlap: Annotated[float, Option(metavar="SHARE", help="By how much windows overlap, at least.")] = 0.25
    pad_to: Annotated[int, Option(metavar="N", help="For masks and boxes: pad each view to a multiple of this.")] = 1
    flip_pairs: Annotated[
        str | None, Option(metavar="L,R/L,R", help="The classes of a segmenter, or keypoints, that a mirror swaps.")
    ] = None
    box_format: Annotated[
        str | None, Option(help="For a detector that returns one tensor: xyxy, xywh, cxcywh, yolov5 or yolov8.")
    ] = None
    coordinates: Annotated[str | None, Option(help="Whether its boxes are in pixels, or relative.")] = None
    iou: Annotated[float, Option(help="The overlap above which boxes are one object.")] = 0.55
    min_score: Annotated[float, Option(help="The score up to which boxes are dropped.")] = 0.01
    noise_samples: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Run each view N times with the model's dropout and other noise on."),
    ] = None
    seed: Annotated[int, Option(help="Of that noise, of random:N, and of tune's split.")] = 0
    device: Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps. [default: CUDA if there is one]")] = None
    precision: Annotated[
        str | None,
        Option(help="float16, bfloat16 or float32. [default: float16 on CUDA but for regression, else float32]"),
    ] = None
    compile: Annotated[bool, Option("--compile", help="Run the model through torch.compile.")] = False
    optimize: Annotated[bool, Option(help="Run the model in its fastest form that gives the same result.")] = True
    batch_size: Annotated[int | None, Option(min=1, help="The most views in one pass through the model.")] = None
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Leave out images that cannot be read or have no finite output.")
    ] = False


@dataclass(frozen=True)
class RowOptions:
    """The files that list the images, and how masks number their classes."""

    labels: Annotated[
        Path | None, Option(metavar="FILE", help="A table of image names and labels, for a flat folder.")
    ] = None
    label_column: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The column of labels; or one for each output, with commas between."),
    ] = None
    where: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Take these rows of the table, as in fold=0 or fold!=0. It may repeat."),
    ] = None
    boxes: Annotated[
        Path | None, Option(metavar="PATH", help="A COCO file, or a folder of YOLO or VOC files, for detection.")
    ] = None
    reduce_labels: Annotated[
        bool | None,
        Option(help="Whether 0 is ignored in the masks, and classes count from 1. [default: as the model says]"),
    ] = None
    unannotated: Annotated[
        str | None, Option(help="For images with no mask or boxes: skip them, or take them as empty of objects.")
    ] = None


@dataclass(frozen=True)
class LabelOptions:
    """How predictions are scored."""

    metric: Annotated[
        str | None,
        Option(
            help="What settings are judged by, such as top-1, log-loss, auc, f1, average-precision, kappa, rmse, miou, "
            "dice or map. [default: the task's first]"
        ),
    ] = None
    masks: Annotated[Path | None, Option(metavar="FOLDER", help="The true masks, for segmentation.")] = None
    mask_values: Annotated[
        str | None, Option(metavar="VALUES", help="Each class's value in the masks, as in 0,255 or 0,0,0/128,0,0.")
    ] = None
    ignore: Annotated[int | None, Option(metavar="N", help="A value in the masks that is not scored, beside 255.")] = (
        None
    )
    drawn_on: Annotated[
        str | None, Option(help="Whether targets were drawn on the upright or the stored pixels of turned photos.")
    ] = None
    only_present: Annotated[
        bool, Option("--only-present", help="Let the model choose only among the classes that the data has.")
    ] = False


@dataclass(frozen=True)
class ViewOptions:
    """How the views of ``--tta`` run."""

    adaptive: Annotated[
        bool | None,
        Option(
            help="Stop for each image once more views are unlikely to change its class. [default: as a policy says]"
        ),
    ] = None
    merge: Annotated[
        str | None,
        Option(
            help="probs, logits, geometric or vote; for boxes, wbf or nms. [default: the first, or as a policy says]"
        ),
    ] = None
    pipeline: Annotated[str, Option(metavar="CONFIG", help="The preset or config that random:N draws from.")] = "resnet"


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each parameter that is one of the groups above."""
    declared = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in declared.items() if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(**values: Any) -> None:
        made = {name: group(**{key: values.pop(key) for key in fields[name]}) for name, group in groups.items()}
        with advising_options():
            command(**values, **made)

    flat = [
        p.replace(kind=p.KEYWORD_ONLY) for name in declared for p in fields.get(name, {name: declared[name]}).values()
    ]
    vars(run).update(__signature__=inspect.Signature(flat))
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run
