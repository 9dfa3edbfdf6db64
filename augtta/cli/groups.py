"""The groups of options that ``eval``, ``predict`` and ``tune`` have in common."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

DEFAULT_MODEL = "resnet18.tv_in1k"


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
    mean: Annotated[list[str] | None, Option(metavar="R,G,B", help="For pixels in [0, 1].")] = None
    std: Annotated[list[str] | None, Option(metavar="R,G,B", help="For pixels in [0, 1].")] = None
    interpolation: Annotated[list[str] | None, Option(metavar="FILTER", help="bilinear, bicubic or nearest.")] = None
    noise_samples: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Run each view N times with the model's dropout and other noise on."),
    ] = None
    seed: Annotated[int, Option(help="Of that noise, of random:N, and of tune's split.")] = 0
    device: Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps. [default: CUDA if there is one]")] = None
    precision: Annotated[
        str | None, Option(help="float16, bfloat16 or float32. [default: float16 on CUDA, else float32]")
    ] = None
    compile: Annotated[bool, Option("--compile", help="Run the model through torch.compile.")] = False
    batch_size: Annotated[int | None, Option(min=1, help="The most views in one pass through the model.")] = None
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Leave out images that cannot be read or have no finite output.")
    ] = False


@dataclass(frozen=True)
class LabelOptions:
    """Where the labels are."""

    labels: Annotated[
        Path | None, Option(metavar="FILE", help="A table of image names and labels, for a flat folder.")
    ] = None
    label_column: Annotated[
        str | None, Option(metavar="NAME", help="The column of labels, if the table has several.")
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
        str | None, Option(help="probs, logits, geometric or vote. [default: probs, or as a policy says]")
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
        command(**values, **made)

    flat = [
        p.replace(kind=p.KEYWORD_ONLY) for name in declared for p in fields.get(name, {name: declared[name]}).values()
    ]
    vars(run).update(__signature__=inspect.Signature(flat))
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run
