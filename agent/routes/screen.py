"""From the player's position in RAM to its place in the picture, found by where the picture changes as it moves."""

import numpy as np
from numpy.typing import NDArray

from agent.emulator.atari import FRAME_SHAPE
from agent.routes.wandering import Wanderings

_PIXELS_PER_UNIT = (FRAME_SHAPE[1] / 160, FRAME_SHAPE[0] / 210)
_SCALES = (1, -1, 2, -2)
"""Games count from either edge, in dots and lines or in pairs of them."""
_MOVES = 1_000
_BLUR = (1, 2, 3, 4, 3, 2, 1)
_HALF_WIDTH = 5


def screen_places(wanderings: Wanderings) -> NDArray[np.float32]:
    """The player's x and y in each labelled stack's newest frame."""
    positions = wanderings.positions
    moves = np.flatnonzero(np.diff(positions, axis=0).any(axis=1) & (np.diff(wanderings.newest) == 1)) + 1
    moves = moves[:: 1 + len(moves) // _MOVES]
    stacks = wanderings.stacks(moves)
    changed = stacks[:, -1] != stacks[:, -2]
    move, y, x = np.nonzero(changed)
    # Each picture has one vote, however much of it changes.
    votes, rows, axes = 1 / changed.sum(axis=(1, 2))[move], moves[move], []
    for pixels, unit in zip((x, y), _PIXELS_PER_UNIT, strict=True):
        # Along an axis that RAM does not follow, the player stays put.
        guesses = [0.0 * positions[:, 0], *(scale * unit * column for column in positions.T for scale in _SCALES)]
        tallies = [_commonest(pixels - guess[rows], votes) for guess in guesses]
        best = max(range(len(guesses)), key=lambda number: tallies[number][0])
        axes.append(guesses[best] + tallies[best][1])
        votes = votes * (np.abs(pixels - axes[-1][rows]) < _HALF_WIDTH)
    return np.stack(axes, axis=1, dtype=np.float32)


def _commonest(offsets: NDArray[np.float64], votes: NDArray[np.float64]) -> tuple[float, float]:
    """The most votes near one offset, and that offset."""
    least = np.floor(offsets.min(initial=0))
    tally = np.convolve(np.bincount(np.rint(offsets - least).astype(int), votes, minlength=len(_BLUR)), _BLUR, "same")
    return tally.max(), least + tally.argmax()
