"""A policy, worked out for the models at hand."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from augtta.tta import cutting
from augtta.tta.members import Member
from augtta.tta.policy import Policy
from augtta.tta.stopping import Spread
from augtta.tta.views import View, informative_order, views_of


@dataclass(frozen=True, eq=False)
class Setting:
    """S steps, the most informative first. In a step, all M members see one view under one draw of their noise."""

    policy: Policy
    views: Sequence[Sequence[View]]
    """For each member, in the order of a round of steps."""
    order: np.ndarray
    """(S,) each step's view, counted as the policy lists them."""
    weights: np.ndarray
    """(S,M), which sum to 1."""
    noisy: bool
    spread: Spread = field(default_factory=Spread)
    """What early exit has measured of these views."""

    @staticmethod
    def of(policy: Policy, members: Sequence[Member], spatial: bool, samples: int | None) -> "Setting":
        parts = [[views_of(part, member.preprocessing, spatial) for part in policy.views] for member in members]
        order: list[int] = []
        for part in parts[0]:
            order += [len(order) + index for index in informative_order(part)]
        if policy.weights is not None and len(policy.weights) != len(order):
            raise ValueError(f"In this task the set has {len(order)} views. To weight them, list them as Views.")
        listed = [[view for part in own for view in part] for own in parts]
        if not spatial:
            for member, views in zip(members, listed, strict=True):
                member.check_sizes(views)
        steps = np.tile(order, samples or 1)
        weights = np.array(policy.weights or np.ones(len(order)))[steps, None] * [member.share for member in members]
        noisy = bool(samples) or any(member.random for member in members)
        return Setting(
            policy, [[own[index] for index in order] for own in listed], steps, weights / weights.sum(), noisy
        )

    def rows(self, sizes: np.ndarray, prepared: bool) -> np.ndarray:
        """(B,S,M,columns): the pictures of images of (B,2) sizes."""
        rows = np.stack([cutting.picture_rows(views, sizes, prepared) for views in self.views], 2)
        rows[..., cutting.MEMBER] = np.arange(len(self.views))
        if self.noisy:
            rows = np.tile(rows, (1, len(self.order) // rows.shape[1], 1, 1))
            rows[..., cutting.SAMPLE] = np.arange(self.weights.size).reshape(self.weights.shape)
        return rows
