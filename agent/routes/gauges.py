"""The lives, the clock and the score at the edge of the screen, which a network should not lean on.

In a demonstration they give its progress away. An agent is slower, dies elsewhere and scores a little more or
less, so they would mislead it.
"""

import numpy as np
from numpy.typing import NDArray

from agent.routes.journey import Journey
from auxreward.manifest import Frames

_PLAYFIELD = slice(16, 76)
_STEPS_PER_TICK = 20
_STEPS_TO_DIE = 40
_STEPS_TO_SHOW = 4
_SHARE_OF_REWARDS_SHOWN = 0.8
_SHARE_SCRAMBLED = 0.6


def visible_pixels(journey: Journey) -> NDArray[np.bool_]:
    """The playfield, and what tells places apart at its edges, such as the score and things carried."""
    frames = journey.frames
    is_dying = np.convolve(journey.episode.life_lost[: journey.steps], np.ones(2 * _STEPS_TO_DIE), "same") > 0
    visible = np.array((frames[1:] != frames[:-1])[~is_dying[: journey.steps]].any(axis=0))
    seconds = frames[::_STEPS_PER_TICK]
    ticks = (seconds[1:] != seconds[:-1]).any(axis=2).mean(axis=0)
    # A digit's outer rows may be the same for several of its values.
    visible[_widened(ticks > 0.85, by=1) | (_widened(ticks > 0.85, by=2) & (ticks > 0.5))] = False
    visible[_PLAYFIELD] = True
    return visible


class Score:
    """Where the score is shown. Its first digits tell one pass through a room from the next, so it is not hidden."""

    def __init__(self, journey: Journey) -> None:
        frames, rewarded = journey.frames, np.flatnonzero(journey.episode.rewards[: journey.steps] > 0)
        later, visible = frames.take(rewarded + _STEPS_TO_SHOW, axis=0, mode="clip"), visible_pixels(journey)
        visible[_PLAYFIELD] = False
        rows = ((frames[rewarded] != later) & visible).any(axis=2).sum(axis=0) > _SHARE_OF_REWARDS_SHOWN * len(rewarded)
        self.columns = np.flatnonzero(visible[rows].any(axis=0))
        # Most digits share their first and last rows.
        self.rows = _widened(rows, by=2)

    def scramble(self, stacks: Frames, others: Frames, random: np.random.Generator) -> None:
        """Give some stacks the last digits of one of these other frames."""
        for stack in stacks if len(self.columns) else ():
            if random.random() < _SHARE_SCRAMBLED:
                first = random.choice(self.columns, 2).max()
                stack[:, self.rows, first:] = others[random.integers(len(others)), self.rows, first:]


def _widened(rows: NDArray[np.bool_], by: int) -> NDArray[np.bool_]:
    return np.convolve(rows, np.ones(2 * by + 1), "same") > 0
