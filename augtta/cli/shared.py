"""The options and the steps that ``eval``, ``predict`` and ``tune`` have in common."""

import contextlib
import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from augtta.cli.options import extent, floats, one_of, view_set
from augtta.files import check_writable

if TYPE_CHECKING:
    from augtta.evaluation.subject import Request, Subject
    from augtta.tta.setting import Setting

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

    def request(self, settings: list[str], **more: Any) -> "Request":
        """Checked, with what the policies among ``settings`` say of the input, and ``more`` arguments for `TTA`."""
        from augtta.evaluation.subject import Request, Spec, policies_input
        from augtta.models.preprocessing import INTERPOLATIONS
        from augtta.tta.passes import PRECISIONS

        if self.checkpoint and not self.model:
            problem = "a checkpoint holds only weights; name their architecture with --model."
            raise typer.BadParameter(problem, param_hint="--checkpoint")
        one_of("--precision", self.precision, PRECISIONS)
        for word in self.interpolation or ():
            one_of("--interpolation", word, INTERPOLATIONS)
        count = len(self.checkpoint or self.model or [DEFAULT_MODEL])
        if count > 1 and any("," in text for text in (*(self.size or ()), *(self.resize or ()))):
            raise typer.BadParameter(
                "repeat the option for each member, or write HEIGHTxWIDTH.", param_hint="--size, --resize"
            )

        def each(name: str) -> list[Any]:
            if len(given := getattr(self, name) or [None]) not in (1, count):
                raise typer.BadParameter(
                    f"give it once, or one for each of the {count} members.", param_hint=f"--{name}"
                )
            read = {"size": extent, "resize": extent, "mean": floats, "std": floats}.get(name, lambda _, text: text)
            return [read(f"--{name}", text) for text in given] * (count // len(given))

        inputs, saved = (
            {name: each(name) for name in ("size", "resize", "interpolation", "mean", "std")},
            policies_input(settings),
        )
        members = [
            Spec(
                model or DEFAULT_MODEL,
                checkpoint,
                saved | {name: own[index] for name, own in inputs.items() if own[index]},
            )
            for index, (model, checkpoint) in enumerate(zip(each("model"), each("checkpoint"), strict=True))
        ]
        options = {name: getattr(self, name) for name in ("noise_samples", "seed", "compile", "batch_size")}
        return Request(members, self.classes, options | more, self.device, self.precision, self.skip_bad)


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

    def names(self, texts: list[str]) -> list[str]:
        """The checked entries of ``--tta``."""
        from augtta.tta.policy import MERGES

        one_of("--merge", self.merge, MERGES)
        return view_sets(texts)

    def settings(self, subject: "Subject", names: list[str]) -> dict[str, "Setting"]:
        return {name: subject.setting(name, self.merge, self.adaptive) for name in names}


def view_sets(texts: list[str], option: str = "--tta") -> list[str]:
    """Names and policy files from each use of an option, with commas or spaces between them."""
    from augtta.evaluation.subject import split_name

    def is_file(part: str) -> bool:
        return os.path.isfile(split_name(part.strip())[0])  # noqa: PTH113 (Path raises for a long name)

    def words_of(text: str) -> list[str]:
        parts = [text] if is_file(text) else re.sub(r"\s*([@+:])\s*", r"\1", text).split(",")
        return [word for part in parts for word in ([part.strip()] if is_file(part) else part.split())] or [""]

    words = [word for text in texts for word in words_of(text)]
    return list(dict.fromkeys("+".join([view_set(views, option), *more]) for views, more in map(split_name, words)))


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each parameter that is one of the groups above."""
    own = inspect.signature(command).parameters
    groups = {
        name: p.annotation for name, p in own.items() if p.annotation in (ModelOptions, LabelOptions, ViewOptions)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(**values: Any) -> None:
        made = {name: group(**{key: values.pop(key) for key in fields[name]}) for name, group in groups.items()}
        command(**values, **made)

    flat = [p.replace(kind=p.KEYWORD_ONLY) for name in own for p in fields.get(name, {name: own[name]}).values()]
    vars(run).update(__signature__=inspect.Signature(flat))
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run


def check_outputs(paths: Mapping[str, Path | None], inputs: list[Any]) -> dict[str, Path]:
    """The outputs that were asked for, if none of them would overwrite another, an input or an image."""
    from augtta.data.folders import is_image
    from augtta.evaluation.subject import split_name

    outputs = {name: path for name, path in paths.items() if path}
    taken = {Path(os.path.realpath(own)) for path in inputs if path for own in (path, split_name(str(path))[0])}
    if len({path.resolve() for path in outputs.values()} - taken) < len(outputs):
        hint = ", ".join(f"--{name}" for name in outputs)
        raise typer.BadParameter("each output needs a file of its own, which is not an input.", param_hint=hint)
    if image := next((path for path in outputs.values() if is_image(path.name)), None):
        raise typer.BadParameter(f"{image} is named like an image, which no output is.")
    if os.environ.get("RANK", "0") != "0":
        return {}
    for path in outputs.values():
        check_writable(path)
    return outputs


@contextlib.contextmanager
def joined() -> Iterator[None]:
    """The process group that ``torchrun`` asks for, if it does."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield
        return
    import datetime

    from torch import distributed

    distributed.init_process_group("gloo", timeout=datetime.timedelta(days=1))  # only the results are exchanged
    try:
        yield
    finally:
        distributed.destroy_process_group()
