"""The original play as the search sees it: where it was at each frame, and how far a state is from there."""

import pickle
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from ale_py import ALEInterface
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from agent.demonstrations.actions import nearest_columns
from agent.demonstrations.episode import Actions
from agent.emulator.atari import FRAME_SKIP
from agent.emulator.games import ALE_ACTIONS, NOOP, action_ids, power_on

Ram: TypeAlias = NDArray[np.uint8]
Costs: TypeAlias = NDArray[np.float32]

GRACE_FRAMES = 60
"""How much earlier or later than in the original a reward or a lost life may come."""

RAM_BYTES = 128
_PENALTY_SHARE = 0.02
_SAMPLES = 4
_NEAR_FRAMES = FRAME_SKIP - 1
_SIZE_OF_DIFFERENCE = np.minimum(np.arange(256), 256 - np.arange(256))
_TABLE_ROWS = np.arange(RAM_BYTES) * 256


class Waypoint(NamedTuple):
    """The state after a step."""

    action: int
    position: int
    gains: int
    losses: int
    waived: int
    """Rewards of the original that this route does without."""
    distance: float
    ram: Ram
    console: bytes


@dataclass(frozen=True)
class Track:
    """A position is a count of the original's frames. Each array goes on past `frames` by repeating its last item."""

    frames: int
    terminated: bool
    starts: list[Waypoint]
    """The true start after 0 to 3 idle frames, which set the phase of the agent's steps."""
    samples: list[Waypoint]
    """States spread over the original."""
    choices: Actions
    """The actions that the search may use."""
    actions: Actions
    ram: Ram
    usual_gain: float
    least_gains: NDArray[np.int64]
    most_losses: NDArray[np.int64]
    least_lives: NDArray[np.int64]
    most_lives: NDArray[np.int64]
    costs: Costs
    """By RAM byte, and by its difference from the original's, modulo 256."""
    place_bytes: NDArray[np.int64]
    """The bytes that move in small steps, as positions and timers do."""

    @classmethod
    def trace(cls, game: str, log: Actions, choices: tuple[str, ...]) -> "Track":
        ale = power_on(game)
        ram, lives, rewards = np.empty((len(log) + 1, RAM_BYTES), np.uint8), [ale.lives()], [0]
        starts = _idle_starts(ale)
        ale.getRAM(ram[0])
        consoles = dict.fromkeys([len(log) * part // (_SAMPLES + 1) + 1 for part in range(1, _SAMPLES + 1)], b"")
        for position, action in enumerate(log.tolist(), 1):
            rewards.append(ale.act(ALE_ACTIONS[action]))
            lives.append(ale.lives())
            ale.getRAM(ram[position])
            if position in consoles:
                consoles[position] = ale.cloneState().serialize()
        gains, losses = np.maximum(rewards, 0).cumsum(), -np.minimum(rewards, 0).cumsum()
        ids = np.array(action_ids(choices), np.uint8)
        costs, place_bytes = _learn_costs(ram)
        return cls(
            frames=len(log),
            terminated=ale.game_over(),
            starts=starts,
            samples=[
                Waypoint(NOOP, at, int(gains[at]), int(losses[at]), 0, 0.0, ram[at], console)
                for at, console in consoles.items()
            ],
            choices=ids,
            actions=np.pad(ids[nearest_columns(choices)[log]], (0, 4 * GRACE_FRAMES), "edge"),
            ram=np.pad(ram, ((0, 4 * GRACE_FRAMES), (0, 0)), "edge"),
            usual_gain=float(np.median([reward for reward in rewards if reward > 0] or [1])),
            least_gains=_within_grace(gains).min(axis=1),
            most_losses=_within_grace(losses).max(axis=1) + int(_PENALTY_SHARE * gains[-1]),
            least_lives=_within_grace(np.array(lives)).min(axis=1),
            most_lives=_within_grace(np.array(lives)).max(axis=1),
            costs=costs,
            place_bytes=place_bytes,
        )

    def save(self, path: Path) -> None:
        path.write_bytes(pickle.dumps(self))

    @staticmethod
    def load(path: Path) -> "Track":
        """Only for the scratch files that `save` wrote."""
        track: Track = pickle.loads(path.read_bytes())
        return track

    def mismatch(self, ram: Ram, position: int) -> Costs:
        """The cost of each byte. Being off by less than a step cannot be helped, so it costs little."""
        first = max(0, position - _NEAR_FRAMES)
        costs = self.costs.take(_TABLE_ROWS + (ram - self.ram[first : position + _NEAR_FRAMES + 1]))
        return np.asarray(costs.min(axis=0) + 0.25 * costs[position - first])

    @cached_property
    def far(self) -> float:
        """The usual distance between two unrelated moments of the original."""
        pairs = np.random.default_rng(0).integers(self.frames, size=(256, 2))
        return float(np.median([self.mismatch(self.ram[one], other).sum() for one, other in pairs]))


def _idle_starts(ale: ALEInterface) -> list[Waypoint]:
    start, waypoints = ale.cloneState(), []
    for noops in range(FRAME_SKIP):
        waypoints.append(Waypoint(NOOP, noops, 0, 0, 0, 0.0, ale.getRAM(), ale.cloneState().serialize()))
        ale.act(ALE_ACTIONS[NOOP])
    ale.restoreState(start)
    return waypoints


def _learn_costs(ram: Ram) -> tuple[Costs, NDArray[np.int64]]:
    """Any difference counts in a byte that seldom changes, and its size counts in one that changes smoothly."""
    changes = ram[1:] - ram[:-1]
    small = (changes != 0) & ((changes <= 4) | (changes >= 252))
    smoothness = small.sum(axis=0) / np.maximum(1, np.count_nonzero(changes, axis=0))
    change_rate = np.count_nonzero(ram[FRAME_SKIP:] != ram[:-FRAME_SKIP], axis=0) / len(ram)
    surprise = np.clip(-0.3 * np.log2(change_rate + 1e-4), 0.05, 4)
    costs = np.outer(surprise, _SIZE_OF_DIFFERENCE > 0) + np.outer(smoothness**2 / 2, _SIZE_OF_DIFFERENCE.clip(0, 16))
    return costs.astype(np.float32), np.flatnonzero(smoothness > 0.6)


def _within_grace(values: NDArray[np.int64]) -> NDArray[np.int64]:
    return sliding_window_view(np.pad(values, (GRACE_FRAMES, 5 * GRACE_FRAMES), "edge"), 2 * GRACE_FRAMES + 1)
