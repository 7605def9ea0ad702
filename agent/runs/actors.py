"""The games that the agent plays in phase two."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from agent.emulator.atari import MAX_NOOPS, Atari, Snapshot
from agent.emulator.games import action_ids, waits_for_fire
from agent.learning.replay import OnlineReplay
from agent.learning.state import State
from agent.learning.sum_tree import Slots
from agent.runs.settings import InteractSettings
from auxreward.manifest import Frames


class Actors:
    def __init__(self, game: str, actions: Sequence[str], replay: OnlineReplay, settings: InteractSettings) -> None:
        self._replay = replay
        self._action_ids = action_ids(actions)
        self._random = np.random.default_rng([settings.seed, 1])
        helps = settings.fire_help and "FIRE" in actions and waits_for_fire(game)
        self._fire = actions.index("FIRE") if helps else None
        self._games = [
            Atari(game, sticky=settings.sticky, seed=int(seed))
            for seed in self._random.integers(2**63, size=settings.envs)
        ]
        self.slots = np.zeros(settings.envs, np.int64)
        """Where each game's present observation is."""
        self._waiting = np.zeros(settings.envs, np.bool_)
        for index in range(settings.envs):
            self._begin_episode(index)

    def stacks(self) -> Frames:
        return np.stack([game.stack for game in self._games])

    def play(self, greedy: Slots, epsilon: float) -> list[float]:
        """One step in each of the first `len(greedy)` games. Returns the raw scores of the episodes that ended."""
        exploring = self._random.random(len(greedy)) < epsilon
        actions = np.where(exploring, self._random.integers(len(self._action_ids), size=len(greedy)), greedy)
        scores = []
        for index, (game, action) in enumerate(zip(self._games, actions.tolist(), strict=False)):
            if self._waiting[index] and self._fire is not None:
                action = self._fire
            step = game.step(self._action_ids[action])
            self.slots[index] = self._replay.add_step(self.slots[index], action, step)
            self._waiting[index] = step.life_lost
            if step.terminated or step.truncated:
                scores.append(game.score)
                self._begin_episode(index)
        return scores

    def _begin_episode(self, index: int) -> None:
        stack = self._games[index].reset(noops=int(self._random.integers(1, MAX_NOOPS + 1)))
        self.slots[index] = self._replay.begin_episode(stack[-1])
        self._waiting[index] = True

    def get_state(self) -> State:
        snapshots = [asdict(game.save()) for game in self._games]
        return {
            "random": self._random.bit_generator.state,
            "slots": self.slots,
            "waiting": self._waiting,
            "games": [each | {"console": np.frombuffer(each["console"], np.uint8)} for each in snapshots],
        }

    def set_state(self, state: State) -> None:
        self._random.bit_generator.state = state["random"]
        self.slots[:], self._waiting[:] = state["slots"], state["waiting"]
        for game, each in zip(self._games, state["games"], strict=True):
            game.restore(Snapshot(**each | {"console": each["console"].tobytes()}))
