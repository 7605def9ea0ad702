"""Demonstrations as a learner reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agent.demonstrations.actions import describe_mapping, nearest_columns
from agent.demonstrations.frames import first_frames, open_frames
from agent.demonstrations.notices import tell
from agent.demonstrations.store import Store
from auxreward.manifest import Frames


@dataclass(frozen=True)
class EpisodeSteps:
    """One episode of T steps at the agent's pace."""

    first_frame: int
    """Where its T + 1 frames start. Frame t is the newest one seen before action t, and a stack pads with frame 0."""
    actions: NDArray[np.int64]
    """Indices into `Demonstrations.actions`."""
    rewards: NDArray[np.float32]
    """The game's raw rewards."""
    life_lost: NDArray[np.bool_]
    terminated: bool
    """The last step ended the game. Otherwise the episode is cut short."""
    noops: int = 0
    ale_actions: NDArray[np.uint8] | None = None
    """`Atari.reset(noops)` and one `Atari.step` for each of these replay the episode. None if no steps can."""
    frame_actions: NDArray[np.uint8] | None = None
    """ALE's action for each emulator frame from the true start, which replays any episode that is not just pictures."""


@dataclass(frozen=True)
class Demonstrations:
    game: str
    actions: tuple[str, ...]
    digest: str
    """SHA-256 of the episodes and the action set."""
    frames: Frames
    """Read-only and memory-mapped. The episodes lie in it back to back, in order."""
    episodes: list[EpisodeSteps]


def load_demonstrations(folder: Path, actions: Sequence[str] | None = None) -> Demonstrations:
    """Open a folder, drawing any frames that its cache lacks. `actions` replaces its action set for this load."""
    store = Store(folder)
    with store.locked() as index:
        names = tuple(actions or index.action_set())
        columns = nearest_columns(names)
        episodes = [
            EpisodeSteps(
                first_frame,
                columns[episode.actions],
                episode.rewards,
                episode.life_lost,
                episode.terminated,
                episode.noops,
                episode.actions if episode.form == "replayable" else None,
                None if episode.form == "pictures" else episode.frame_actions(),
            )
            for episode, first_frame in zip(map(store.read, index.episodes), first_frames(index), strict=False)
        ]
        frames = open_frames(store, index)
    if mapping := describe_mapping(index.action_counts(), names):
        tell(mapping)
    return Demonstrations(index.game, names, index.digest(names), frames, episodes)
