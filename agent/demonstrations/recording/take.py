"""One game being recorded: played frame by frame, kept step by step, and saved as it goes."""

import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from ale_py import ALEState

from agent.demonstrations.episode import Episode
from agent.demonstrations.store import Entry, Index, Store
from agent.emulator.atari import FRAME_SKIP
from agent.emulator.games import ALE_ACTIONS, NOOP, power_on
from auxreward.errors import AuxRewardError
from auxreward.manifest import Frames

_KEY_START = "recorded "
# A crash loses the steps since the last save that ended, which is at most two of these.
_SAVE_SECONDS = 0.4


class _Step(NamedTuple):
    before: ALEState
    action: int
    reward: float
    life_lost: bool


class Take:
    def __init__(self, store: Store, game: str, earlier: Entry | None = None) -> None:
        """Go on from the end of `earlier`. A recording is extended in place, and any other episode is copied first."""
        if earlier and earlier.form != "replayable":
            raise AuxRewardError(f"cannot go on from {earlier.source}: it does not replay at the agent's pace.")
        self._store, self._game, self._ale = store, game, power_on(game)
        self._key, self._source = f"{_KEY_START}{uuid.uuid4().hex}", f"recorded {time.strftime('%Y-%m-%d %H:%M')}"
        self._noops = 0
        self._steps: list[_Step] = []
        self._step = _Step(self._ale.cloneState(), NOOP, 0.0, False)
        self._frames_into_step = 0
        self._ended_game = False
        self.score = 0.0
        if earlier:
            self._go_on_from(earlier)
        self._unsaved = False
        self._saver = ThreadPoolExecutor(1)
        self._saving: Future[Index] | None = None
        self._saved_at = time.monotonic()

    @property
    def between_steps(self) -> bool:
        return self._frames_into_step == 0

    @property
    def game_over(self) -> bool:
        return self._ale.game_over()

    @property
    def steps(self) -> int:
        return len(self._steps)

    def screen(self) -> Frames:
        return self._ale.getScreenRGB()

    def play_frame(self, action: int) -> None:
        """`action` counts only between steps. Within one, the step's action is held."""
        ale = self._ale
        if self.between_steps:
            self._step = _Step(ale.cloneState(), action, 0.0, False)
        lives = ale.lives()
        reward = self._step.reward + ale.act(ALE_ACTIONS[self._step.action])
        self._step = self._step._replace(reward=reward, life_lost=self._step.life_lost or ale.lives() < lives)
        self._frames_into_step = 0 if ale.game_over() else (self._frames_into_step + 1) % FRAME_SKIP
        if self.between_steps:
            self._steps.append(self._step)
            self._ended_game = ale.game_over()
            self.score += reward
            self._unsaved = True

    def rewind_step(self) -> None:
        if len(self._steps) < 2:
            return
        # A restored state has a stale screen, so the step that is now the last is played again.
        dropped, last = self._steps.pop(), self._steps.pop()
        self.score -= dropped.reward + last.reward
        self._ale.restoreState(last.before)
        self._frames_into_step = 0
        self._play_step(last.action)

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= _SAVE_SECONDS:
            self._save()

    def close(self) -> None:
        self._save()
        self._wait_for_save()
        self._saver.shutdown()

    def _go_on_from(self, earlier: Entry) -> None:
        episode = self._store.read(earlier)
        if earlier.key.startswith(_KEY_START):
            self._key, self._source = earlier.key, earlier.source
        else:
            self._source += f", going on from {earlier.source}"
        self._noops = episode.noops
        for _ in range(episode.noops):
            self._ale.act(ALE_ACTIONS[NOOP])
        for action in episode.actions.tolist():
            self._play_step(action)

    def _play_step(self, action: int) -> None:
        self.play_frame(action)
        while not self.between_steps:
            self.play_frame(action)

    def _save(self) -> None:
        # Play waits for a slow disk, or it would run ahead of what is safe.
        self._wait_for_save()
        self._saved_at = time.monotonic()
        if self._unsaved:
            self._saving = self._saver.submit(self._write, self._steps.copy(), self._ended_game)
            self._unsaved = False

    def _wait_for_save(self) -> None:
        if self._saving:
            self._saving.result()

    def _write(self, steps: list[_Step], terminated: bool) -> Index:
        _, actions, rewards, life_lost = zip(*steps, strict=True)
        arrays = np.array(actions, np.uint8), np.array(rewards, np.float32), np.array(life_lost, np.bool_)
        return self._store.put(
            self._game, {self._key: Episode(self._source, "replayable", *arrays, terminated, self._noops)}
        )
