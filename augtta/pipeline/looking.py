"""Where a plan depends on the targets: crops that look at them, and tests that drop boxes."""

import copy
from dataclasses import dataclass

import numpy as np

from augtta.ops.counterparts import DropBoxes
from augtta.ops.target_crops import TargetCrop
from augtta.pipeline.clips import Clips
from augtta.pipeline.targets import Boxes, Bundle, InstanceMasks, Masks
from augtta.pipeline.targets.boxes import BoxTest
from augtta.pipeline.targets.bundle import in_pieces
from augtta.pipeline.targets.objects import in_sight
from augtta.pipeline.targets.rows import on_host
from augtta.plan.geometry import Geometry
from augtta.plan.shapes import whole_frames


@dataclass(frozen=True, eq=False)
class BoxCheck:
    """Drops the boxes that fail a test. It stands ahead of the run in which it lies, so that no run ends for it."""

    test: BoxTest
    so_far: Geometry
    """The run's map up to the test."""

    @property
    def geometries(self) -> list[Geometry]:
        return []

    def apply(self, bundle: Bundle, backend: str) -> None:
        for target in bundle.targets.values():
            if isinstance(target, Boxes):
                target.drop(self.so_far, self.test)


@dataclass(frozen=True, eq=False)
class SizeTest:
    """`DropBoxes`, for the images that are ``on``."""

    op: DropBoxes
    on: np.ndarray

    def __call__(self, boxes: np.ndarray, owners: np.ndarray) -> np.ndarray:
        return self.op.fits(boxes[:, 2:] - boxes[:, :2]) | ~self.on[owners]


@dataclass(frozen=True, eq=False)
class CentreTest:
    """Keeps the boxes whose centres lie in their images' (B,4) XYXY windows."""

    windows: np.ndarray

    def __call__(self, boxes: np.ndarray, owners: np.ndarray) -> np.ndarray:
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        return ((self.windows[owners, :2] < centres) & (centres < self.windows[owners, 2:])).all(1)


@dataclass(frozen=True, eq=False)
class Search:
    """What a program leaves to be found before the next can draw: the windows of a crop."""

    op: TargetCrop
    on: np.ndarray
    seeds: np.ndarray
    so_far: Geometry
    """The map of the open run, which the targets have not followed yet."""
    moved: bool
    """Whether that run has any move."""

    def windows(self, bundle: Bundle, clips: Clips | None, backend: str) -> np.ndarray:
        """(B,4) XYXY. The frames of a clip get the window of its first."""
        sizes = self.so_far.sizes[:: self.so_far.layers]
        seen = self._masks(bundle, backend) if self.op.looks_at == "mask" else self._boxes(bundle)
        windows = whole_frames(sizes).astype(np.int64)
        deciding = np.arange(len(sizes)) if clips is None else clips.starts
        for index in deciding[self.on[deciding]].tolist():
            rng = np.random.default_rng(self.seeds[index])
            height, width = sizes[index].tolist()
            windows[index] = self.op.window(rng, height, width, on_host(seen[index]))
        return windows if clips is None else windows[deciding[clips.owners]]

    def _boxes(self, bundle: Bundle) -> list[np.ndarray]:
        if bundle.objects is None or bundle.objects.boxes is None:
            raise ValueError('it looks at the boxes, but the batch has no "boxes"')
        boxes = bundle.objects.boxes.after(self.so_far)
        shown = in_sight(boxes.shares, bundle.objects.min_visibility)
        return in_pieces(boxes.bounds()[shown], np.bincount(boxes.owners[shown], minlength=len(self.on)))

    def _masks(self, bundle: Bundle, backend: str) -> list:
        found = [target for target in bundle.targets.values() if isinstance(target, Masks)]
        if not found:
            raise ValueError('it looks at the mask, but the batch has no "mask" or "instance_masks"')
        masks = copy.copy(min(found, key=lambda target: isinstance(target, InstanceMasks)))
        if self.moved:
            masks.move(self.so_far, backend, 0)
        return masks.each()
