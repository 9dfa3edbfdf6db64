"""A few photos to try things on."""

import importlib.util
from pathlib import Path

from augtta.data.sources import Source, open_source

# Public-domain and CC0 photos that scikit-image ships, model-labelled with ImageNet's WordNet ids.
_LABELS = {
    "chelsea.png": "n02123045",  # tabby; Stefan van der Walt
    "coffee.png": "n07920052",  # espresso; Rachel Michetti
    "camera.png": "n04485082",  # tripod; Lav Varshney
    "rocket.jpg": "n03773504",  # missile, the nearest class; SpaceX
}


def demo_paths() -> list[Path]:
    """The photos' files."""
    spec = importlib.util.find_spec("skimage")
    if spec is None or spec.origin is None:
        raise ValueError(
            "The sample photos need augtta's extra `demo`. Install it, or give `augtta eval` a folder of class folders."
        )
    return [Path(spec.origin).parent / "data" / name for name in _LABELS]


def demo_source() -> Source:
    """The photos with their labels."""
    return open_source(demo_paths(), list(_LABELS.values()))
