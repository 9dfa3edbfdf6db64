"""``augtta export``."""

import dataclasses
import itertools
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from augtta.cli.groups import ModelOptions, ViewOptions, grouped

_FOR_RUNS = ("noise_samples", "seed", "device", "precision", "compile", "optimize", "batch_size", "skip_bad")
_FOR_BOXES = ("box_format", "coordinates", "iou", "min_score")
_MOST_CHECKED = 16

_FIELDS = [own for own in dataclasses.fields(ModelOptions) if own.name not in _FOR_RUNS + _FOR_BOXES]
FileOptions: Any = dataclasses.make_dataclass("FileOptions", [(own.name, own.type, own.default) for own in _FIELDS])
"""Those of `ModelOptions` that mean something for a file."""


@grouped
def export(
    *,
    out: Annotated[Path, Option(metavar="FILE", help="The file to write: .onnx, or .pt2 for torch.export.load.")],
    tta: Annotated[
        str | None,
        Option(help="A set of views or a policy file, as for eval. [default: 10crop, or hflip for segmentation]"),
    ] = None,
    merge: Annotated[
        str | None, Option(help="probs, logits, geometric or vote. [default: probs, or as a policy says]")
    ] = None,
    check: Annotated[
        Path | None,
        Option(metavar="PATH", help=f"Check the file on this image too, or on a folder's first {_MOST_CHECKED}."),
    ] = None,
    model: FileOptions,
) -> None:
    """Write a model with its views and their merge as one file, which takes raw images of any number and size."""
    if out.suffix.lower() not in (".onnx", ".pt2"):
        raise typer.BadParameter("the name ends in .onnx or .pt2.", param_hint="--out")

    import torch

    from augtta import exporting, onnx_runtime
    from augtta.cli import outputs, printing, settings
    from augtta.evaluation.loaded_model import LoadedModel
    from augtta.tta.views import count_views

    policies = settings.policies([tta], ViewOptions(merge=merge)) if tta is not None else {}
    if len(policies) > 1:
        raise typer.BadParameter("give one setting. To join sets of views, write a policy file.", param_hint="--tta")
    request = settings.model_request(ModelOptions(**vars(model), device="cpu"), policies.values())
    outputs.check_outputs({"out": out}, [model.classes, *(model.checkpoint or ()), *policies])
    if out.suffix.lower() == ".onnx":
        onnx_runtime.check_installed()
    loaded = LoadedModel(request)
    policies = policies or settings.policies(["hflip" if loaded.spatial else "10crop"], ViewOptions(merge=merge))
    ((name, policy),) = policies.items()
    module = loaded.for_export(policy.changed(None, adaptive=False))
    photos = _photos(check, loaded.decoding) if check else []

    console = printing.console()
    printing.print_model(console, loaded)
    console.print(f"Views    {name}")
    if policy.threshold is not None:
        console.print(
            f"A file has no early exit, so every image gets all {sum(map(count_views, policy.views))} views. "
            "To keep to a budget, run augtta tune with --no-adaptive."
        )
    metadata = {"task": loaded.task, "views": Path(name).name} | (
        {"classes": loaded.head.names} if loaded.head.aliases else {}
    )
    dtype = "float32" if loaded.decoding.units == "raw" else "uint8"
    photos = [photo.to(getattr(torch, dtype)) for photo in photos]
    written = exporting.export(
        module, out, photos, channels=loaded.channels, dtype=getattr(torch, dtype), metadata=metadata
    )
    console.print(f"Takes    images, as {dtype} of (batch, {loaded.channels}, height, width)")
    console.print("Gives    " + "; ".join(f"{key}, as ({', '.join(axes)})" for key, axes in written.outputs.items()))
    runtime = "ONNX Runtime" if out.suffix.lower() == ".onnx" else "PyTorch"
    console.print(
        f"Checked  in {runtime} on {len(written.checked)} batches, within {written.error:.0e} of the eager result"
    )
    for sentence in loaded.assumptions():
        console.print(sentence)
    console.print(f"Wrote {out}.")


def _photos(path: Path, decoding: Any) -> list[Any]:
    from augtta.data.decoding import read_image
    from augtta.data.folders import walk

    paths = [path / name for name in itertools.islice(walk(path), _MOST_CHECKED)] if path.is_dir() else [path]
    if not paths:
        raise ValueError(f"There are no images in {path}.")
    return [read_image(own, decoding.channels, decoding.units) for own in paths]
