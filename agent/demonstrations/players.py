"""Scripted players for Breakout and Pong. They read RAM, but only what the last four frames show too."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from agent.emulator.games import NOOP, action_ids

RIGHT, LEFT = action_ids(["RIGHT", "LEFT"])

# A paddle lags: the pixels that it has moved, by frame, after one step's push.
_TRAVEL = (0, 0, 3, 7, 12, 18, 21, 22, 23)
_PUSH_FRAMES = 4
_PATIENCE_STEPS = 60
# While there is time to recover, a player sometimes pushes at random. A clone of flawless play is lost after its
# first mistake, having never seen one mended.
_SLIP_CHANCE = 0.2
_RECOVERY_FRAMES = 16


class Ball(NamedTuple):
    position: float
    """Along the paddle's track, as is `speed`."""
    speed: float
    frames_to_paddle: float | None
    """None while it is not on its way."""


class PaddlePlayer(ABC):
    """Picks the push that leaves the paddle nearest to the ball when the ball arrives."""

    actions: ClassVar[tuple[str, ...]]
    serves: ClassVar[bool]
    """The ball waits for FIRE."""
    forward: ClassVar[int]
    """The action that raises the paddle's position."""
    paddle_byte: ClassVar[int]
    paddle_limits: ClassVar[tuple[int, int]]
    ball_limits: ClassVar[tuple[int, int]]
    sweet_spot: ClassVar[float]
    """Where on the paddle to meet the ball."""
    aim_spread: ClassVar[float]
    """Pixels. Varied aim gives varied rallies, so that a clone cannot get by on remembering a few."""
    foresight: ClassVar[int]
    """Frames. A landing place further off is needless, and hard to learn from pixels."""
    dead_zone: ClassVar[float]
    """Pixels that a push must gain."""
    rest_zone: ClassVar[float]
    """The same while it waits in the middle."""
    line: ClassVar[int]
    """Where the ball meets the paddle's track."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._aim = 0.0
        self._last_push = 0

    @abstractmethod
    def see_ball(self, ram: Sequence[int]) -> Ball: ...

    def act(self, ram: Sequence[int], steps_since_reward: int) -> int:
        ball = self.see_ball(ram)
        if ball.frames_to_paddle is None:
            # A rally that scores nothing may be a loop, which a wilder aim breaks.
            spread = self.aim_spread + steps_since_reward // _PATIENCE_STEPS
            self._aim = self._random.uniform(-spread, spread)
            frames, target = self.foresight, sum(self.ball_limits) / 2
        else:
            frames = min(round(ball.frames_to_paddle), self.foresight)
            target = _bounced(ball.position + ball.speed * frames, *self.ball_limits) + self._aim
        coasted = ram[self.paddle_byte] + self._last_push * (_travel(_PUSH_FRAMES + frames) - _travel(_PUSH_FRAMES))
        slack = self.dead_zone if ball.frames_to_paddle is not None else self.rest_zone

        def miss(push: int) -> float:
            low, high = self.paddle_limits
            paddle = min(max(coasted + push * _travel(frames), low), high)
            return abs(paddle + self.sweet_spot - target) + slack * abs(push)

        has_time = ball.frames_to_paddle is None or ball.frames_to_paddle > _RECOVERY_FRAMES
        slips = has_time and self._random.random() < _SLIP_CHANCE
        self._last_push = int(self._random.integers(-1, 2)) if slips else min((0, 1, -1), key=miss)
        return {0: NOOP, 1: self.forward, -1: RIGHT + LEFT - self.forward}[self._last_push]


class BreakoutPlayer(PaddlePlayer):
    actions = ("NOOP", "FIRE", "RIGHT", "LEFT")
    serves = True
    forward = RIGHT
    paddle_byte = 72
    paddle_limits = (55, 191)
    ball_limits = (57, 199)
    sweet_spot = 5.0
    aim_spread = 6.0
    foresight = 14
    dead_zone = 1.0
    rest_zone = 10.0
    line = 179

    def see_ball(self, ram: Sequence[int]) -> Ball:
        height, fall, speed = ram[101], _signed(ram[103]) + ram[104] / 256, -(_signed(ram[105]) + ram[106] / 256)
        below_bricks = 90 < height < 186
        return Ball(ram[99], speed, max(0, (self.line - height) / fall) if below_bricks and fall > 0 else None)


class PongPlayer(PaddlePlayer):
    actions = ("NOOP", "RIGHT", "LEFT")
    serves = False
    forward = LEFT
    paddle_byte = 60
    paddle_limits = (38, 203)
    ball_limits = (48, 206)
    sweet_spot = 3.0
    aim_spread = 1.5
    foresight = 24
    dead_zone = 1.0
    rest_zone = 10.0
    line = 189

    def see_ball(self, ram: Sequence[int]) -> Ball:
        across, approach = ram[49], -_signed(ram[58])
        coming = approach > 0 and ram[54] > 0 and across < 192
        return Ball(ram[54], _signed(ram[56]), max(0, (self.line - across) / approach) if coming else None)


PLAYERS: dict[str, type[PaddlePlayer]] = {"breakout": BreakoutPlayer, "pong": PongPlayer}


def _travel(frames: int) -> int:
    return _TRAVEL[min(frames, len(_TRAVEL) - 1)]


def _bounced(position: float, low: float, high: float) -> float:
    """Where the ball is after walls at `low` and `high` have turned it."""
    width = high - low
    return high - abs((position - low) % (2 * width) - width)


def _signed(byte: int) -> int:
    return byte - 256 * (byte >= 128)
