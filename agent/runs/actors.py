"""The games that the agent plays in phase two. Players play on, and drills go back to just before their failures."""

from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

import numpy as np

from agent.emulator.atari import MAX_NOOPS, Atari, Snapshot, Step
from agent.emulator.games import action_ids, waits_for_fire
from agent.learning.replay import OnlineReplay
from agent.learning.state import State
from agent.learning.sum_tree import Slots
from agent.learning.transitions import NO_SLOT
from agent.runs.settings import InteractSettings
from agent.runs.stalls import StallRule, Watch

_STEPS_PER_SNAPSHOT = 8
_SNAPSHOTS_KEPT = 16
_STEPS_BEFORE_FAILURE = 8
_MOMENTS_TO_CHOOSE_FROM = 3
_SHARE_DRILLED_WHERE_STALLED = 0.3
_FAILURES_KEPT = 64
_DRILL_STEPS = 48
_VISIT_STEPS = 500
"""Games that start on the journey end soon, so that all of it gets its turn."""
_LONGEST_WHIM = 8
_LATEST_PAUSE = 16
_LONGEST_PAUSE = 32


class _Moment(NamedTuple):
    step: int
    slot: int
    snapshot: Snapshot

    def get_state(self) -> State:
        return {"step": self.step, "slot": self.slot, "snapshot": vars(self.snapshot)}


def _moments(states: list[State]) -> list[_Moment]:
    return [_Moment(state["step"], state["slot"], Snapshot(**state["snapshot"])) for state in states]


@dataclass
class _Episode:
    slot: int
    """Where the present observation is."""
    watch: Watch
    is_drill: bool
    is_whole: bool
    """It began at the game's true start, so its score means something."""
    must_fire: bool
    steps: int = 0
    last_motion: int = 0
    """Some games freeze for a while before they take a life."""
    whim: int = 0
    whim_steps: int = 0
    pause_from: int = 0
    pause_steps: int = 0
    recent: list[_Moment] = field(default_factory=list)


class Actors:
    def __init__(
        self,
        game: str,
        actions: Sequence[str],
        replay: OnlineReplay,
        settings: InteractSettings,
        *,
        demo_states: Sequence[Snapshot],
        stalls: StallRule,
        reward_unit: float,
    ) -> None:
        self._replay = replay
        self._settings = settings
        self._demo_moments = [_Moment(0, NO_SLOT, state) for state in demo_states]
        self._stalls = stalls
        self._reward_unit = reward_unit
        self._action_ids = action_ids(actions)
        self._random = np.random.default_rng([settings.seed, 1])
        helps = settings.fire_help and "FIRE" in actions and waits_for_fire(game)
        self._fire = actions.index("FIRE") if helps else None
        self._noop = actions.index("NOOP") if stalls.on_journey and "NOOP" in actions else None
        self._games = [Atari(game, sticky=settings.sticky) for _ in range(settings.envs)]
        self.players = max(1, round(settings.envs * (1 - settings.drill_share)))
        """How many of the games, from the first on, are never drills."""
        self._failures: deque[_Moment] = deque(maxlen=_FAILURES_KEPT)
        self._new_slots: list[int] = []
        self._episodes = [self._begin_episode(index) for index in range(settings.envs)]

    def slots(self) -> Slots:
        """The present observations."""
        return np.array([episode.slot for episode in self._episodes])

    def take_new_slots(self) -> Slots:
        """The observations made since the last call."""
        slots, self._new_slots = self._new_slots, []
        return np.array(slots, np.int64)

    def play(self, greedy: Slots, epsilon: float) -> list[float]:
        """One step in each of the first `len(greedy)` games. Returns the raw scores of the whole games that ended."""
        scores = []
        for index, (game, episode, best) in enumerate(zip(self._games, self._episodes, greedy.tolist(), strict=False)):
            if self._settings.drill_share and not episode.is_drill and episode.steps % _STEPS_PER_SNAPSHOT == 0:
                episode.recent = [
                    *episode.recent[1 - _SNAPSHOTS_KEPT :],
                    _Moment(episode.steps, episode.slot, game.save()),
                ]
            action, is_whim = self._choose(episode, best, epsilon)
            step = game.step(self._action_ids[action])
            episode.slot = self._replay.add_step(episode.slot, action, step, is_whim=is_whim)
            episode.steps += 1
            if not (episode.is_drill or step.life_lost or np.array_equal(*game.stack[-2:])):
                episode.last_motion = episode.steps
            episode.must_fire = step.life_lost
            self._new_slots.append(episode.slot)
            if self._has_ended(game, episode, step):
                scores += [game.score] if episode.is_whole else []
                self._episodes[index] = self._begin_episode(index)
        return scores

    def _choose(self, episode: _Episode, best: int, epsilon: float) -> tuple[int, bool]:
        if episode.must_fire and self._fire is not None:
            return self._fire, False
        if self._noop is not None and 0 <= episode.steps - episode.pause_from < episode.pause_steps:
            return self._noop, self._noop != best
        if episode.whim_steps == 0 and episode.is_drill and self._random.random() < self._settings.drill_epsilon:
            # Held for a while, since one step seldom leads anywhere new.
            episode.whim = int(self._random.integers(len(self._action_ids)))
            episode.whim_steps = int(self._random.integers(1, _LONGEST_WHIM + 1))
        if episode.whim_steps:
            episode.whim_steps -= 1
            return episode.whim, episode.whim != best
        if self._random.random() < epsilon:
            return int(self._random.integers(len(self._action_ids))), False
        return best, False

    def _has_ended(self, game: Atari, episode: _Episode, step: Step) -> bool:
        """Also notes a player's failure, for the drills."""
        is_over, has_failed = step.terminated or step.truncated, step.life_lost or step.reward <= -self._reward_unit
        if episode.is_drill:
            return is_over or has_failed or episode.steps == _DRILL_STEPS + episode.pause_steps
        if has_failed:
            self._note_failure(episode, by_step=episode.last_motion - _STEPS_BEFORE_FAILURE)
        verdict = self._stalls.judge(episode.watch, self._replay.table)
        if verdict == "stalled":
            # Most stalls begin with a wrong turn, or with something left behind.
            if self._random.random() < _SHARE_DRILLED_WHERE_STALLED:
                episode.recent = episode.recent[-1:]
            self._note_failure(episode, by_step=episode.watch.last_gain)
        return is_over or verdict != "going" or (not episode.is_whole and episode.steps == _VISIT_STEPS)

    def _note_failure(self, episode: _Episode, by_step: int) -> None:
        in_time = [moment for moment in episode.recent if moment.step <= by_step][-_MOMENTS_TO_CHOOSE_FROM:]
        if in_time := in_time or episode.recent[:1]:
            self._failures.append(in_time[self._random.integers(len(in_time))])
        episode.recent = []

    def _begin_episode(self, index: int) -> _Episode:
        game, random = self._games[index], self._random
        is_drill = index >= self.players and bool(self._failures)
        moments = self._failures if is_drill else self._demo_moments
        is_whole = not is_drill and not (moments and random.random() < self._settings.demo_starts)
        seed = int(random.integers(2**63))
        if is_whole:
            game.reset(noops=int(random.integers(1, MAX_NOOPS + 1)), seed=seed)
            slot = self._replay.begin_episode(game.stack[-1:])
        else:
            moment = moments[random.integers(len(moments))]
            game.restore(moment.snapshot, seed=seed)
            slot = self._replay.begin_episode(game.stack, copy_of=moment.slot)
        self._new_slots.append(slot)
        episode = _Episode(slot, Watch(slot), is_drill, is_whole, must_fire=is_whole)
        if is_drill and self._noop is not None and random.random() < self._settings.drill_pauses:
            episode.pause_from = int(random.integers(_LATEST_PAUSE))
            episode.pause_steps = round(_LONGEST_PAUSE ** random.random())
        return episode

    def get_state(self) -> State:
        episodes = [
            vars(each) | {"watch": asdict(each.watch), "recent": [one.get_state() for one in each.recent]}
            for each in self._episodes
        ]
        return {
            "random": self._random.bit_generator.state,
            "new_slots": self._new_slots,
            "episodes": episodes,
            "games": [vars(game.save()) for game in self._games],
            "failures": [moment.get_state() for moment in self._failures],
        }

    def set_state(self, state: State) -> None:
        self._random.bit_generator.state = state["random"]
        self._new_slots = state["new_slots"]
        self._episodes = [
            _Episode(**each | {"watch": Watch(**each["watch"]), "recent": _moments(each["recent"])})
            for each in state["episodes"]
        ]
        for game, each in zip(self._games, state["games"], strict=True):
            game.restore(Snapshot(**each))
        self._failures = deque(_moments(state["failures"]), _FAILURES_KEPT)
