"""A policy, worked out for the models at hand."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from augtta.tta.early_exit import Spread
from augtta.tta.members import Member
from augtta.tta.policy import Policy
from augtta.tta.view_table import MEMBER, SAMPLE, picture_rows
from augtta.tta.views import View, informative_order


@dataclass(frozen=True, eq=False)
class Schedule:
    """R rounds, the most informative first. In a round, all M members see one view under one sample of their noise."""

    policy: Policy
    views: Sequence[Sequence[View]]
    """For each member, in the order of the rounds."""
    order: np.ndarray
    """(R,) each round's view, counted as the policy lists them."""
    weights: np.ndarray
    """(R,M), which sum to 1."""
    areas: np.ndarray
    """(M,) the pixels of each member's own size, which is the unit of cost; 0 if it has none."""
    normalized: bool
    noisy: bool
    spread: Spread = field(default_factory=Spread)
    """What early exit has measured of these views."""

    @staticmethod
    def of(policy: Policy, members: Sequence[Member], spatial: bool, samples: int | None) -> "Schedule":
        order: list[int] = []
        for part in policy.views:
            order += [len(order) + index for index in informative_order(members[0].views([part], spatial))]
        if policy.weights is not None and len(policy.weights) != len(order):
            raise ValueError(f"In this task the set has {len(order)} views. To weight them, list them as Views.")
        listed = [member.views(policy.views, spatial) for member in members]
        rounds = np.tile(order, samples or 1)
        return Schedule(
            policy,
            views=[[views[index] for index in order] for views in listed],
            order=rounds,
            weights=round_weights(policy, rounds, np.array([member.share for member in members])),
            areas=np.array([np.prod(member.preprocessing.size or 0) for member in members]),
            normalized=members[0].cutter.normalized,
            noisy=bool(samples) or any(member.random for member in members),
        )

    def rows(self, sizes: np.ndarray) -> np.ndarray:
        """(B,R,M,columns): the pictures of images of (B,2) sizes."""
        rows = np.stack([picture_rows(views, sizes, self.normalized) for views in self.views], 2)
        rows[..., MEMBER] = np.arange(len(self.views))
        if self.noisy:
            rows = np.tile(rows, (1, len(self.order) // rows.shape[1], 1, 1))
            rows[..., SAMPLE] = np.arange(self.weights.size).reshape(self.weights.shape)
        return rows


def round_weights(policy: Policy, order: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(R,M) weights that sum to 1, from each round's view and each member's share."""
    weights = np.array(policy.weights or np.ones(len(order)))[order, None] * shares
    return weights / weights.sum()
