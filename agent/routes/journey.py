"""The part of the demonstrations that is worth following step by step, if any is."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from agent.demonstrations.dataset import Demonstrations, EpisodeSteps
from agent.emulator.atari import FRAME_SKIP, Atari, Snapshot
from agent.emulator.games import action_ids
from auxreward.manifest import Frames

MOST_STEPS = 4_000
"""About as much as 500,000 steps of practice can master."""
STEPS_PER_STATE = 4
_STEPS_PAST_LAST_REWARD = 40
_LEAST_STEPS_PER_REWARD = 60
_LEAST_CHANGED_SHARE = 0.06


@dataclass(frozen=True)
class Journey:
    """The first `steps` steps of an episode."""

    game: str
    episode: EpisodeSteps
    actions: NDArray[np.uint8]
    frames: Frames
    """One for each step, and the last one's outcome."""

    @property
    def steps(self) -> int:
        return len(self.actions)

    @property
    def slots(self) -> NDArray[np.int64]:
        """Its places in `Demonstrations.frames`."""
        return self.episode.first_frame + np.arange(self.steps + 1)

    def replay(self) -> Iterator[Atari]:
        """The game before each step, and after the last."""
        atari = Atari(self.game)
        atari.reset(self.episode.noops)
        yield atari
        assert self.episode.frame_actions is not None
        log = self.episode.frame_actions[self.episode.noops :].tolist()
        for step in range(self.steps):
            atari.step_frames(log[step * FRAME_SKIP : (step + 1) * FRAME_SKIP])
            yield atari

    def states(self) -> list[Snapshot]:
        """The state before every `STEPS_PER_STATE`th step."""
        return [atari.save() for atari in islice(self.replay(), 0, None, STEPS_PER_STATE)]


def find_journey(demos: Demonstrations) -> Journey | None:
    """The best start of an episode, if it has a log, its rewards are far apart, and it crosses several screens."""
    replayable = [episode for episode in demos.episodes if episode.frame_actions is not None]
    if not replayable:
        return None
    best = max(replayable, key=lambda episode: episode.rewards[:MOST_STEPS].sum())
    rewarded = np.flatnonzero(best.rewards[:MOST_STEPS] > 0)
    steps = min(MOST_STEPS, rewarded[-1] + _STEPS_PAST_LAST_REWARD) if len(rewarded) else MOST_STEPS
    labels = np.array(action_ids(demos.actions), np.uint8)[best.actions]
    actions = (labels if best.ale_actions is None else best.ale_actions)[:steps]
    journey = Journey(demos.game, best, actions, demos.frames[best.first_frame : best.first_frame + len(actions) + 1])
    frames = journey.frames[::10]
    changed_share = (frames != np.median(frames, axis=0)).mean()
    is_sparse = journey.steps >= _LEAST_STEPS_PER_REWARD * max(1, len(rewarded))
    return journey if is_sparse and changed_share >= _LEAST_CHANGED_SHARE else None
