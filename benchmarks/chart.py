"""The chart of the benchmarks' page, drawn from its tables so that the two cannot differ."""

import re
from pathlib import Path

from matplotlib.figure import Figure

SECTIONS = {"inputs": "Pipelines", "loading": "From files", "tta": "Test-time augmentation"}


def ratios(page: str, section: str) -> list[tuple[str, float]]:
    """Each cell with a ratio in bold, named by its row and its column."""
    text, found = re.search(rf"<!-- {section} -->\n(.*?)<!-- end -->", page, re.S)[1], []
    for table in re.findall(r"(?:^\|.*\n)+", text, re.M):
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        for name, *cells in rows:
            own = [
                (column, re.search(r"\*\*([\d.]+)×\*\*", cell)) for column, cell in zip(header[1:], cells, strict=True)
            ]
            own = [(column, float(match[1])) for column, match in own if match]
            found += [(f"{name}: {column}" if len(own) > 1 else name, value) for column, value in own]
    return found


def draw(page: str, path: Path) -> None:
    groups = {title: own for section, title in SECTIONS.items() if (own := ratios(page, section))}
    heights = [len(own) + 1 for own in groups.values()]
    figure = Figure(figsize=(9, 0.21 * sum(heights) + 1.2), layout="constrained")
    grid = figure.subplots(len(groups), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, own) in zip(grid, groups.items(), strict=True):
        names, values = zip(*own, strict=True)
        colours = ["#2b7bba" if value >= 2 else "#9aa5b1" for value in values]
        bars = axes.barh(range(len(own)), [value - 1 for value in values], left=1, color=colours, tick_label=names)
        axes.bar_label(bars, [f"{value:g}×" for value in values], padding=3, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.axvline(2, color="black", linewidth=0.8, linestyle="dotted")
        axes.set(xscale="log", ylim=(len(own) - 0.4, -0.6), title=title)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    values = [value for own in groups.values() for _, value in own]
    grid[-1].set(xlim=(min(*values, 1) / 1.4, max(values) * 1.4), xlabel="the fastest peer's time over augtta's")
    grid[-1].xaxis.set(major_formatter="{x:g}×", minor_formatter="")
    figure.savefig(path, dpi=100)
