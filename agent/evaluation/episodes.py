"""The evaluation protocols."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from agent.emulator.atari import MAX_FRAMES, MAX_NOOPS, STICKY, Atari
from agent.emulator.games import FIRE, action_ids, waits_for_fire
from agent.evaluation.settings import Protocol
from auxreward.manifest import Frames, Manifest, Values

Policy: TypeAlias = Callable[[Frames], Values]

EPSILON = 0.001
_SIDE_BY_SIDE = 8


@dataclass(frozen=True)
class EpisodePlan:
    """Everything but the policy that decides an episode."""

    protocol: Protocol
    number: int
    seed: int
    max_frames: int = MAX_FRAMES
    for_tuning: bool = False
    """Draws from a stream of its own, so that no choice made in training has seen the reported episodes."""

    def start(self, atari: Atari) -> np.random.Generator:
        """Reset the game, and return the generator for exploration."""
        random = np.random.default_rng([self.seed, self.number, self.for_tuning])
        atari.sticky = STICKY if self.protocol == "sticky" else 0.0
        atari.max_frames = self.max_frames
        noops = 0 if self.protocol == "fixed" else 1 + self.number % MAX_NOOPS
        atari.reset(noops, seed=int(random.integers(2**63)))
        return random


@dataclass
class Episode:
    plan: EpisodePlan
    actions: list[int] = field(default_factory=list)
    """ALE's ids. They replay the episode from its plan's start."""
    score: float = 0.0
    stalled: bool = False
    """It reached the frame cap with the game still going."""


def play_episodes(policy: Policy, manifest: Manifest, plans: Sequence[EpisodePlan]) -> Iterator[Episode]:
    """Play several at a time, so that the policy works in batches. They are yielded as they end."""
    waiting = list(reversed(plans))
    players = [_Player(manifest, waiting.pop()) for _ in range(min(_SIDE_BY_SIDE, len(plans)))]
    while players:
        if undecided := [player for player in players if player.greedy is None]:
            q_values = policy(np.stack([player.atari.stack for player in undecided]))
            for player, action in zip(undecided, q_values.argmax(axis=1).tolist(), strict=True):
                player.greedy = action
        for player in [player for player in players if player.step()]:
            yield player.episode
            if waiting:
                player.begin(waiting.pop())
            else:
                players.remove(player)


class _Player:
    def __init__(self, manifest: Manifest, plan: EpisodePlan) -> None:
        self.atari = Atari(manifest.game)
        self._action_ids = action_ids(manifest.actions)
        self._gets_help = waits_for_fire(self.atari.game)
        self.begin(plan)

    def begin(self, plan: EpisodePlan) -> None:
        self.episode = Episode(plan)
        self.greedy: int | None = None
        self._random = plan.start(self.atari)
        # A stalled agent sees the same few stacks thousands of times, and its answers do not change.
        self._answers: dict[int, int] = {}
        self._seen = hash(self.atari.stack.tobytes())
        self._must_fire = self._gets_help

    def step(self) -> bool:
        """Returns whether the episode has ended."""
        assert self.greedy is not None
        exploring = self._random.random() < EPSILON
        column = int(self._random.integers(len(self._action_ids))) if exploring else self.greedy
        action = FIRE if self._must_fire else self._action_ids[column]
        self._answers[self._seen] = self.greedy
        step = self.atari.step(action)
        self.episode.actions.append(action)
        self.episode.score, self.episode.stalled = self.atari.score, step.truncated
        self._must_fire = self._gets_help and step.life_lost
        self._seen = hash(self.atari.stack.tobytes())
        self.greedy = self._answers.get(self._seen)
        return step.terminated or step.truncated
