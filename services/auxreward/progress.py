"""From a model's `progress`, which is a place on a route, to a reward for moving along it."""

import math
from typing import Final, NamedTuple, Self

import numpy as np

from auxreward.manifest import Values

OFF_ROUTE: Final = -100
"""The progress of a picture that is not from the route."""

_REACH: Final = 48.0
_SETBACK_OF_DEATH: Final = 128.0
_LONGEST_STRIDE: Final = 12
_COST_OF_LEAPING: Final = 1
_COST_OF_LEAVING: Final = 3


class Track(NamedTuple):
    """Where one game's player was last seen. A reading far from there is of a room that looks like another."""

    waypoint: float = 0.0
    reach: float = math.inf
    setback: float = 0.0
    """How much further back than that it may be. A lost life puts the player back, and never ahead."""

    def follow(self, reading: float, *, life_lost: bool = False) -> tuple[float, Self]:
        """The progress to believe, and the track for the next step."""
        setback = _SETBACK_OF_DEATH if life_lost else self.setback
        if reading < 0 or not -self.reach - setback <= reading - self.waypoint <= self.reach:
            return OFF_ROUTE, self._replace(reach=self.reach + 1, setback=setback)
        reach = _REACH if self.reach == math.inf else max(_REACH, 0.9 * self.reach)
        # That happens only after a while of dying, so the setback narrows slowly.
        return reading, self._replace(waypoint=reading, reach=reach, setback=max(0.0, setback - 2))


def progress_gain(before: Values, after: Values) -> Values:
    """The waypoints gained in one step. Going back costs what going on pays, so pacing up and down earns nothing."""
    stride = after - before
    # A leap is a lost life, or a room taken for one that looks like it. If it were free, it could close a paid loop.
    gain: Values = np.where(np.abs(stride) <= _LONGEST_STRIDE, stride, -_COST_OF_LEAPING)
    gain += _COST_OF_LEAVING * ((before < 0).astype(np.float32) - (after < 0))
    return gain
