"""Prioritized replay (Schaul et al. 2016)."""

import numpy as np
from numpy.typing import NDArray

from agent.emulator.atari import FRAME_SHAPE, Step
from agent.learning.state import State
from agent.learning.sum_tree import Slots, SumTree
from agent.learning.transitions import NO_SLOT, Transitions
from auxreward.manifest import STACK_SHAPE, Frames, Values


class Replay:
    """Priorities over the ready slots of a table."""

    def __init__(self, table: Transitions, *, alpha: float, floor: float) -> None:
        self.table = table
        self.tree = SumTree(len(table.frames))
        self._alpha = alpha
        self._floor = floor
        self._highest = 1.0
        self.tree.set(np.flatnonzero(table.ready), self._highest)

    def draw(self, count: int, random: np.random.Generator) -> Slots:
        """One slot from each of `count` equal stretches of the total priority."""
        return self.tree.find((np.arange(count) + random.random(count)) / count)

    def prioritize(self, slots: Slots, errors: NDArray[np.floating]) -> None:
        priorities = (np.abs(errors, dtype=np.float64) + self._floor) ** self._alpha
        self._highest = float(priorities.max(initial=self._highest))
        self.tree.set(slots, priorities * self.table.ready[slots])

    def get_state(self) -> State:
        return {"priorities": self.tree.weights, "highest": self._highest}

    def set_state(self, state: State) -> None:
        self.tree.set(np.arange(len(state["priorities"])), state["priorities"])
        self._highest = state["highest"]


class OnlineReplay(Replay):
    """A ring of the agent's own play. A step is not drawn until `release` brings its served values."""

    def __init__(self, size: int, action_count: int, *, alpha: float, floor: float) -> None:
        # The system commits these pages only as they are written.
        frames = np.empty((size, *FRAME_SHAPE), np.uint8)
        super().__init__(Transitions(frames, action_count), alpha=alpha, floor=floor)
        self.written = 0

    @staticmethod
    def bytes_per_slot(action_count: int) -> int:
        one = OnlineReplay(1, action_count, alpha=1, floor=1)
        return one.table.frames.nbytes + one.tree.weights.nbytes + sum(c.nbytes for c in one.table.columns().values())

    def begin_episode(self, frame: Frames) -> int:
        slot = self._take_slot(frame)
        self.table.previous[slot] = slot
        return slot

    def add_step(self, slot: int, action: int, step: Step) -> int:
        """Record the step taken from `slot`, and return the slot of the observation that followed."""
        table, following = self.table, self._take_slot(step.frame)
        table.previous[following] = slot
        table.following[slot] = following
        table.actions[slot] = action
        table.game_rewards[slot] = step.reward
        table.life_lost[slot] = step.life_lost
        table.terminated[slot] = step.terminated
        return following

    def release(self, slots: Slots, served: Values | float) -> None:
        self.table.served[slots] = served
        self.table.ready[slots] = True
        self.tree.set(slots, self._highest)

    def overwritten(self, slots: Slots, *, since: int) -> NDArray[np.bool_]:
        """Which slots have been taken again since `written` stood at `since`."""
        return (slots - since) % len(self.table.frames) < self.written - since

    def _take_slot(self, frame: Frames) -> int:
        table = self.table
        slot = self.written % len(table.frames)
        if self.written >= len(table.frames):
            self._retire_stacks_that_show(slot)
        table.frames[slot] = frame
        table.following[slot] = NO_SLOT
        self.written += 1
        return slot

    def _retire_stacks_that_show(self, slot: int) -> None:
        retired = []
        for _ in range(STACK_SHAPE[0]):
            if self.table.ready[slot]:
                retired.append(slot)
            if (slot := self.table.following[slot]) == NO_SLOT:
                break
        if retired:
            self.table.ready[retired] = False
            self.tree.set(np.array(retired), 0.0)

    def get_state(self) -> State:
        """Without the frames, which a checkpoint writes once each."""
        columns = {name: column[: self.written] for name, column in self.table.columns().items()}
        priorities = self.tree.weights[: self.written]
        return super().get_state() | {"priorities": priorities, "columns": columns, "written": self.written}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.written = state["written"]
        for name, column in self.table.columns().items():
            column[: self.written] = state["columns"][name]
