"""Play, stored with each frame once."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from agent.demonstrations.dataset import Demonstrations
from agent.learning.eye import Sights
from agent.learning.sum_tree import Slots
from auxreward.manifest import STACK_SHAPE, Frames, Values
from auxreward.progress import progress_gain

NO_SLOT = NO_ACTION = -1

Inputs: TypeAlias = Frames | Sights
"""What a network is given of an observation: its four frames, or what an eye saw in them."""

RewardRule: TypeAlias = Callable[["Transitions", Slots], Values]
"""The reward to learn from, for these steps."""


class Returns(NamedTuple):
    rewards: Values
    """The discounted sum of the rewards on the way."""
    discounts: Values
    """The weight of the value at `slots`, which is 0 after an ending."""
    slots: Slots


class Way(NamedTuple):
    path: Slots
    """The first axis is the step."""
    counts: NDArray[np.bool_]
    """Which of those steps are on the way."""
    ends: Slots
    goes_on: NDArray[np.bool_]


class Transitions:
    """A slot holds one observation's newest frame and the step taken from it. Links join an episode's slots,
    so that several games can share the table. An episode's last slot has a frame and no step.
    """

    def __init__(self, frames: Frames, action_count: int) -> None:
        size = len(frames)
        self.frames = frames
        self.seen: Inputs = frames
        """The frames, or an eye's sights."""
        self.depth = STACK_SHAPE[0]
        """How many of those make an observation."""
        self.previous = np.zeros(size, np.int64)
        """An episode's first slot names itself, which pads its stack."""
        self.following = np.zeros(size, np.int64)
        self.actions = np.zeros(size, np.int64)
        self.game_rewards = np.zeros(size, np.float32)
        self.served = np.zeros((size, action_count), np.float32)
        self.progress = np.zeros(size, np.float32)
        self.whims = np.zeros(size, np.bool_)
        """The step was taken to explore, so earlier ones are not to blame for what follows."""
        self.imitated = np.zeros(size, np.bool_)
        """The margin loss applies."""
        self.stalled = np.zeros(size, np.bool_)
        """The step was one of many that got nowhere."""
        self.life_lost = np.zeros(size, np.bool_)
        self.terminated = np.zeros(size, np.bool_)
        self.ready = np.zeros(size, np.bool_)
        """The step, the served values at both its ends and the frames of its stack are all there."""

    @classmethod
    def of_demonstrations(cls, demos: Demonstrations) -> "Transitions":
        """The demonstrator's own choice stands in for the served values: 1 for that action, 0 for the others."""
        table = cls(np.asarray(demos.frames), len(demos.actions))
        for episode in demos.episodes:
            slots = episode.first_frame + np.arange(len(episode.actions))
            table.previous[episode.first_frame] = episode.first_frame
            table.previous[slots + 1] = slots
            table.following[slots] = slots + 1
            table.actions[slots] = episode.actions
            table.game_rewards[slots] = episode.rewards
            table.served[slots, episode.actions] = 1.0
            table.life_lost[slots] = episode.life_lost
            table.terminated[slots[-1:]] = episode.terminated
            table.ready[slots] = True
        return table

    def columns(self) -> dict[str, NDArray[np.generic]]:
        """Everything but the frames and sights."""
        return {name: column for name, column in vars(self).items() if name not in ("frames", "seen", "depth")}

    def stacks(self, slots: Slots, depth: int = STACK_SHAPE[0]) -> Frames:
        return self.frames.take(self._histories(slots, depth), axis=0)

    def inputs(self, slots: Slots, out: Any = None) -> Inputs:
        # NumPy's default mode would copy `out` once more.
        inputs: Inputs = self.seen.take(self._histories(slots, self.depth), axis=0, out=out, mode="clip")
        return inputs

    def _histories(self, slots: Slots, depth: int) -> Slots:
        history = [slots]
        for _ in range(depth - 1):
            history.append(self.previous[history[-1]])
        return np.stack(history[::-1], axis=-1)

    def mark_stalled(self, slot: int, steps: int) -> None:
        """The steps that led to `slot`."""
        for _ in range(steps):
            # A small ring may have turned over the stall's start.
            if self.following[self.previous[slot]] == slot:
                self.stalled[slot := int(self.previous[slot])] = True

    def gains(self, slots: Slots) -> Values:
        """The waypoints that these steps gained."""
        return progress_gain(self.progress[slots], self.progress[self.following[slots]])

    def returns(self, slots: Slots, steps: int, discount: float, rule: RewardRule, *, life_ends: bool) -> Returns:
        way = self.way_ahead(slots, steps, life_ends=life_ends)
        powers = discount ** np.arange(steps + 1, dtype=np.float32)
        total = (powers[:-1, None] * way.counts * rule(self, way.path)).sum(axis=0)
        return Returns(total, powers[way.counts.sum(axis=0)] * way.goes_on, way.ends)

    def way_ahead(self, slots: Slots, steps: int, *, life_ends: bool) -> Way:
        """Look `steps` ahead, or as far as the episode goes, its rewards have arrived and the agent had no whim."""
        ahead = [slots]
        for _ in range(steps - 1):
            ahead.append(self.following[ahead[-1]])
        path = np.stack(ahead)
        ended = self.terminated[path] | (self.life_lost[path] & life_ends)
        counts = np.ones(path.shape, np.bool_)
        counts[1:] = np.logical_and.accumulate(~ended[:-1] & self.ready[path[1:]] & ~self.whims[path[1:]])
        last = counts.sum(axis=0) - 1, np.arange(len(slots))
        return Way(path, counts, self.following[path[last]], ~ended[last])
