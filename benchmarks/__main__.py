"""Run the benchmarks, and with --write put their tables and chart into docs/benchmarks.md."""

import argparse
import importlib
import re
from pathlib import Path

import cv2
import torch

from benchmarks import chart, harness

SECTIONS = (
    "recipes",
    "real",
    "fallbacks",
    "mosaic",
    "avx2",
    "host",
    "inputs",
    "layouts",
    "loading",
    "sources",
    "tta",
    "early_exit",
    "regularizers",
    "presets",
    "ops",
    "processes",
    "commands",
)
PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"some of {', '.join(SECTIONS)}; the default is all")
    parser.add_argument("--photos", type=Path, help="a folder of photos; the default is scikit-image's, at 375×500")
    parser.add_argument(
        "--val", type=Path, help="for TTA, photos that ResNet-18 was not trained on; the default is --photos"
    )
    parser.add_argument("--pipelines", type=Path, help="for real, one more file like public_pipelines.py")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each contender")
    parser.add_argument("--only", default="", help="part of a row's name, in real, inputs, presets and ops")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    if set(options.sections) - set(SECTIONS) or (options.write and options.only):
        parser.error(f"sections are among {', '.join(SECTIONS)}, and --write needs all of their rows")
    machine = harness.machine(options.device)
    threads = torch.get_num_threads()
    print(machine)
    for name in options.sections or SECTIONS:
        torch.set_num_threads(threads)
        cv2.setNumThreads(0)
        torch.manual_seed(0)
        text = "\n\n".join(table.show() for table in importlib.import_module(f"benchmarks.{name}").tables(options))
        if options.write:
            page = PAGE.read_text(encoding="utf-8")
            for marker, new in ((name, text), ("machine", machine)):
                start, end = re.search(rf"<!-- {marker} -->\n(.*?)<!-- end -->", page, re.S).span(1)
                page = f"{page[:start]}{new}\n{page[end:]}"
            PAGE.write_text(page, encoding="utf-8")
    if options.write:
        chart.draw(PAGE.read_text(encoding="utf-8"), PAGE.with_suffix(".png"))


if __name__ == "__main__":
    main()
