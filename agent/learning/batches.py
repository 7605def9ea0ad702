"""Batches for the learner, from demonstrations, the agent's own play, or both."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent.learning.methods import DEFAULT_DISCOUNT, Learning, ramp
from agent.learning.replay import Replay
from agent.learning.state import State
from agent.learning.sum_tree import Slots
from agent.learning.transitions import RewardRule
from auxreward.manifest import Frames, Values


class Batch(NamedTuple):
    stacks: Frames
    actions: NDArray[np.int64]
    demonstrated: NDArray[np.bool_]
    next_stacks: Frames
    """This and the next two have an axis for the horizons after the batch's: 1-step first if in use, then n-step."""
    returns: Values
    discounts: Values
    weights: Values
    """Importance-sampling weights, of which the largest is 1."""


Drawn = list[tuple[Replay, Slots]]


class Sampler:
    """`demo_share` fixes the demonstrations' part of each batch. Without it they compete by priority."""

    def __init__(
        self, settings: Learning, demos: Replay | None, own: Replay | None, demo_share: float | None, seed: int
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

    def draw(self, rule: RewardRule, updates: int) -> tuple[Batch, Drawn]:
        settings, demo_count = self._settings, self._demo_count()
        counts = [(self._demos, demo_count), (self._own, settings.batch_size - demo_count)]
        drawn = [(replay, replay.draw(count, self._random)) for replay, count in counts if replay and count]
        stacks, actions, demonstrated, next_stacks, returns, discounts = (
            np.concatenate(column) if len(column) > 1 else column[0]
            for column in zip(*(self._read(replay, slots, rule) for replay, slots in drawn), strict=True)
        )
        stacks, next_stacks = (random_shift(each, settings.shift, self._random) for each in (stacks, next_stacks))
        beta = ramp(settings.priority_beta, 1.0, updates, settings.priority_beta_updates)
        return Batch(stacks, actions, demonstrated, next_stacks, returns, discounts, self._weights(drawn, beta)), drawn

    @staticmethod
    def prioritize(drawn: Drawn, errors: Values) -> None:
        for replay, slots in drawn:
            replay.prioritize(slots, errors[: len(slots)])
            errors = errors[len(slots) :]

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
        demonstrated = np.full(len(slots), replay is self._demos)
        return table.stacks(slots), table.actions[slots], demonstrated, table.stacks(next_slots), returns, discounts

    def _weights(self, drawn: Drawn, beta: float) -> Values:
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
    down, right = random.integers(2 * most + 1, size=2)
    height, width = stacks.shape[-2:]
    padded = np.pad(stacks, [(0, 0)] * (stacks.ndim - 2) + [(most, most)] * 2, mode="edge")
    return np.ascontiguousarray(padded[..., down : down + height, right : right + width])
