"""One attempt to follow the track: a beam search over restored emulator states."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from ale_py import ALEInterface, ALEState
from numpy.typing import NDArray

from agent.demonstrations.retiming.track import GRACE_FRAMES, RAM_BYTES, Costs, Track, Waypoint
from agent.emulator.atari import FRAME_SKIP
from agent.emulator.games import ALE_ACTIONS, NOOP, power_on

_NARROW_WIDTH = 4
_NARROW_MARGIN = 12.0
_COST_DECAY = 0.7
# Small, so that it only settles ties: of actions that lead to the same state, the demonstrator's is kept.
_RELABEL_COST = 0.05
_SHORTFALL_COST = 50.0
_LOST_SHARE = 0.5
_LOST_STEPS = 40


@dataclass(frozen=True)
class Plan:
    until: int
    """The position at which the attempt has succeeded."""
    width: int = _NARROW_WIDTH
    wide_until: int = 0
    """The beam has `width` up to this position, and is narrow after it."""
    roam: bool = False
    """While wide, try all actions, not only those that the original takes nearby, and keep nodes in new places."""
    weights: Costs | None = None
    """While wide, a factor on each byte's cost."""


class Outcome(NamedTuple):
    end: Literal["finished", "arrived", "failed"]
    start: Waypoint
    route: list[Waypoint]
    frames_spent: int


class _Node(NamedTuple):
    cost: float
    console: ALEState
    waypoint: Waypoint
    parent: "_Node | None"


_emulator = cache(power_on)
_track = lru_cache(maxsize=4)(Track.load)


def attempt(game: str, track_file: Path, starts: list[Waypoint], plan: Plan) -> Outcome:
    return _Beam(_emulator(game), _track(track_file), plan).follow(starts)


class _Beam:
    def __init__(self, ale: ALEInterface, track: Track, plan: Plan) -> None:
        self._ale, self._track, self._plan = ale, track, plan
        self._weights = np.ones(RAM_BYTES, np.float32) if plan.weights is None else plan.weights
        self._frames_spent = 0
        self._seen: dict[int, NDArray[np.bool_]] = defaultdict(lambda: np.zeros((RAM_BYTES, 256), np.bool_))
        self._finisher: _Node | None = None

    def follow(self, starts: list[Waypoint]) -> Outcome:
        beam = [_Node(0.0, ALEState(start.console), start, None) for start in starts]
        last_near, steps_far = beam[0], 0
        while beam[0].waypoint.position < self._plan.until:
            survivors = self._advance(beam)
            if self._finisher:
                return self._outcome("finished", self._finisher)
            if not survivors:
                return self._outcome("failed", last_near)
            beam, steps_far = survivors, steps_far + 1
            if beam[0].waypoint.distance <= _LOST_SHARE * self._track.far:
                last_near, steps_far = beam[0], 0
            elif steps_far > _LOST_STEPS:
                return self._outcome("failed", last_near)
        return self._outcome("arrived", beam[0])

    def _advance(self, beam: list[_Node]) -> list[_Node]:
        wide = beam[0].waypoint.position < self._plan.wide_until
        # One node for each place, or the beam fills with twins that differ in sound and animation.
        best: dict[bytes, _Node] = {}
        for node in beam:
            for action in self._candidates(node.waypoint, wide):
                if child := self._step(node, action, wide):
                    place = child.waypoint.ram[self._track.place_bytes].tobytes()
                    if place not in best or child.cost < best[place].cost:
                        best[place] = child
        ranked = sorted(best.values(), key=lambda node: node.cost)
        if finishers := [node for node in ranked if self._finishes(node.waypoint)]:
            self._finisher = self._finisher or finishers[0]
        if wide and self._plan.roam:
            return self._best_and_newest(ranked)
        if wide:
            return ranked[: self._plan.width]
        return [node for node in ranked[:_NARROW_WIDTH] if node.cost <= ranked[0].cost + _NARROW_MARGIN]

    def _best_and_newest(self, ranked: list[_Node]) -> list[_Node]:
        """Half of the beam goes to nodes with a value in some place byte that none with their gains has had."""
        half, place_bytes = self._plan.width // 2, self._track.place_bytes
        kept: list[_Node] = []
        for node in ranked:
            seen, place = self._seen[node.waypoint.gains], (place_bytes, node.waypoint.ram[place_bytes])
            if len(kept) < half or (len(kept) < self._plan.width and not seen[place].all()):
                kept.append(node)
                seen[place] = True
        return kept

    def _candidates(self, waypoint: Waypoint, wide: bool) -> list[int]:
        if wide and self._plan.roam:
            return list(self._track.choices.tolist())
        reach = 12 if wide else 6
        nearby = self._track.actions[max(0, waypoint.position - reach) : waypoint.position + FRAME_SKIP + reach]
        return sorted({*nearby.tolist(), *([NOOP] if wide or waypoint.distance else [])})

    def _step(self, node: _Node, action: int, wide: bool) -> _Node | None:
        """The node after one step, unless it misses a reward or differs from the original in its lives."""
        ale, track, before = self._ale, self._track, node.waypoint
        ale.restoreState(node.console)
        rewards = [ale.act(ALE_ACTIONS[action]) for _ in range(FRAME_SKIP)]
        self._frames_spent += FRAME_SKIP
        position = before.position + FRAME_SKIP
        gains = before.gains + sum(reward for reward in rewards if reward > 0)
        losses = before.losses - sum(reward for reward in rewards if reward < 0)
        if (
            gains + before.waived < track.least_gains[position]
            or losses > track.most_losses[position]
            or not track.least_lives[position] <= ale.lives() <= track.most_lives[position]
        ):
            return None
        ram = ale.getRAM()
        mismatch = track.mismatch(ram, position)
        distance = float(mismatch.sum())
        relabelled = FRAME_SKIP - track.actions[before.position : position].tolist().count(action)
        cost = _COST_DECAY * node.cost + _RELABEL_COST * relabelled
        cost += float((mismatch * self._weights).sum()) if wide else distance
        cost += _SHORTFALL_COST * max(0, int(track.least_gains[position]) - gains) / track.usual_gain
        waypoint = Waypoint(action, position, gains, losses, before.waived, distance, ram, b"")
        child = _Node(cost, ale.cloneState(), waypoint, node)
        if not ale.game_over():
            return child
        if position >= track.frames - GRACE_FRAMES and self._has_all_gains(waypoint):
            self._finisher = self._finisher or child
        return None

    def _has_all_gains(self, waypoint: Waypoint) -> bool:
        return bool(waypoint.gains + waypoint.waived >= self._track.least_gains[-1])

    def _finishes(self, waypoint: Waypoint) -> bool:
        """Where the original ends the game, a route gets some time to do so too."""
        end = self._track.frames + GRACE_FRAMES * self._track.terminated
        return waypoint.position >= end and self._has_all_gains(waypoint)

    def _outcome(self, end: Literal["finished", "arrived", "failed"], node: _Node) -> Outcome:
        route = []
        while node.parent:
            route.append(node.waypoint._replace(console=node.console.serialize()))
            node = node.parent
        return Outcome(end, node.waypoint, route[::-1], self._frames_spent)
