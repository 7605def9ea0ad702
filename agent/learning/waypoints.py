"""Progress as classification: each class is a short stretch of the route, and the last is "off it"."""

import numpy as np
from numpy.typing import NDArray

from agent.routes.gauges import Score
from agent.routes.wandering import Wanderings
from auxreward.manifest import Frames, Values
from auxreward.progress import OFF_ROUTE

_WAYPOINTS_PER_CLASS = 4
NEIGHBOURHOOD = 2 * _WAYPOINTS_PER_CLASS
_BLURS_AND_SHARES = ((2.5, 0.9), (20.0, 0.1))
"""The wide bell makes a near miss better than a far one."""


def class_centres(route_length: int) -> Values:
    return np.append(np.arange(0, route_length + _WAYPOINTS_PER_CLASS, _WAYPOINTS_PER_CLASS), OFF_ROUTE).astype(
        np.float32
    )


def draw_examples(
    wanderings: Wanderings,
    score: Score,
    among: NDArray[np.int64],
    centres: Values,
    count: int,
    random: np.random.Generator,
) -> tuple[Frames, Values]:
    """Stacks, and for each a bell over the classes around its waypoint."""
    from scipy.special import softmax  # Phase two imports this module, and should not wait for SciPy.

    chosen = random.choice(among, count)
    squares = (centres - wanderings.waypoints[chosen, None].astype(np.float32)) ** 2
    bells = [share * softmax(-squares / (2 * blur**2), axis=1) for blur, share in _BLURS_AND_SHARES]
    score.scramble(stacks := wanderings.stacks(chosen), wanderings.frames, random)
    return stacks, np.sum(bells, axis=0)
