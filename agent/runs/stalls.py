"""When a game of phase two has stopped getting anywhere, judged by its rewards as they arrive."""

import math
from dataclasses import dataclass, field
from typing import Literal

from agent.learning.transitions import Transitions

_PATIENCE_WITH_PROGRESS = 80
_PATIENCE_WITHOUT = 400
_WAYPOINTS_PER_STRETCH = 6
_OFF_ROUTE_HASTE = 3
_STEPS_TO_DIE = 30


@dataclass
class Watch:
    slot: int
    """The first step of the episode that has not been judged."""
    steps: int = 0
    last_gain: int = 0
    """The step at which it last got anywhere."""
    idleness: int = 0
    stretches: list[int] = field(default_factory=list)
    """Those of the route that it has been on, in this life."""


@dataclass
class StallRule:
    on_journey: bool
    route_length: int | None

    def judge(self, watch: Watch, table: Transitions) -> Literal["going", "stalled", "arrived"]:
        """Marks the steps of a stall in the table."""
        patience = _PATIENCE_WITH_PROGRESS if self.route_length else _PATIENCE_WITHOUT if self.on_journey else math.inf
        while patience < math.inf and table.ready[slot := watch.slot]:
            watch.slot = int(table.following[slot])
            watch.steps += 1
            stretch = int(table.progress[slot] // _WAYPOINTS_PER_STRETCH)
            watch.idleness += _OFF_ROUTE_HASTE if stretch < 0 else 1
            if table.life_lost[slot]:
                watch.stretches, watch.last_gain, watch.idleness = [], watch.steps, -_OFF_ROUTE_HASTE * _STEPS_TO_DIE
            elif table.game_rewards[slot] > 0 or (stretch >= 0 and stretch not in watch.stretches):
                watch.stretches.append(stretch)
                watch.last_gain, watch.idleness = watch.steps, min(watch.idleness, 0)
        if watch.idleness < patience:
            return "going"
        furthest = _WAYPOINTS_PER_STRETCH * (max(watch.stretches, default=0) + 2)
        is_at_end = self.route_length and furthest > self.route_length
        if is_at_end:
            return "arrived"
        table.mark_stalled(watch.slot, watch.steps - watch.last_gain)
        return "stalled"
