"""`export`: a file that runs without augtta, checked against the eager result before it is kept."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.utils._pytree import tree_flatten_with_path, tree_leaves

from augtta import onnx_runtime
from augtta.batch import ImageBatch
from augtta.checks import is_count, require, summary
from augtta.devices import CPU, move
from augtta.files import check_writable, replacing
from augtta.regularize.borrowing import evaluating, placement
from augtta.tta.choosing import difference

SUFFIXES = (".onnx", ".pt2")
TOLERANCE = 2e-3
"""How far a file's output may be from the eager one, as a share of that one's largest value."""

_INPUT = "images"
_AXES = {0: "batch", 2: "height", 3: "width"}
_EXAMPLE = (2, 341, 467)  # a tracer takes a length of 1 for a constant
_CHECKED = ((1, 500, 375), (3, 200, 333), (1, 640, 640), (1, 224, 448))
_BRANCHING = "The model may branch on the size of its input; views of one size, as with size=, avoid that."
_MOST_ONNX_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph


@dataclass(frozen=True)
class Exported:
    """What `export` wrote."""

    outputs: dict[str, tuple[str, ...]]
    """The names of the file's outputs, each with its axes: a number, ``batch``, ``height``, ``width`` or ``varies``."""
    checked: list[tuple[int, ...]]
    """The shapes of the batches on which it was compared with the eager result."""
    error: float
    """The largest difference there, as a share of the output's largest value."""


def export(
    module: nn.Module,
    path: str | os.PathLike[str],
    images: Sequence[Any] = (),
    *,
    channels: int = 3,
    dtype: torch.dtype = torch.uint8,
    metadata: Mapping[str, Any] | None = None,
) -> Exported:
    """Write a file that takes (B,C,H,W) images of any number and size.

    It is run on batches of several shapes, and kept only if it gives what ``module`` gives.

    Args:
        module: a `TTA`, a pipeline from ``for_testing()``, or a module that holds those.
        path: ends in ``.onnx``, or in ``.pt2`` for ``torch.export.load``.
        images: more images to check it on, such as photos from `read_image`.
        channels, dtype: of the file's input.
        metadata: values to store in the file as JSON, such as the names of the classes.
    """
    suffix = Path(path).suffix.lower()
    require(
        ("module", type(module), isinstance(module, nn.Module), "a TTA, a Pipeline or another nn.Module"),
        ("path", str(path), suffix in SUFFIXES, f"a name that ends in {' or '.join(SUFFIXES)}"),
        ("channels", channels, is_count(channels, 4096), "a whole number from 1 to 4096"),
        ("dtype", dtype, dtype in (torch.uint8, torch.uint16, torch.float32), "torch.uint8, uint16 or float32"),
    )
    check_writable(path)
    if suffix == ".onnx":
        _check_onnx(module)
    texts = {name: json.dumps(value) for name, value in (metadata or {}).items()}
    device = placement(module)[0] or CPU
    example, *batches = (move(_pattern(shape, channels, dtype), device) for shape in (_EXAMPLE, *_CHECKED))
    batches += [move(_as_input(image, channels, dtype), device) for image in images]
    with evaluating(module), torch.no_grad():
        names = _output_names(module(example))  # this also shows a TTA whether its model ends in a softmax
        program = _traced(module, example)
        wanted = [_tensors(module(batch)) for batch in batches]
    with replacing(path) as draft:
        run = _write_onnx(program, draft, names, texts) if suffix == ".onnx" else _write_program(program, draft, texts)
        error = max(_checked(run, batch, own) for batch, own in zip(batches, wanted, strict=True))
    outputs = {name: _axes(own, batches) for name, *own in zip(names, *wanted, strict=True)}
    return Exported(outputs, [tuple(batch.shape) for batch in batches], error)


def _check_onnx(module: nn.Module) -> None:
    onnx_runtime.check_installed()
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > _MOST_ONNX_BYTES:
        raise ValueError("The weights are above the 2 GB that one ONNX file holds. Write a .pt2 file.")


def _pattern(shape: tuple[int, int, int], channels: int, dtype: torch.dtype) -> Tensor:
    """Patches of colour at two scales, so that views differ from each other as those of photos do."""
    count, *size = shape
    generator = torch.Generator().manual_seed(0)
    grids = (torch.rand(count, channels, cells, cells, generator=generator, device=CPU) for cells in (4, 32))
    coarse, fine = (nn.functional.interpolate(grid, size, mode="bilinear") for grid in grids)
    pixels = 0.7 * coarse + 0.3 * fine
    return pixels if dtype.is_floating_point else (pixels * torch.iinfo(dtype).max).to(dtype)


def _as_input(image: Any, channels: int, dtype: torch.dtype) -> Tensor:
    batch = ImageBatch.of(image)
    batch = batch.expand(channels) if batch.channels == 1 else batch
    if (batch.channels, batch.dtype) != (channels, dtype):
        raise ValueError(
            f"The file takes {channels} channels of {dtype}, but an image to check it on has {batch.channels} of "
            f"{batch.dtype}."
        )
    return batch.tensor().contiguous()


def _tensors(output: Any) -> list[Tensor]:
    return [move(leaf, CPU) for leaf in tree_leaves(output) if isinstance(leaf, Tensor)]


def _output_names(output: Any) -> list[str]:
    """A dict's keys, or else ``output`` with the place of each entry."""
    names = []
    for path, leaf in tree_flatten_with_path(output)[0]:
        if isinstance(leaf, Tensor):
            keys = [str(step).strip(".[']") for step in path]
            names.append("_".join(keys if keys and keys[0] != _INPUT and not keys[0].isdigit() else ["output", *keys]))
    return names


def _axes(outputs: Sequence[Tensor], batches: Sequence[Tensor]) -> tuple[str, ...]:
    """Names for the axes of one output, from its shapes for these batches."""
    known = {tuple(batch.shape[axis] for batch in batches): name for axis, name in _AXES.items()}
    lengths = zip(*(output.shape for output in outputs), strict=True)
    return tuple(known.get(own) or (str(own[0]) if len(set(own)) == 1 else "varies") for own in lengths)


def _traced(module: nn.Module, example: Tensor) -> torch.export.ExportedProgram:
    any_size = dict.fromkeys(_AXES, Dim.DYNAMIC)
    try:
        with onnx_runtime.quietly():
            return torch.export.export(module, (example,), dynamic_shapes=(any_size,), strict=False)
    except Exception as error:
        if type(error) is ValueError:  # augtta's own, which says what to do
            raise
        raise ValueError(
            f"torch.export cannot follow the model for batches of any shape ({summary(error)})."
        ) from error


def _write_program(program: torch.export.ExportedProgram, path: Path, texts: dict[str, str]) -> Callable[[Tensor], Any]:
    # With the example go its guards, which refuse sizes that work, such as those with only one window.
    program.example_inputs = None
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # with the user's paths
    with onnx_runtime.quietly():
        torch.export.save(program, path, extra_files=texts)
        return torch.export.load(path).module()


def _write_onnx(
    program: torch.export.ExportedProgram, path: Path, names: list[str], texts: dict[str, str]
) -> Callable[[Tensor], Any]:
    try:
        translated = onnx_runtime.translate(program, input_names=[_INPUT], output_names=names, dynamic_shapes=(_AXES,))
        translated.model.metadata_props.update(texts)
        for node in translated.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with the user's paths
            for value in node.outputs:
                if value.name in names and not value.is_graph_output():  # named after its operator, such as mean
                    value.name += "_inside"
        translated.save(path, external_data=False)
        session = onnx_runtime.open_session(path, torch.get_num_threads())
    except OSError:
        raise
    except Exception as error:
        cause = summary(error.__cause__ or error)
        raise ValueError(f"The model cannot be run as ONNX ({cause}). A .pt2 file may do.") from error
    return lambda batch: list(map(torch.from_numpy, session.run(None, {_INPUT: move(batch, CPU).numpy()})))


def _checked(run: Callable[[Tensor], Any], batch: Tensor, wanted: list[Tensor]) -> float:
    """The file's difference from the eager result, which must be small."""
    try:
        with torch.no_grad():
            error = difference(_tensors(run(batch)), wanted)
    except Exception as failure:
        raise ValueError(
            f"Nothing was written, since the export fails on a batch of {tuple(batch.shape)} ({summary(failure)}). "
            + _BRANCHING
        ) from failure
    if not error <= TOLERANCE:
        raise ValueError(
            f"Nothing was written, since on a batch of {tuple(batch.shape)} the export differs from the eager result "
            f"by {error:.2g} of its largest value, above the limit of {TOLERANCE:g}. {_BRANCHING}"
        )
    return error
