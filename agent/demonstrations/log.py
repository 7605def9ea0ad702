"""A per-frame action log as a file gives it, before any check."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agent.demonstrations.episode import Actions
from agent.emulator.games import action_ids, minimal_actions
from auxreward.errors import AuxRewardError

MAX_LOG_BYTES = 64 * 2**20
MAX_EPISODE_FRAMES = 1_000_000


@dataclass(frozen=True)
class Log:
    source: str
    actions: Actions
    rewards: NDArray[np.float64]
    """NaN where the file gives none."""
    noops: int | None = None
    """The idle frames before the agent's first step, if the file says."""


def check_length(source: str, frames: int) -> None:
    if frames == 0:
        raise AuxRewardError(f"{source} has no actions in it.")
    if frames > MAX_EPISODE_FRAMES:
        raise AuxRewardError(f"{source} has more than {MAX_EPISODE_FRAMES:,} frames, the limit for one episode.")


def from_minimal_indices(source: str, game: str, indices: NDArray[np.integer]) -> Actions:
    minimal = np.array(action_ids(minimal_actions(game)), np.uint8)
    if (outside := np.flatnonzero((indices < 0) | (indices >= len(minimal)))).size:
        raise AuxRewardError(
            f"{source} has action {indices[outside[0]]} at frame {outside[0]}, but the minimal action set of {game} "
            f"is 0 to {len(minimal) - 1}. The likely cause is the wrong game: check --game."
        )
    return minimal.take(indices)
