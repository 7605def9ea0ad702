"""Clumsy scripted play along a route, each picture labelled from RAM with its waypoint."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent.demonstrations.actions import opposite
from agent.emulator.atari import FRAME_SHAPE, STICKY, Atari
from agent.emulator.games import NOOP
from agent.routes.journey import STEPS_PER_STATE
from agent.routes.places import Ram, read_ram
from agent.routes.route import Route
from auxreward.manifest import STACK_SHAPE, Frames
from auxreward.progress import OFF_ROUTE

_FEWEST_FRAMES = 1_000
_MOST_STEPS = 40
_STEPS_AFTER_DEATH = 40
"""So that the places where the player is put back are known too."""
_MOST_STEPS_OFF_ROUTE = 12
_WHIM_CHANCE = 0.12
_LONGEST_WHIM = 12
_LONGEST_WAIT = 64
_WALKS_PER_HELD_OUT = 16


class Wanderings(NamedTuple):
    frames: Frames
    newest: NDArray[np.int64]
    """For each labelled stack, the number of its last frame."""
    waypoints: NDArray[np.int64]
    positions: Ram
    held_out: NDArray[np.bool_]
    """Some whole walks, for scoring a fit."""
    emulator_steps: int

    def stacks(self, chosen: NDArray[np.int64]) -> Frames:
        return self.frames.take(self.newest[chosen, None] + np.arange(1 - STACK_SHAPE[0], 1), axis=0)


def wander(route: Route, frame_count: int, seed: int) -> Wanderings:
    frame_count = max(frame_count, _FEWEST_FRAMES)
    random = np.random.default_rng([seed, 2])
    atari = Atari(route.journey.game, sticky=STICKY)
    frames = np.empty((frame_count + STACK_SHAPE[0] + _MOST_STEPS + _STEPS_AFTER_DEATH, *FRAME_SHAPE), np.uint8)
    rows, written, walk, waited = [], 0, 0, 0
    offset = random.random()
    while written < frame_count:
        # Steps of the golden ratio cover the route evenly, however many walks there turn out to be.
        start = int((offset + walk * (5**0.5 - 1) / 2) % 1 * route.length)
        step = route.steps[start] // STEPS_PER_STATE * STEPS_PER_STATE
        atari.restore(route.states[step // STEPS_PER_STATE], seed=int(random.integers(2**63)))
        earned = int(route.rewards_earned[step])
        # After a wait, enemies are no longer where they were when the demonstrator came by.
        for _ in range(wait := int(random.integers(_LONGEST_WAIT)) * (walk % 3 > 0)):
            earned += atari.step(NOOP).reward > 0
        waited += wait
        frames[written : (written := written + STACK_SHAPE[0])] = atari.stack
        first, ram, waypoints = written - 1, [read_ram(atari)], [route.locate(read_ram(atari), earned, start)]
        for waypoint in _walk(atari, route, start, earned, random):
            frames[written] = atari.stack[-1]
            written += 1
            ram.append(read_ram(atari))
            waypoints.append(waypoint)
        settled = np.flatnonzero(route.place.settled(np.array(ram)))
        rows += [(first + at, waypoints[at], walk, *route.place.positions(ram[at])) for at in settled]
        walk += 1
    newest, labels, walks, *positions = np.array(rows).T
    held_out, emulator_steps = walks % _WALKS_PER_HELD_OUT == 0, written - STACK_SHAPE[0] * walk + waited
    return Wanderings(frames[:written], newest, labels, np.stack(positions, axis=1), held_out, emulator_steps)


def _walk(atari: Atari, route: Route, waypoint: int, earned: int, random: np.random.Generator) -> Iterator[int]:
    """Do as the demonstrator did at the nearest waypoint, but for whims: a pause, or any action held a while."""
    actions = route.journey.actions
    choices = [NOOP, *np.unique(actions).tolist()]
    whim, whim_steps, steps_off_route = NOOP, 0, 0
    steps_left, has_died = _MOST_STEPS, False
    while steps_left:
        shown = int(actions[min(route.steps[waypoint], len(actions) - 1)])
        if whim_steps <= 0 and random.random() < _WHIM_CHANCE:
            # Turning back is common, or the way that the player faces would tell the way out from the way home.
            whim = opposite(shown) if random.random() < 0.5 else choices[random.integers(len(choices))]
            whim_steps = int(random.integers(1, _LONGEST_WHIM + 1))
        step = atari.step(whim if whim_steps > 0 else shown)
        whim_steps -= 1
        earned += step.reward > 0
        found = route.locate(read_ram(atari), earned, waypoint)
        yield found
        steps_off_route = steps_off_route + 1 if found == OFF_ROUTE else 0
        waypoint = waypoint if found == OFF_ROUTE else found
        steps_left -= 1
        if step.life_lost and not has_died:
            steps_left, has_died, steps_off_route = _STEPS_AFTER_DEATH, True, -_MOST_STEPS_OFF_ROUTE
        if step.terminated or steps_off_route == _MOST_STEPS_OFF_ROUTE or waypoint == route.length:
            return
