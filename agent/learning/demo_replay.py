"""Demonstrations as a source of batches."""

import numpy as np

from agent.demonstrations.dataset import Demonstrations
from agent.emulator.games import NOOP
from agent.learning.eye import Eye
from agent.learning.methods import Learning
from agent.learning.replay import Replay
from agent.learning.sum_tree import Slots
from agent.learning.transitions import NO_ACTION, Transitions
from agent.routes.journey import Journey
from auxreward.manifest import Values

_LEAST_GAIN = 0.4


class DemoReplay(Replay):
    """With a journey, its steps alone."""

    def __init__(
        self, demos: Demonstrations, journey: Journey | None, settings: Learning, eye: Eye | None = None
    ) -> None:
        table = Transitions.of_demonstrations(demos)
        if journey:
            table.ready[:] = False
            table.ready[journey.slots[:-1]] = True
        table.imitated[:] = table.ready
        super().__init__(table, alpha=settings.priority_alpha, floor=settings.demo_priority_floor, eye=eye)
        self.journey = journey
        if journey:
            self._looked_at, self.written = int(journey.slots[0]), int(journey.slots[-1]) + 1

    def set_progress(self, progress: Values | None) -> None:
        """Take the journey's progress, and imitate only its steps that gain some: a copied pause may never end."""
        assert self.journey is not None
        table, slots = self.table, self.journey.slots
        if progress is None:
            table.progress[slots], table.imitated[slots[:-1]] = 0.0, True
            return
        table.progress[slots] = progress
        gains = table.gains(slots[:-1])
        # A press may take until the next step to show.
        two_step_gains = gains + np.append(gains[1:], 0)
        is_idle = np.asarray(self.journey.actions == NOOP)
        table.imitated[slots[:-1]] = np.where(is_idle, gains, two_step_gains) >= _LEAST_GAIN

    def advice(self, progress: Values) -> Slots:
        """The action of the imitated step that is nearest to each of these waypoints, or NO_ACTION off the route."""
        table, shown = self.table, np.flatnonzero(self.table.imitated)
        if not (len(shown) and table.progress[shown].any()):
            return np.full(len(progress), NO_ACTION)
        nearest = shown[np.abs(table.progress[shown] - progress[:, None]).argmin(axis=1)]
        return np.where(progress < 0, NO_ACTION, table.actions[nearest])
