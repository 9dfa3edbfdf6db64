"""Tables that give each image of a folder its label."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from augtta.data.cells import Condition, check_conditions, plain_label, plain_number
from augtta.data.folders import is_image

LABEL_HEADINGS = (
    "label",
    "labels",
    "class",
    "classname",
    "classid",
    "target",
    "category",
    "categoryid",
    "predictionstring",
    "y",
)
_SAMPLED_LINES = 200

Row = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""


def read_text(path: Path) -> str:
    """A UTF-8 text file, with or without a byte-order mark."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8; a spreadsheet calls that CSV UTF-8."
        ) from None
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text: it has zero bytes, as UTF-16 does. Save it as UTF-8.")
    return text


class _ImageFinder:
    """Finds an image by its path or its name, with or without the extension and leading zeros.

    A path from elsewhere must end in the image's own folder, so that the training set's table is not taken for
    the validation set's.
    """

    _SPELLINGS: tuple[Callable[[str], str], ...] = (
        lambda path: path.partition("/")[2],
        lambda path: _stem(path).partition("/")[2].casefold(),
        lambda path: "/".join(_stem(path).split("/")[-2:]).casefold(),
        lambda path: _stem(path).rpartition("/")[2].casefold(),
        lambda path: "",
    )
    """From the strictest to the loosest. The first three serve a cell with a folder in it."""

    def __init__(self, folder: str, files: Sequence[str]) -> None:
        self._folder = folder
        self._files = files
        self._first: dict[str, int] = {}
        self._namesakes: dict[str, list[int]] = {}
        for index, file in enumerate(files):
            if (first := self._first.setdefault(key := _key(_slashed(file)), index)) != index:
                self._namesakes.setdefault(key, [first]).append(index)
        self._tables: dict[tuple[str, int], dict[str, int]] = {}

    def _table(self, key: str, level: int) -> dict[str, int]:
        if (table := self._tables.get((key, level))) is None:
            table = {}
            for index in self._namesakes.get(key, [self._first[key]]):
                spelt = self._SPELLINGS[level](f"{self._folder}/{_slashed(self._files[index])}")
                table[spelt] = -1 if spelt in table else index
            if key in self._namesakes:
                self._tables[key, level] = table
        return table

    def __call__(self, cell: str) -> int | None:
        """The image's index, -1 if several fit, or None."""
        cell = _slashed(cell).removeprefix("./")
        if not cell or (key := _key(cell)) not in self._first:
            return None
        if "/" not in cell and key not in self._namesakes:
            return self._first[key]
        for level, spelling in enumerate(self._SPELLINGS[: 3 if "/" in cell else None]):
            if (found := self._table(key, level).get(spelling(f"/{cell}"))) is not None:
                return found
        return None


def _slashed(path: str) -> str:
    return unicodedata.normalize("NFC", path.replace("\\", "/"))


def _key(path: str) -> str:
    """What all spellings of a file's name have in common."""
    name = _stem(path.rpartition("/")[2])
    return (plain_number(name) if name[:1].isdecimal() else name).lstrip("0").casefold()


def _stem(path: str) -> str:
    return path.rpartition(".")[0] if is_image(path) else path


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", cell)).casefold()


def _rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    lines = (line[0] for line in re.finditer(r".*\n?", text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for raw in map(_split_at_space, lines) if delimiter == " " else reader:
            if any(cells := [cell.strip() for cell in raw]) and not cells[0].startswith("# "):
                yield line, cells
            line = max(line, reader.line_num) + 1
    except csv.Error as error:
        raise ValueError(f"{path}:{line}: {error}. Look for a quote that is not closed.") from None


def _split_at_space(line: str) -> list[str]:
    """A file's name may hold spaces, and so may a class's."""
    pair = re.match(r"\s*(.*?\.\w{3,4})\s+(.*)", line)
    return list(pair.groups()) if pair and is_image(pair[1]) else line.split(None, 1)


def _locate(path: Path, text: str, find: _ImageFinder, example: str, anywhere: bool) -> tuple[str, int]:
    """The delimiter and the column of images, from the first lines or, if need be, from ``anywhere``."""
    samples = (lines[0] for lines in re.finditer(rf"(?:.*\n?){{1,{_SAMPLED_LINES}}}", text))
    for sample in itertools.islice(samples, None if anywhere else 1):
        if scores := _score_columns(path, sample, find):
            return max(scores, key=scores.__getitem__)
    raise ValueError(
        f"{path} has no row with one of the folder's images, such as {example}, and a label. "
        "A name with a folder in it must end in the image's own folder."
    )


def _score_columns(path: Path, sample: str, find: _ImageFinder) -> dict[tuple[str, int], Any]:
    """For each delimiter and column that names images, how likely it is the one that is meant to.

    Where files are numbered, a column of labels or of row numbers names them too, so the header comes first.
    """
    scores = {}
    for delimiter in ",;\t| ":
        rows = [cells for _, cells in _rows(sample, delimiter, path) if len(cells) > 1]
        titles = list(itertools.takewhile(lambda cells: all(find(cell) is None for cell in cells), rows))
        for index in range(max(map(len, rows), default=0)):
            named = [cell for cell in {row[index] for row in rows if index < len(row)} if find(cell) is not None]
            heading = _heading(titles[-1][index]) if titles and index < len(titles[-1]) else None
            if named:
                likely = heading not in (*LABEL_HEADINGS, "", "unnamed0", "index", "fold")
                scores[delimiter, index] = likely, sum(map(is_image, named)), len(named), delimiter != " "
    return scores


class _Table:
    """A file whose delimiter, header and column of images have been found. Its rows can be read once.

    If a column is ``choosing`` the rows, those with the folder's images may come late, and it marks the header.
    """

    def __init__(self, path: Path, root: Path, files: Sequence[str], choosing: str | None = None) -> None:
        text = read_text(path)
        self.path = path
        self._find = _ImageFinder(root.absolute().name, files)
        self.delimiter, self.image_column = _locate(path, text, self._find, files[0], anywhere=bool(choosing))
        self._later_rows = self._padded_rows(text)
        rows = list(itertools.islice(self._later_rows, _SAMPLED_LINES))
        headers = (
            index for index, (_, cells) in enumerate(rows) if choosing and _heading(choosing) in map(_heading, cells)
        )
        if (header := next(headers, None)) is not None:
            start = header + 1
        else:
            start = next(
                (index for index, (_, cells) in enumerate(rows) if self._find(cells[self.image_column]) is not None), 1
            )
            while start and _is_data(rows[start - 1][1], rows[start:], self.image_column):
                start -= 1  # not a title, but a row whose image is missing
        self.header = rows[start - 1][1] if start else []
        self.first_rows = rows[start:]

    def _padded_rows(self, text: str) -> Iterator[Row]:
        """Rows that reach the column of images. A quoted cell may have several lines, but not those of other images."""
        for line, cells in _rows(text, self.delimiter, self.path):
            later_lines = (later for cell in cells if "\n" in cell for later in cell.split("\n")[1:])
            parts = (part.strip('" ') for later in later_lines for part in later.split(self.delimiter))
            if any(self._find(part) is not None for part in parts):
                raise _unclosed(self.path, line)
            yield line, cells + [""] * (self.image_column + 1 - len(cells))

    def data_rows(self, width: int) -> Iterator[Row]:
        """The rows below the header, but for repeats of it. None may have more than ``width`` cells."""
        for line, cells in itertools.chain(self.first_rows, self._later_rows):
            if any(cells[width:]):
                raise _overfull(self.path, line)
            if not self.header or cells[: len(self.header)] != self.header:
                yield line, cells

    def image_of(self, line: int, cells: list[str]) -> int:
        """The index of a row's image."""
        name = cells[self.image_column]
        if (image := self._find(name)) is None:
            raise ValueError(f"{self.path}:{line}: {name!r} is not among the folder's images.")
        if image < 0:
            raise ValueError(f"{self.path}:{line}: {name!r} fits several images; give the path within the folder.")
        return image


def read_table(path: Path, root: Path, files: Sequence[str]) -> tuple[str, list[str], int, list[tuple[int, list[str]]]]:
    """The delimiter, the header, the column of images, and each row with its image's index in ``files``."""
    table = _Table(path, root, files)
    while table.header and not table.header[-1]:
        table.header.pop()
    width = len(table.header)
    if width < max(table.image_column + 1, 2):
        raise ValueError(f"{path} needs a header row, such as id,label.")
    if not table.header[table.image_column] and (line := table.first_rows[0][0]) > 2:
        raise ValueError(f"{path}:{line}: the row above is no header. Remove what stands between the two.")
    rows = [(table.image_of(line, cells), (cells + [""] * width)[:width]) for line, cells in table.data_rows(width)]
    return table.delimiter, table.header, table.image_column, rows


class LabelFile(_Table):
    """The labels of ``files``, which are relative to ``root``, from the rows that meet all conditions.

    Args:
        columns: the headings of the labels. None stands for the one column that can be the label.
        lists: those of the columns whose cells list any number of labels.
        optional: whether a table may have no evident label, as when it only gives the folds of masked images.
    """

    def __init__(
        self,
        path: Path,
        root: Path,
        files: Sequence[str],
        columns: Sequence[str | None] = (None,),
        conditions: Sequence[Condition] = (),
        lists: Collection[str | None] = (),
        optional: bool = False,
    ) -> None:
        super().__init__(path, root, files, conditions[0].column if conditions else None)
        tested = [self._column(condition.column) for condition in conditions]
        found = {
            name: _label_column(self, tested, optional) if name is None else self._column(name) for name in columns
        }
        self.columns = {name: index for name, index in found.items() if index is not None}
        self._lists = lists
        self.labels: dict[int, tuple[str, ...]] = {}
        """For each chosen image, by its index among the files, its cell of each of the `columns`."""
        self.other_labels: set[tuple[str, ...]] = set()
        """Those of the rows that were not chosen."""
        self.other_images: set[int] = set()
        seen: list[set[str]] = [set() for _ in conditions]
        width = max(len(self.header), self.image_column + 1, *(index + 1 for index in self.columns.values()))
        for line, cells in self.data_rows(width):
            cells.extend([""] * (width - len(cells)))
            for values, index in zip(seen, tested, strict=True):
                values.add(cells[index])
            if all(condition.holds(cells[index]) for condition, index in zip(conditions, tested, strict=True)):
                self._add(line, cells)
            else:
                self.other_labels.add(self._labels_in(cells))
                if (image := self._find(cells[self.image_column])) is not None and image >= 0:
                    self.other_images.add(image)
        check_conditions(conditions, seen, len(self.labels), path)

    def _column(self, heading: str) -> int:
        headings = [_heading(cell) for cell in self.header]
        if heading in self.header:
            return self.header.index(heading)
        if _heading(heading) not in headings:
            raise ValueError(f"{self.path} has no column {heading!r}; its header is {self.header}.")
        return headings.index(_heading(heading))

    def _add(self, line: int, cells: list[str]) -> None:
        name = cells[self.image_column]
        labels = self._labels_in(cells)
        if "\n" in name or "\n" in "".join(labels):
            raise _unclosed(self.path, line)
        image = self.image_of(line, cells)
        if "" in labels and any(
            not own and column not in self._lists for column, own in zip(self.columns, labels, strict=True)
        ):
            raise ValueError(f"{self.path}:{line}: {name} has no label.")
        if (earlier := self.labels.setdefault(image, labels)) != labels:
            raise ValueError(
                f"{self.path}:{line}: {name} is labelled both {', '.join(earlier)} and {', '.join(labels)}."
            )

    def labels_in(self, other: Path) -> list[tuple[str, ...]]:
        """The labels of another file's rows, or none if it has not this one's layout."""
        try:
            rows = [cells for _, cells in _rows(read_text(other), self.delimiter, other)]
            start = rows.index(self.header) + 1 if self.header else 0
        except (OSError, ValueError):
            return []
        return list({self._labels_in(cells) for cells in rows[start:] if len(cells) > max(self.columns.values())})

    def _labels_in(self, cells: list[str]) -> tuple[str, ...]:
        labels = []
        for name, index in self.columns.items():
            cell = cells[index]
            if cell and self.header[index : index + 1] == ["PredictionString"]:  # Kaggle's has a class, then boxes
                cell = cell.split()[0]
            labels.append(cell if name in self._lists else plain_label(cell))
        return tuple(labels)


def _is_data(cells: list[str], below: list[Row], image_column: int) -> bool:
    """Whether a row is like those below it: by its id's pattern, as img_7 is like img_12, or by its labels."""
    name = cells[image_column]
    others = [cell for index, cell in enumerate(cells) if cell and index != image_column]
    patterns = {re.sub(r"[0-9a-f-]{8,}|\d+", "#", text) for text in (name, below[0][1][image_column])}
    seen = {cell for _, row in below[:_SAMPLED_LINES] for cell in row}
    labelled = bool(name and others) and all(cell in seen or plain_number(cell).isdecimal() for cell in others)
    return not any(cells == row for _, row in below) and (is_image(name) or len(patterns) == 1 or labelled)


def check_spelling(names: Sequence[str], path: object) -> None:
    """Raise if two labels differ only as two people would type one word. Single letters may differ by case."""
    spellings: dict[str, str] = {}
    for name in names:
        folded = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
        folded = folded.lstrip("0") if folded.isdecimal() else folded
        if not (len(name) == 1 and name.isalpha()) and spellings.setdefault(folded, name) != name:
            raise ValueError(
                f"{path} has the labels {spellings[folded]!r} and {name!r}. "
                "Spell them alike, or list both in classes= if they are two classes."
            )


def _label_column(table: _Table, tested: Collection[int], optional: bool) -> int | None:
    """The one column that can be the label. One that chooses the rows is it only by its heading."""
    headings = [_heading(cell) for cell in table.header]
    filled = {index for _, cells in table.first_rows for index, cell in enumerate(cells) if cell} - {table.image_column}
    filled -= {index for index in tested if headings[index] not in LABEL_HEADINGS}
    if len(filled) > 1 and max(filled) >= len(headings) > 1:
        raise _overfull(table.path, next(line for line, cells in table.first_rows if any(cells[len(headings) :])))
    headed = [index for index in filled if max(filled) < len(headings) and headings[index]]
    evident = [index for index in headed if headings[index] in LABEL_HEADINGS]
    for candidates in [evident] if optional and headings else [list(filled), headed, evident]:
        if len(candidates) == 1:
            return candidates[0]
    if optional:
        return None
    if not filled:
        raise ValueError(f"{table.path} has no labels beside the images' names.")
    raise ValueError(
        f"{table.path} has several columns that could be the label. "
        "Name one in a header row as `label`, or choose with --label-column (label_column=)."
    )


def _overfull(path: Path, line: int) -> ValueError:
    return ValueError(
        f"{path}:{line}: the row has more cells than the others. Put a label that holds the delimiter in quotes."
    )


def _unclosed(path: Path, line: int) -> ValueError:
    return ValueError(f"{path}:{line}: a quote opens here and runs on into the rows below. Close it or remove it.")
