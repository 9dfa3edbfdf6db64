"""Predicted masks as a folder of PNG files, named and nested as their images are."""

import os
from pathlib import Path

from augtta.data.sources import Source
from augtta.evaluation.report import Report
from augtta.files import replacing


class MaskFolder:
    """Checked before anything runs. It replaces no file, since true masks and images have just such names."""

    def __init__(self, folder: Path, root: Path | None, source: Source) -> None:
        self.folder = folder
        names = [source.name(index) for index in range(len(source))]
        places = [Path(os.path.relpath(name, root) if root else Path(name).name) for name in names]
        self._places = [place.with_suffix(".png") for place in places]
        owners: dict[str, str] = {}
        for name, place in zip(names, self._places, strict=True):
            if (other := owners.setdefault(str(place).casefold(), name)) != name:
                raise ValueError(f"{other} and {name} would both have the mask {folder / place}. Rename one.")
            if (folder / place).exists():
                raise ValueError(f"{folder / place} exists, and masks replace no file. Choose a new folder.")
        if root and folder.resolve().is_relative_to(root.resolve()):
            raise ValueError(f"{folder} lies among the images, where its masks would be taken for more of them.")
        nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise OSError(f"Cannot write masks in {folder}: {nearest} is no folder, or is read-only.")

    def write(self, report: Report) -> Path:
        """Returns the folder. The masks of a stopped run have one of their own."""
        folder = Path(f"{self.folder.resolve()}.partial") if report.scored.partial else self.folder
        columns = report.scored.results[0].columns
        for index, file in zip(columns["index"].tolist(), columns["mask"], strict=True):
            path = folder / self._places[index]
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:
                draft.write_bytes(file)
        return folder
