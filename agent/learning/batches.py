"""Batches for the learner, from demonstrations, the agent's own play, or both."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent.learning.methods import DEFAULT_DISCOUNT, Learning, ramp
from agent.learning.replay import OnlineReplay, Replay
from agent.learning.state import State
from agent.learning.sum_tree import Slots
from agent.learning.transitions import RewardRule
from auxreward.manifest import Frames, Values


class Batch(NamedTuple):
    stacks: Frames
    actions: NDArray[np.int64]
    demonstrated: NDArray[np.bool_]
    slots: Slots
    weights: Values
    """Importance-sampling weights, of which the largest is 1."""
    written: int
    """How far the ring had turned at the draw."""


class Outlook(NamedTuple):
    """What a batch's targets are made from. The second axis is the horizon: 1-step if in use, then n-step."""

    stacks: Frames
    returns: Values
    discounts: Values


class Sampler:
    """`demo_share` fixes the demonstrations' part of each batch. Without it they compete by priority."""

    def __init__(
        self, settings: Learning, demos: Replay | None, own: OnlineReplay | None, demo_share: float | None, seed: int
    ) -> None:
        self._settings = settings
        self._demos = demos
        self._own = own
        self._demo_share = demo_share
        self._random = np.random.default_rng(seed)
        self._horizons = [1, settings.n_step] if settings.one_step_loss else [settings.n_step]
        self._discount = DEFAULT_DISCOUNT if settings.discount is None else settings.discount

    @property
    def can_draw(self) -> bool:
        return self._demos is not None or (self._own is not None and self._own.tree.total > 0)

    def draw(self, rule: RewardRule, updates: int) -> tuple[Batch, Outlook]:
        settings, demo_count = self._settings, self._demo_count()
        counts = [(self._demos, demo_count), (self._own, settings.batch_size - demo_count)]
        drawn = [(replay, replay.draw(count, self._random)) for replay, count in counts if replay and count]
        stacks, actions, demonstrated, slots, next_stacks, returns, discounts = (
            np.concatenate(column) if len(column) > 1 else column[0]
            for column in zip(*(self._read(replay, slots, rule) for replay, slots in drawn), strict=True)
        )
        stacks, next_stacks = (random_shift(each, settings.shift, self._random) for each in (stacks, next_stacks))
        beta = ramp(settings.priority_beta, 1.0, updates, settings.priority_beta_updates)
        written = self._own.written if self._own else 0
        batch = Batch(stacks, actions, demonstrated, slots, self._weights(drawn, beta), written)
        return batch, Outlook(next_stacks, returns, discounts)

    def prioritize(self, batch: Batch, errors: Values) -> None:
        if self._demos:
            self._demos.prioritize(batch.slots[batch.demonstrated], errors[batch.demonstrated])
        if self._own:
            own = ~batch.demonstrated & ~self._own.overwritten(batch.slots, since=batch.written)
            self._own.prioritize(batch.slots[own], errors[own])

    def _demo_count(self) -> int:
        size = self._settings.batch_size
        if self._demos is None:
            return 0
        if self._own is None or self._own.tree.total == 0:
            return size
        if self._demo_share is not None:
            return round(size * self._demo_share)
        return self._random.binomial(size, self._demos.tree.total / (self._demos.tree.total + self._own.tree.total))

    def _read(self, replay: Replay, slots: Slots, rule: RewardRule) -> tuple[np.ndarray, ...]:
        table, life_ends = replay.table, self._settings.life_ends_return
        horizons = [table.returns(slots, steps, self._discount, rule, life_ends=life_ends) for steps in self._horizons]
        returns, discounts, next_slots = (np.stack(column, axis=1) for column in zip(*horizons, strict=True))
        demonstrated, next_stacks = np.full(len(slots), replay is self._demos), table.stacks(next_slots)
        return table.stacks(slots), table.actions[slots], demonstrated, slots, next_stacks, returns, discounts

    def _weights(self, drawn: list[tuple[Replay, Slots]], beta: float) -> Values:
        groups = [replay.tree.weights[slots] for replay, slots in drawn]
        if self._demo_share is None:
            groups = [np.concatenate(groups)]
        return np.concatenate([(priorities.min() / priorities) ** beta for priorities in groups], dtype=np.float32)

    def _replays(self) -> dict[str, Replay]:
        return {name: replay for name, replay in (("demos", self._demos), ("own", self._own)) if replay}

    def get_state(self) -> State:
        replays = {name: replay.get_state() for name, replay in self._replays().items()}
        return {"random": self._random.bit_generator.state, **replays}

    def set_state(self, state: State) -> None:
        self._random.bit_generator.state = state["random"]
        for name, replay in self._replays().items():
            replay.set_state(state[name])


def random_shift(stacks: Frames, most: int, random: np.random.Generator) -> Frames:
    """Move the whole batch by one offset, repeating the edge. One offset keeps equal windows equal."""
    if not most:
        return stacks
    down, right = random.integers(-most, most + 1, size=2).tolist()
    # Rolled as one flat block, which is a single copy. What wraps around is then painted over.
    shifted = np.roll(stacks, down * stacks.shape[-1] + right)
    for lines, distance in ((np.moveaxis(shifted, -1, 0), right), (np.moveaxis(shifted, -2, 0), down)):
        from_edge = lines if distance > 0 else lines[::-1]
        for line in range(abs(distance)):
            from_edge[line] = from_edge[abs(distance)]
    return shifted
