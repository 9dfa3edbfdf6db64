"""What `TTA` asks of a task."""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from augtta.batch import ImageBatch
from augtta.checks import is_count, require
from augtta.devices import take_rows
from augtta.flip_pairs import Pairs, check_pairs, swapped
from augtta.models.outputs import ModelOutput
from augtta.models.wrappers import unwrap
from augtta.tta.batching import Job
from augtta.tta.clips import AXES
from augtta.tta.members import Member
from augtta.tta.merging import Merge
from augtta.tta.policy import BOX_MERGES, Policy
from augtta.tta.schedule import Schedule


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(abc.ABC):
    """What a model's output means. The fields are `TTA`'s options; a subclass sets what follows them.

    Attributes:
        links: the task's activations, and the `Merge.link` that each leads to.
        keys: where to look first for the main output, if the model returns a dict.
        options: which it takes of ``adaptive``, ``box_format``, ``classes``, ``pad_to`` and ``window``.
        spatial: whether its outputs have places in the image, so that each view must be undone.
    """

    activation: str
    output: int | str | None
    merge: str | None
    classes: Sequence[int] | None
    window: tuple[int, int] | None
    overlap: float
    pad_to: int
    flip_pairs: Pairs | None
    coordinates: str | None
    iou: float
    min_score: float
    box_format: str | None = None
    clips: str | None = None

    links: ClassVar[Mapping[str, str]]
    keys: ClassVar[Sequence[str]] = ()
    options: ClassVar[Sequence[str]] = ()
    spatial: ClassVar[bool] = False
    default_views: ClassVar[str] = "10crop"
    exportable: ClassVar[bool] = True
    sided: ClassVar[bool] = False
    """Whether a mirrored view needs ``flip_pairs``."""

    def __post_init__(self) -> None:
        valid_padding = self.pad_to == 1 or ("pad_to" in self.options and is_count(self.pad_to, 4096))
        activations = f"one of {', '.join(self.links)} in this task"
        require(
            ("activation", self.activation, self.activation in self.links, activations),
            ("classes", self.classes, self.classes is None or "classes" in self.options, "for classification"),
            ("window", self.window, self.window is None or "window" in self.options, "for maps and boxes"),
            ("overlap", self.overlap, 0 <= self.overlap <= 0.9, "a share of the window, from 0 to 0.9"),
            ("pad_to", self.pad_to, valid_padding, "1 to 4096, in a spatial task"),
            ("coordinates", self.coordinates, self.coordinates in (None, "pixels", "relative"), "pixels or relative"),
            ("iou", self.iou, 0 < self.iou < 1, "between 0 and 1"),
            ("min_score", self.min_score, 0 <= self.min_score < 1, "at least 0 and below 1"),
            ("box_format", self.box_format, self.box_format is None or "box_format" in self.options, "for detection"),
            ("clips", self.clips, self.clips in (None, *AXES), f"the axes that the model takes, {' or '.join(AXES)}"),
        )
        check_pairs(() if self.flip_pairs is None else self.flip_pairs)

    def unswapped(self, mirrored: Tensor) -> Tensor:
        """A mirrored view's values, with left and right in their places along axis 1 again."""
        if self.flip_pairs is None and self.sided:
            raise ValueError(
                "A mirror swaps left and right. Pass flip_pairs=[(left, right), ...], or () if there are none."
            )
        if self.flip_pairs is None or not len(self.flip_pairs):
            return mirrored
        return take_rows(mirrored, swapped(self.flip_pairs, mirrored.shape[1]), axis=1)

    def check_model(self, model: nn.Module) -> None:  # noqa: B027
        """Refuse a model that says it is for another task."""

    def policy_of(self, views: Any, adaptive: bool | float | None) -> Policy:
        """The policy that `TTA`'s arguments stand for."""
        return Policy.of(views).changed(self.merge, adaptive)

    def merge_of(self, policy: Policy) -> Merge:
        """How the policy merges in this task. Raises if it cannot."""
        link = self.links[self.activation]
        require(
            ("merge", policy.merge, policy.merge not in BOX_MERGES, "for probabilities, since there are no boxes"),
            ("window", policy.window, policy.window is None or "window" in self.options, "for maps and boxes"),
        )
        if link in ("none", "unit") and (policy.merge not in ("probs", "logits") or policy.temperature != 1):
            raise ValueError(
                f"Raw outputs are merged by their mean. merge={policy.merge!r} and temperatures need probabilities; "
                'for per-pixel logits, pass activation="softmax" or "sigmoid".'
            )
        if policy.threshold is not None and "adaptive" not in self.options:
            raise ValueError(
                "Early exit is for classification, where it can tell that more views would change nothing."
            )
        return Merge(link, policy.merge, policy.temperature)

    def entries(self, output: Any, member: Member) -> ModelOutput:
        """The member's output, with the entry that this task is about as its main one."""
        entries = ModelOutput.of(output, self.keys, self.output)
        link = self.links[self.activation]
        if self.output is None and link in ("softmax", "sigmoid") and entries.main not in (None, *self.keys):
            entries.check_main(unwrap(member.model), narrowest=2 if link == "softmax" else 1)
        return entries

    def read(self, scores: Tensor, member: Member) -> Tensor:
        """The main entry in float32: logits if the task merges probabilities."""
        return scores.float()

    def softmax_logits(self, scores: Tensor, member: Member) -> Tensor:
        """Logits, whether or not the member ends in a softmax."""

        def probe() -> Tensor:
            return self.entries(member.probe(), member).scores

        return member.activation.logits(scores, None if self.activation == "none" else probe)

    @abc.abstractmethod
    def job_length(
        self, sizes: np.ndarray, schedules: Sequence[Schedule], limit: Callable[[int], int], kept_bytes: int
    ) -> int:
        """How many of the images of these sizes the next job takes.

        ``limit`` says how many pictures of so many pixels go in a pass. The latest job had ``kept_bytes`` an image.
        """

    @abc.abstractmethod
    def jobs(self, images: ImageBatch, schedules: Sequence[Schedule], predict: bool) -> Sequence[Job]:
        """Jobs whose results, in turn, are those of the schedules: a prediction's fields if ``predict`` is true."""
