"""Batches for the learner, from demonstrations, the agent's own play, or both."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent.learning.demo_replay import DemoReplay
from agent.learning.methods import IMITATION_FADE_UPDATES, Learning, ramp
from agent.learning.replay import OnlineReplay, Replay
from agent.learning.state import State
from agent.learning.sum_tree import Slots
from agent.learning.transitions import NO_ACTION, Inputs, RewardRule
from auxreward.manifest import Values

BATCHES_PER_DRAW = 4
"""Drawing costs mostly by the call, and a target network is quicker on more stacks at once."""
_GOOD_PACE = (0.7, 3.0)
"""Waypoints a step. The demonstrator makes 1, and much more is a misreading."""
_STEPS_TO_SURVIVE = 16
"""A fatal jump keeps the pace too, until it lands. Some games take the life only long after that."""


class Batches(NamedTuple):
    """The first axis is the batch."""

    stacks: Inputs
    actions: NDArray[np.int64]
    demonstrated: NDArray[np.bool_]
    favoured: NDArray[np.int64]
    """The action that the margin loss favours."""
    imitation: Values
    """That loss's weight."""
    slots: Slots
    weights: Values
    """Importance-sampling weights, of which the largest is 1."""
    written: int
    """How far the ring had turned at the draw."""


class Outlook(NamedTuple):
    """What the targets are made from. The third axis is the horizon: 1-step if in use, then n-step."""

    stacks: Inputs
    returns: Values
    discounts: Values


class Sampler:
    def __init__(self, settings: Learning, demos: DemoReplay | None, own: OnlineReplay | None, seed: int) -> None:
        assert settings.discount is not None and settings.batch_size and settings.final_imitation_share is not None
        self.demo_share: float | None = None
        """The demonstrations' part of each batch. Without one they compete by priority."""
        self._settings = settings
        self._demos = demos
        self._own = own
        self._random = np.random.default_rng(seed)
        self._horizons = [1, settings.n_step] if settings.one_step_loss else [settings.n_step]
        self._discount = settings.discount
        self._batch_size = settings.batch_size
        self._final_imitation_share = settings.final_imitation_share

    @property
    def can_draw(self) -> bool:
        return self._demos is not None or (self._own is not None and self._own.tree.total > 0)

    def draw(self, rule: RewardRule, updates: int) -> tuple[Batches, Outlook]:
        settings = self._settings
        total = BATCHES_PER_DRAW * self._batch_size
        demo_count = self._demo_count(total)
        counts = [(self._demos, demo_count), (self._own, total - demo_count)]
        drawn = [(replay, replay.draw(count, self._random)) for replay, count in counts if replay and count]
        beta = ramp(settings.priority_beta, 1.0, updates, settings.anneal_updates)
        fade = ramp(1.0, self._final_imitation_share, updates, IMITATION_FADE_UPDATES)
        # Dealt out like cards, so that each batch spans both sources and the whole of each.
        order = np.arange(total).reshape(-1, BATCHES_PER_DRAW).T
        actions, demonstrated, favoured, imitation, slots, returns, discounts, next_slots = (
            np.concatenate(column)[order]
            for column in zip(*(self._read(replay, slots, rule, fade) for replay, slots in drawn), strict=True)
        )
        stacks, next_stacks = (self._stacks(each, demonstrated) for each in (slots, next_slots))
        weights, written = self._weights(drawn, beta)[order], self._own.written if self._own else 0
        batches = Batches(stacks, actions, demonstrated, favoured, imitation, slots, weights, written)
        return batches, Outlook(next_stacks, returns, discounts)

    def prioritize(self, batches: Batches, errors: Values) -> None:
        """`errors` has a row for each of the first batches."""
        slots, demonstrated = batches.slots[: len(errors)], batches.demonstrated[: len(errors)]
        if self._demos:
            self._demos.prioritize(slots[demonstrated], errors[demonstrated])
        if self._own:
            own = ~demonstrated & ~self._own.overwritten(slots, since=batches.written)
            self._own.prioritize(slots[own], errors[own])

    def _demo_count(self, total: int) -> int:
        if self._demos is None:
            return 0
        if self._own is None or self._own.tree.total == 0:
            return total
        if self.demo_share is not None:
            return round(total * self.demo_share)
        return self._random.binomial(total, self._demos.tree.total / (self._demos.tree.total + self._own.tree.total))

    def _read(self, replay: Replay, slots: Slots, rule: RewardRule, fade: float) -> tuple[np.ndarray, ...]:
        settings = self._settings
        table, life_ends = replay.table, settings.life_ends_return
        horizons = [table.returns(slots, steps, self._discount, rule, life_ends=life_ends) for steps in self._horizons]
        outlook = (np.stack(column, axis=1) for column in zip(*horizons, strict=True))
        favoured = table.actions[slots]
        if replay is self._demos:
            imitation = np.float32(fade * settings.margin_weight) * table.imitated[slots]
        else:
            reached = table.progress[horizons[-1].slots]
            pace = (reached - table.progress[slots]) / settings.n_step
            kept_pace = (pace >= _GOOD_PACE[0]) & (pace <= _GOOD_PACE[1])
            if kept_pace.any():
                later = table.way_ahead(slots, max(_STEPS_TO_SURVIVE, settings.n_step), life_ends=True)
                kept_pace &= later.goes_on & (table.progress[later.ends] >= reached)
            imitation = np.float32(fade * settings.self_imitation) * kept_pace
            # To the discounted return, standing before a hazard for good is better than a likely death. Not to a score.
            if self._demos and len(stalled := np.flatnonzero(table.stalled[slots])):
                advice = self._demos.advice(table.progress[slots[stalled]])
                advised = stalled[advice != NO_ACTION]
                favoured[advised], imitation[advised] = advice[advice != NO_ACTION], settings.stall_imitation
        return table.actions[slots], np.full(len(slots), replay is self._demos), favoured, imitation, slots, *outlook

    def _stacks(self, slots: Slots, demonstrated: NDArray[np.bool_]) -> Inputs:
        """Each frame is copied once, straight to its place. In a batch the demonstrations come first."""
        replays = list(self._replays().values())
        for each in replays:
            each.look()
        table = replays[0].table
        stacks: Inputs = np.empty_like(table.seen, shape=(*slots.shape, table.depth, *table.seen.shape[1:]))
        for batch, demo_count in enumerate(demonstrated.sum(axis=1)):
            for replay, rows in ((self._demos, slice(demo_count)), (self._own, slice(demo_count, None))):
                if replay:
                    replay.table.inputs(slots[batch, rows], out=stacks[batch, rows])
        return stacks

    def _weights(self, drawn: Sequence[tuple[Replay, Slots]], beta: float) -> Values:
        groups = [replay.tree.weights[slots] for replay, slots in drawn]
        if self.demo_share is None:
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
