"""One game, stepped at the agent's pace, with the DQN preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from ale_py import ALEState
from numpy.typing import NDArray

from agent.emulator.games import ALE_ACTIONS, NOOP, power_on, resolve_game
from auxreward.manifest import STACK_SHAPE, Frames, Preprocessing

PREPROCESSING = Preprocessing()
FRAME_SKIP = PREPROCESSING.frame_skip
FRAME_SHAPE = STACK_SHAPE[1:]
MAX_FRAMES = 108_000
MAX_NOOPS = 30
STICKY = 0.25
"""The usual chance that a frame repeats the last action (Machado et al. 2018)."""

# OpenCV's thread pool costs more than it saves on one small picture.
cv2.setNumThreads(0)


class Step(NamedTuple):
    frame: Frames
    reward: float
    """The game's raw reward."""
    life_lost: bool
    terminated: bool
    """The game is over."""
    truncated: bool
    """The frame cap was reached with the game still going."""


@dataclass(frozen=True)
class Snapshot:
    """All that the future of an `Atari` depends on, as plain data."""

    console: NDArray[np.uint8]
    stack: Frames
    screens: Frames
    held_action: int
    frames_played: int
    score: float
    random_state: dict[str, object]


class Atari:
    """Actions are ALE's full-set ids. `stack` is the observation, oldest frame first; each step makes a new array."""

    def __init__(self, game: str, *, sticky: float = 0.0, seed: int = 0, max_frames: int = MAX_FRAMES) -> None:
        self.game = resolve_game(game)
        self.ale = power_on(self.game)
        self.sticky = sticky
        self.max_frames = max_frames
        self._start = self.ale.cloneState()
        # A restored state leaves the screen stale, so the first one is kept.
        self._first_screen = self.ale.getScreenGrayscale()
        self._screens = np.zeros((2, *self._first_screen.shape), np.uint8)
        self.reset(seed=seed)

    def reset(self, noops: int = 0, seed: int | None = None) -> Frames:
        """Go back to the true start and idle for `noops` frames. A `seed` restarts the sticky-action draws."""
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self.ale.restoreState(self._start)
        self._held_action = NOOP
        self.frames_played = noops
        self.score = float(sum(self.ale.act(ALE_ACTIONS[NOOP]) for _ in range(noops)))
        self._screens[0] = self.ale.getScreenGrayscale() if noops else self._first_screen
        self._screens[1] = 0
        self.stack: Frames = np.stack([self._frame()] * STACK_SHAPE[0])
        return self.stack

    def step(self, action: int) -> Step:
        return self.step_frames((action,) * FRAME_SKIP)

    def step_frames(self, actions: Sequence[int]) -> Step:
        """One step, with an action for each of its frames."""
        ale = self.ale
        lives, reward, terminated = ale.lives(), 0.0, False
        for frame_index, action in enumerate(actions):
            # Drawn here, because ALE leaves its own held action out of a saved state.
            if not self.sticky or self._random.random() >= self.sticky:
                self._held_action = action
            reward += ale.act(ALE_ACTIONS[self._held_action])
            self.frames_played += 1
            if terminated := ale.game_over(with_truncation=False):
                break
            if (frames_left := len(actions) - 1 - frame_index) < len(self._screens):
                ale.getScreenGrayscale(self._screens[frames_left])
        frame = self._frame()
        self.stack = np.concatenate([self.stack[1:], frame[None]])
        self.score += reward
        truncated = not terminated and self.frames_played >= self.max_frames
        return Step(frame, reward, ale.lives() < lives, terminated, truncated)

    def save(self) -> Snapshot:
        return Snapshot(
            console=np.frombuffer(self.ale.cloneState().serialize(), np.uint8),
            stack=self.stack,
            screens=self._screens.copy(),
            held_action=self._held_action,
            frames_played=self.frames_played,
            score=self.score,
            random_state=dict(self._random.bit_generator.state),
        )

    def restore(self, snapshot: Snapshot, seed: int | None = None) -> None:
        """A `seed` gives the state a new future, in place of the sticky-action draws that it was saved with."""
        self.ale.restoreState(ALEState(snapshot.console.tobytes()))
        self.stack = snapshot.stack
        self._screens[:] = snapshot.screens
        self._held_action = snapshot.held_action
        self.frames_played = snapshot.frames_played
        self.score = snapshot.score
        if seed is None:
            self._random.bit_generator.state = snapshot.random_state
        else:
            self._random = np.random.default_rng(seed)

    def _frame(self) -> Frames:
        # Pooled in place, so a step cut short by game over repeats the last picture, as Gymnasium's does.
        pooled = np.maximum(self._screens[0], self._screens[1], out=self._screens[0])
        return np.asarray(cv2.resize(pooled, FRAME_SHAPE, interpolation=cv2.INTER_AREA), np.uint8)
