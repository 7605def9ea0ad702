"""Scores, summed up."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from auxreward.files import write_atomically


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


def store_evaluation(run: Path, result: Evaluation) -> None:
    text = result.model_dump_json(indent=2).encode()
    (run / "evaluations").mkdir(exist_ok=True)
    write_atomically(run / "evaluations" / f"{result.protocol}-{hashlib.sha256(text).hexdigest()[:8]}.json", text)


def read_evaluations(model: Path) -> list[Evaluation]:
    """What its run folder has stored about this very file."""
    if not model.exists():
        return []
    digest = hashlib.sha256(model.read_bytes()).hexdigest()
    stored = (
        Evaluation.model_validate_json(path.read_bytes()) for path in sorted(model.parent.glob("evaluations/*.json"))
    )
    return [result for result in stored if result.digest == digest]


def mean_interval(values: Sequence[float]) -> tuple[float, float]:
    if len(set(values)) == 1:
        return values[0], values[0]
    from scipy.stats import bootstrap  # It takes a second to import.

    interval = bootstrap([values], np.mean, method="percentile", rng=np.random.default_rng(0)).confidence_interval
    return float(interval.low), float(interval.high)
