"""Check an action log by playing it."""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from ale_py import ALEInterface
from numpy.typing import NDArray

from agent.demonstrations.episode import Actions, Episode, no_actions
from agent.demonstrations.log import Log, from_minimal_indices
from agent.demonstrations.pacing import agent_pace_start, label_steps, sum_steps
from agent.emulator.atari import FRAME_SKIP, MAX_NOOPS
from agent.emulator.games import ALE_ACTIONS, NOOP, minimal_actions, power_on
from auxreward.errors import AuxRewardError

_SEARCH_FRAMES = 150_000
# A recorder may run on for a moment after the game is over. Much longer, and this is not the game that it recorded.
_ROWS_AFTER_GAME_OVER = 600


@dataclass(frozen=True)
class CheckedLog:
    key: str
    """The same for the same play, whatever file it came in."""
    frames: Actions
    """One action for each frame, from the true start to the log's end or the game's."""
    episode: Episode
    """`replayable` if the log is at the agent's pace as it stands, and otherwise `sampled`."""
    notes: list[str]


class Playback(NamedTuple):
    rewards: NDArray[np.float64]
    lives: NDArray[np.int64]
    """Before the first frame, and after each."""
    terminated: bool


class _Mismatch(NamedTuple):
    frame: int
    problem: str
    both_pay: bool = False
    """The log and the emulator have a reward on this frame, but not the same one."""


def play_frames(ale: ALEInterface, actions: Actions, expected: NDArray[np.float64] | None = None) -> Playback:
    """Play until the actions or the game end, or a reward is not the expected one. NaN expects nothing."""
    act, lives_left, game_over = ale.act, ale.lives, ale.game_over
    rewards, lives = [], [lives_left()]
    wanted = [np.nan] * len(actions) if expected is None else expected.tolist()
    for action, wanted_reward in zip(actions.tolist(), wanted, strict=True):
        rewards.append(reward := act(ALE_ACTIONS[action]))
        lives.append(lives_left())
        if game_over() or abs(reward - wanted_reward) > 0:
            break
    return Playback(np.array(rewards, np.float64), np.array(lives), game_over())


def check_log(game: str, log: Log) -> CheckedLog:
    """Replay the log, from a slightly different start if need be. Raises if its rewards cannot be reproduced."""
    replayer = _Replayer(game)
    result = replayer.check(log)
    if isinstance(result, CheckedLog):
        return result
    problem = f"{log.source} does not replay in {game}: {result.problem}."
    replayer.frames_played = 0
    for offset in sorted(range(-MAX_NOOPS, MAX_NOOPS + 1), key=abs)[1:]:
        shifted = _shifted(log, offset) if replayer.frames_played < _SEARCH_FRAMES else None
        if shifted and isinstance(checked := replayer.check(shifted), CheckedLog):
            change = f"{offset} idle frames added at" if offset > 0 else f"{-offset} frames dropped from"
            return replace(checked, notes=[f"{log.source} replays with {change} its start.", *checked.notes])
    if log.actions.max() < len(minimal_actions(game)):
        as_minimal = replace(log, actions=from_minimal_indices(log.source, game, log.actions))
        if isinstance(replayer.check(as_minimal), CheckedLog):
            raise AuxRewardError(
                f"{problem} The likely cause is the action set, since it replays as indices into the minimal one. "
                "Pass --action-ids minimal."
            )
    if replayer.replays_as_steps(log):
        raise AuxRewardError(
            f"{problem} The likely cause is frame skip, since it replays with each row held for {FRAME_SKIP} frames. "
            "Give each frame its own row."
        )
    if result.both_pay:
        raise AuxRewardError(
            f"{problem} The likely cause is rewards that were clipped, scaled or changed. "
            "Give the game's own, or leave them out."
        )
    if matched := np.count_nonzero(np.nan_to_num(log.rewards[: result.frame])):
        raise AuxRewardError(
            f"{problem} The {matched} earlier rewards match, so the game and action set seem right. The likely cause "
            f"is a start offset of more than {MAX_NOOPS} frames, sticky actions, or a missing or changed row."
        )
    raise AuxRewardError(
        f"{problem} No reward matches, with either action set or any start offset up to {MAX_NOOPS} frames, "
        "so the likely cause is the wrong game: check --game."
    )


def replay_steps(game: str, source: str, noops: int, actions: Actions) -> Episode:
    """The episode that an agent gets by taking these steps."""
    frames = np.concatenate([np.full(noops, NOOP, np.uint8), actions.repeat(FRAME_SKIP)])
    return _episode(source, frames, play_frames(power_on(game), frames), noops)


class _Replayer:
    def __init__(self, game: str) -> None:
        self._ale = power_on(game)
        self._start = self._ale.cloneState()
        self.frames_played = 0

    def check(self, log: Log) -> CheckedLog | _Mismatch:
        noops = agent_pace_start(log.actions, log.noops)
        # An agent cannot stop within a step, so a log at its pace is played to the end of the last one.
        rest = 0 if noops is None else (noops - len(log.actions)) % FRAME_SKIP
        actions = np.pad(log.actions, (0, rest), "edge")
        expected = np.pad(log.rewards, (0, rest), constant_values=np.nan)
        self._ale.restoreState(self._start)
        playback = play_frames(self._ale, actions, expected)
        played = len(playback.rewards)
        self.frames_played += played
        paid, wanted = playback.rewards[-1], expected[played - 1]
        if abs(paid - wanted) > 0:
            rewards = f"a reward of {wanted:g} and the emulator gives {paid:g}"
            return _Mismatch(played - 1, f"at frame {played - 1} the log has {rewards}", bool(paid and wanted))
        left_over, has_rewards = log.rewards[played:], not np.isnan(log.rewards).all()
        if np.nan_to_num(left_over).any() or (has_rewards and len(left_over) > _ROWS_AFTER_GAME_OVER):
            return _Mismatch(played - 1, f"the game is over at frame {played - 1}, and the log goes on")
        score = float(playback.rewards[: len(log.actions)].sum())
        notes = []
        if not has_rewards:
            notes.append(f"{log.source} has no rewards to check. Its replay scores {score:g}.")
        if len(left_over) >= FRAME_SKIP:
            notes.append(f"{log.source} goes on for {len(left_over)} frames after the game is over. They are left out.")
        frames = log.actions[:played]
        episode = _episode(log.source, actions, playback, noops if noops is not None and noops < played else None)
        key = f"log {hashlib.sha256(frames.tobytes()).hexdigest()}"
        return CheckedLog(key, frames, replace(episode, original_score=score), notes)

    def replays_as_steps(self, log: Log) -> bool:
        self._ale.restoreState(self._start)
        for action, reward in zip(log.actions.tolist(), log.rewards.tolist(), strict=True):
            if abs(sum(self._ale.act(ALE_ACTIONS[action]) for _ in range(FRAME_SKIP)) - reward) > 0:
                return False
        return bool(np.nan_to_num(log.rewards).any())


def _episode(source: str, actions: Actions, playback: Playback, noops: int | None) -> Episode:
    """`noops` is None for a log that is not at the agent's pace."""
    first, played = noops or 0, actions[: len(playback.rewards)]
    return Episode(
        source,
        "sampled" if noops is None else "replayable",
        label_steps(played[first:]),
        sum_steps(playback.rewards[first:]),
        sum_steps(np.diff(playback.lives[first:])) < 0,
        playback.terminated,
        first,
        original=played if noops is None else no_actions(),
    )


def _shifted(log: Log, offset: int) -> Log | None:
    """The log with idle frames added at its start, or with frames that pay nothing dropped from there."""
    if offset > 0:
        return Log(log.source, np.pad(log.actions, (offset, 0)), np.pad(log.rewards, (offset, 0)))
    if -offset >= len(log.actions) or np.nan_to_num(log.rewards[:-offset]).any():
        return None
    return Log(log.source, log.actions[-offset:], log.rewards[-offset:])
