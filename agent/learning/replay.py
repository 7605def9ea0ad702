"""Prioritized replay (Schaul et al. 2016)."""

import math

import numpy as np
from numpy.typing import NDArray

from agent.emulator.atari import FRAME_SHAPE, Step
from agent.learning.eye import Eye
from agent.learning.state import State
from agent.learning.sum_tree import Slots, SumTree
from agent.learning.transitions import NO_ACTION, NO_SLOT, Inputs, Transitions
from auxreward.manifest import STACK_SHAPE, Frames, Values
from auxreward.progress import Track

_FRAMES_PER_LOOK = 64
_RECENT_STEPS = 8_000


class Replay:
    """Priorities over the ready slots of a table."""

    def __init__(self, table: Transitions, *, alpha: float, floor: float, eye: Eye | None = None) -> None:
        self.table = table
        self.written = len(table.frames)
        self._eye = eye
        self._looked_at = 0
        if eye:
            table.seen = np.zeros((len(table.frames), eye.sight_size), eye.sight_type)
            table.depth = eye.sights_per_stack
        self.tree = SumTree(len(table.frames))
        self._alpha = alpha
        self._floor = floor
        self._highest = 1.0
        self.tree.set(np.flatnonzero(table.ready), self._highest)

    def look(self) -> None:
        """Show the eye the frames that are new. Not at the start, when a resumed run's has yet to be restored."""
        table = self.table
        if eye := self._eye:
            for first in range(self._looked_at, self.written, _FRAMES_PER_LOOK):
                slots = np.arange(first, min(first + _FRAMES_PER_LOOK, self.written)) % len(table.frames)
                table.seen[slots] = eye.look(table.stacks(slots, eye.frames_per_sight))[:, 0]
        self._looked_at = self.written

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
    """A ring of the agent's own play. A step is not drawn until `release` brings the served values of where it led."""

    def __init__(self, size: int, action_count: int, *, alpha: float, floor: float, eye: Eye | None = None) -> None:
        # The system commits these pages only as they are written.
        frames = np.empty((size, *FRAME_SHAPE), np.uint8)
        super().__init__(Transitions(frames, action_count), alpha=alpha, floor=floor, eye=eye)
        self.written = 0
        self.recent_share = 0.0
        """The part of each draw that is from the latest steps, so that a new failure is soon learned from."""
        self._tracks = np.zeros((size, len(Track._fields)), np.float32)
        self._led_from = np.zeros(size, np.int64)
        """The slot whose track each one's goes on from, or NO_SLOT."""

    @staticmethod
    def bytes_per_slot(action_count: int, eye: Eye | None) -> int:
        one = OnlineReplay(1, action_count, alpha=1, floor=1, eye=eye)
        return sum(each.nbytes for each in (one.tree.weights, *one.rings.values(), *one._columns().values()))

    @property
    def rings(self) -> dict[str, Inputs]:
        """What is written once for each slot, and never changes."""
        return {"frames": self.table.frames} | ({"sights": self.table.seen} if self._eye else {})

    def begin_episode(self, frames: Frames, copy_of: int = NO_SLOT) -> int:
        """`frames` are the first observation's, of which the oldest pads the stack. Returns its slot."""
        slot = self._take_slot(frames[0], after=None)
        for frame in frames[1:]:
            slot = self._take_slot(frame, after=slot)
        self._led_from[slot] = copy_of
        return slot

    def add_step(self, slot: int, action: int, step: Step, *, is_whim: bool = False) -> int:
        """Record the step taken from `slot`, and return the slot of the observation that followed."""
        table, following = self.table, self._take_slot(step.frame, after=slot)
        self._led_from[following] = slot
        table.whims[slot], table.stalled[slot] = is_whim, False
        table.actions[slot] = action
        table.game_rewards[slot] = step.reward
        table.life_lost[slot] = step.life_lost
        table.terminated[slot] = step.terminated
        return following

    def release(self, slots: Slots, served: Values | float = 0.0, progress: Values | None = None) -> Slots:
        """Take in these observations' served values, in the order of play. Returns the steps that are now whole."""
        table = self.table
        self.set_served(slots, served, progress)
        before = table.previous[slots]
        steps: Slots = before[(before != slots) & (table.actions[before] != NO_ACTION)]
        table.ready[steps] = True
        self.tree.set(steps, self._highest)
        return steps

    def set_served(self, slots: Slots, served: Values | float, progress: Values | None) -> None:
        """`slots` are in the order of play."""
        table = self.table
        table.served[slots], table.progress[slots] = served, 0.0
        for slot, reading in zip(slots.tolist(), [] if progress is None else progress.tolist(), strict=False):
            before = int(self._led_from[slot])
            track = Track(*self._tracks[before].tolist()) if self._age(before) > self._age(slot) else Track()
            life_lost = before != NO_SLOT and bool(table.life_lost[before])
            table.progress[slot], self._tracks[slot] = track.follow(reading, life_lost=life_lost)

    def draw(self, count: int, random: np.random.Generator) -> Slots:
        recent = self.oldest_first(_RECENT_STEPS if self.recent_share else 0)
        priorities = self.tree.weights[recent]
        if not priorities.any():
            return super().draw(count, random)
        chosen = random.choice(recent, int(count * self.recent_share), p=priorities / priorities.sum())
        return np.concatenate([super().draw(count - len(chosen), random), chosen])

    def oldest_first(self, most: float = math.inf) -> Slots:
        """The latest slots."""
        size = len(self.table.frames)
        return np.arange(self.written - int(min(most, size, self.written)), self.written) % size

    def _age(self, slot: int) -> int:
        return -1 if slot == NO_SLOT else (self.written - 1 - slot) % len(self.table.frames)

    def _columns(self) -> dict[str, NDArray[np.generic]]:
        return self.table.columns() | {"tracks": self._tracks, "led_from": self._led_from}

    def overwritten(self, slots: Slots, *, since: int) -> NDArray[np.bool_]:
        """Which slots have been taken again since `written` stood at `since`."""
        return (slots - since) % len(self.table.frames) < self.written - since

    def _take_slot(self, frame: Frames, after: int | None) -> int:
        table = self.table
        slot = self.written % len(table.frames)
        if self.written >= len(table.frames):
            self._retire_stacks_that_show(slot)
        table.frames[slot] = frame
        table.following[slot], table.actions[slot], self._led_from[slot] = NO_SLOT, NO_ACTION, NO_SLOT
        table.previous[slot] = slot if after is None else after
        if after is not None:
            table.following[after] = slot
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
        """Without the rings, whose slots a checkpoint writes once each."""
        self.look()
        columns = {name: column[: self.written] for name, column in self._columns().items()}
        priorities = self.tree.weights[: self.written]
        return super().get_state() | {"priorities": priorities, "columns": columns, "written": self.written}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.written = self._looked_at = state["written"]
        for name, column in self._columns().items():
            column[: self.written] = state["columns"][name]
