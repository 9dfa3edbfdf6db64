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


def demo_source() -> Source:
    """The photos with their labels."""
    spec = importlib.util.find_spec("skimage")
    if spec is None or spec.origin is None:
        raise ValueError(
            "Give a folder of class folders as DATA, or install augtta's extra `demo` for a few sample photos."
        )
    return open_source([Path(spec.origin).parent / "data" / name for name in _LABELS], list(_LABELS.values()))
