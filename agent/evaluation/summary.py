"""Scores, summed up."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from scipy.stats import bootstrap


class Evaluation(BaseModel):
    model: str
    digest: str
    game: str
    protocol: str
    seed: int
    max_frames: int
    episodes: int
    mean: float
    interval: tuple[float, float]
    """A 95% bootstrap interval for the mean."""
    median: float
    best: float
    stalled: float
    """The share of episodes that reached the frame cap."""
    scores: list[float]

    def __str__(self) -> str:
        return (
            f"{self.model} on {self.game}, {self.protocol} protocol, {self.episodes} episodes: "
            f"mean {self.mean:,.1f} (95% interval {self.interval[0]:,.1f} to {self.interval[1]:,.1f}), "
            f"median {self.median:,g}, best {self.best:,g}, stalled {self.stalled:.0%}"
        )


def mean_interval(values: Sequence[float]) -> tuple[float, float]:
    if len(set(values)) == 1:
        return values[0], values[0]
    interval = bootstrap([values], np.mean, method="percentile", rng=np.random.default_rng(0)).confidence_interval
    return float(interval.low), float(interval.high)
