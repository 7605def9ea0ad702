"""Follow the track with a narrow beam, and where that fails, go back and try harder."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agent.demonstrations.episode import Actions
from agent.demonstrations.retiming.beam import Outcome, Plan, attempt
from agent.demonstrations.retiming.track import GRACE_FRAMES, RAM_BYTES, Track, Waypoint
from agent.emulator.atari import FRAME_SKIP

# Budgets count emulator frames for each frame of the log, so that the outcome does not depend on the machine.
_TOTAL_BUDGET = 70
_RESCUE_BUDGET = 12
_SHORTEST_BUDGETED_LOG = 3000
# Fixed, and not the number of cores, for the same reason.
_ATTEMPTS_AT_ONCE = 2
_LEG_FRAMES = 2000
_TRIAL_FRAMES = 1200
_BLAME_STEPS = 800
_USUAL_STEPS = 100
_WAIVED_SHARE = 0.08
_REJOINED_SHARE = 0.1


@dataclass(frozen=True)
class Retiming:
    noops: int
    actions: Actions
    score: float
    followed: float
    """The share of the original's frames that the actions follow."""
    frames_spent: int


class _Retry(NamedTuple):
    keep: int
    """The number of the route's waypoints that stay, of which the last is the start."""
    starts: list[Waypoint]
    plan: Plan


def trace_to_file(game: str, log: Actions, choices: tuple[str, ...], path: Path) -> None:
    Track.trace(game, log, choices).save(path)


def retime(
    game: str,
    log: Actions,
    choices: tuple[str, ...],
    *,
    pool: Executor,
    track_file: Path,
    effort: float = 1.0,
    on_progress: Callable[[int], None] = lambda position: None,
) -> Retiming:
    """Search with the actions in `choices`. The emulator runs in `pool`, whose workers read `track_file`."""
    pool.submit(trace_to_file, game, log, choices, track_file).result()
    return _Search(game, track_file, pool, effort).run(on_progress)


class _Search:
    def __init__(self, game: str, track_file: Path, pool: Executor, effort: float) -> None:
        self._game, self._track_file, self._pool = game, track_file, pool
        self._track = Track.load(track_file)
        self._worth_trying = effort > 1
        self._budget_unit = effort * max(self._track.frames, _SHORTEST_BUDGETED_LOG)
        self._route = self._track.starts[:1]
        self._frames_spent = self._track.frames

    def run(self, on_progress: Callable[[int], None]) -> Retiming:
        end: str | None = "arrived"
        while end == "arrived":
            keep = len(self._route)
            leg = _Retry(keep, self._starts(keep), Plan(until=self._route[-1].position + _LEG_FRAMES))
            (outcome,) = self._attempt([leg])
            self._adopt(leg, outcome)
            end = self._rescue() if outcome.end == "failed" else outcome.end
            on_progress(min(self._route[-1].position, self._track.frames))
        last = self._route[-1]
        return Retiming(
            noops=self._route[0].position,
            actions=np.array([waypoint.action for waypoint in self._route[1:]], np.uint8),
            score=float(last.gains - last.losses),
            followed=1.0 if end == "finished" else min(1.0, last.position / self._track.frames),
            frames_spent=self._frames_spent,
        )

    def _rescue(self) -> str | None:
        """Get past the route's end and back near the track, unless the budget runs out first."""
        self._worth_trying = self._worth_trying or self._follows_any_sample()
        if not self._worth_trying:
            return None
        limit = min(self._frames_spent + _RESCUE_BUDGET * self._budget_unit, _TOTAL_BUDGET * self._budget_unit)
        usual = min(waypoint.distance for waypoint in self._route[-_USUAL_STEPS:])
        retries = self._retries()
        while self._frames_spent < limit:
            batch = [next(retries) for _ in range(_ATTEMPTS_AT_ONCE)]
            outcomes = self._attempt(batch)
            rescues = [pair for pair in zip(batch, outcomes, strict=True) if self._rejoins(pair[1], usual)]
            if rescues:
                retry, outcome = min(rescues, key=lambda pair: (-_last(pair[1]).gains, _final_distance(pair[1])))
                self._adopt(retry, outcome)
                self._return_unused_waiver(retry.keep - 1)
                return outcome.end
        return None

    def _follows_any_sample(self) -> bool:
        """A log that is lost soon after each of several exact starts would use up any budget, as paddle games do."""
        trials = (_Retry(0, [start], Plan(until=start.position + _TRIAL_FRAMES)) for start in self._track.samples)
        return any(self._rejoins(self._attempt([trial])[0], usual=0.0) for trial in trials)

    def _rejoins(self, outcome: Outcome, usual: float) -> bool:
        """`usual` is the distance that earlier differences, such as the score's, leave for good."""
        near = _final_distance(outcome) <= usual + _REJOINED_SHARE * self._track.far
        return outcome.end == "finished" or (outcome.end == "arrived" and near)

    def _retries(self) -> Iterator[_Retry]:
        """Ever wider searches from ever further back, each with its own idea of which bytes matter."""
        route, track = self._route, self._track
        failure = route[-1].position
        suspects = self._suspects()
        allowance = int(_WAIVED_SHARE * track.least_gains[-1])
        missed_reward = track.least_gains[failure + 2 * FRAME_SKIP] - route[-1].gains > route[-1].waived
        for number in count():
            random = np.random.default_rng([failure, number])
            doublings = min(1 + number / 6, 4)
            width, back = int(6 * 2 ** random.uniform(0, doublings)), int(10 * 2 ** random.uniform(0, doublings))
            weights = np.exp(random.normal(0, 0.5, RAM_BYTES)).astype(np.float32)
            focus, drift, waived = len(route) - 1, 0, 0
            roam, wide_frames = width >= 12 and random.random() < 0.4, 32
            if number % 3 == 1 and suspects:
                odds = np.array([1 / (len(route) - step + 60) for step in suspects])
                focus = int(random.choice(list(suspects), p=odds / odds.sum()))
                weights[suspects[focus]] *= 4
                back = min(back, 32)
            elif number % 3 == 2 and number > 3:
                # Falling behind the original, or skipping ahead, meets a timed hazard in another phase.
                drift = int(random.choice([-1, -1, 1]) * 2 ** random.uniform(1, 2 + doublings))
                width = max(6, width // 2)
            elif missed_reward and number:
                # The reward may lie somewhere else now. If it cannot be found in time, the route does without it.
                roam, width, back, wide_frames = True, max(width, 16), max(back, 36), 3 * GRACE_FRAMES
                waived = allowance if number > 6 else 0
            keep = max(1, focus + 1 - back)
            starts = self._starts(keep)
            if keep > 1:
                position = int(np.clip(starts[0].position + drift, 0, track.frames))
                starts = [starts[0]._replace(position=position, waived=max(starts[0].waived, waived))]
            plan = Plan(failure + 3 * GRACE_FRAMES, width, route[focus].position + wide_frames, roam, weights)
            yield _Retry(keep, starts, plan)

    def _suspects(self) -> dict[int, list[int]]:
        """By index in the route, the place bytes that left the track there and never came back to it."""
        first = max(0, len(self._route) - _BLAME_STEPS)
        costs = np.array([self._track.mismatch(step.ram, step.position) for step in self._route[first:]])
        # The least cost from each step to shortly before the end: it rises where a lasting difference began.
        lasting = np.minimum.accumulate(costs[-3::-1, self._track.place_bytes], axis=0)[::-1]
        suspects: dict[int, list[int]] = {}
        for step, column in np.argwhere(np.diff(lasting[:-4], axis=0) > 0.5).tolist():
            byte = int(self._track.place_bytes[column])
            suspects.setdefault(first + step // 4 * 4 + 4, []).append(byte)
        return suspects

    def _starts(self, keep: int) -> list[Waypoint]:
        return self._track.starts if keep == 1 else [self._route[keep - 1]]

    def _attempt(self, retries: list[_Retry]) -> list[Outcome]:
        jobs = [self._pool.submit(attempt, self._game, self._track_file, retry.starts, retry.plan) for retry in retries]
        outcomes = [job.result() for job in jobs]
        self._frames_spent += sum(outcome.frames_spent for outcome in outcomes)
        return outcomes

    def _adopt(self, retry: _Retry, outcome: Outcome) -> None:
        self._route[retry.keep - 1 :] = [outcome.start, *outcome.route]

    def _return_unused_waiver(self, first: int) -> None:
        needed = self._route[first - 1].waived if first else 0
        for index, waypoint in enumerate(self._route[first:], first):
            needed = max(needed, int(self._track.least_gains[waypoint.position]) - waypoint.gains)
            self._route[index] = waypoint._replace(waived=needed)


def _last(outcome: Outcome) -> Waypoint:
    return outcome.route[-1] if outcome.route else outcome.start


def _final_distance(outcome: Outcome) -> float:
    return min(waypoint.distance for waypoint in [outcome.start, *outcome.route][-16:])
