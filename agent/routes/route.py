"""A journey as a line of waypoints, without its pauses and its fruitless detours."""

from collections import defaultdict
from itertools import groupby

import numpy as np

from agent.emulator.atari import Atari, Snapshot
from agent.routes.journey import STEPS_PER_STATE, Journey
from agent.routes.places import PROBING_STEPS, PlaceBytes, Ram, find_place_bytes, read_ram
from auxreward.progress import OFF_ROUTE

_WIDTH = 20
"""A player further than this from every waypoint is off the route."""
_SAME_PLACE = 2
_SHORTEST_DETOUR = 6
_FEWEST_WAYPOINTS = 20


class Route:
    """Waypoint n is n moves from the start. A leg is the waypoints in one room between two rewards."""

    def __init__(self, journey: Journey, states: list[Snapshot], played: Ram, place: PlaceBytes) -> None:
        self.journey = journey
        self.states = states
        self.place = place
        self.emulator_steps = journey.steps + PROBING_STEPS
        self.rewards_earned = np.cumsum(np.insert(journey.episode.rewards[: journey.steps] > 0, 0, False))
        positions = place.positions(played)
        legs = list(zip(place.rooms(played).tolist(), self.rewards_earned.tolist(), strict=True))
        self.steps = np.array(_straighten(np.flatnonzero(place.settled(played)).tolist(), legs, positions))
        """The step of the journey that leaves each waypoint."""
        self._positions = positions[self.steps]
        self._waypoints_of: dict[tuple[int, int], list[int]] = defaultdict(list)
        self._way_in_to: dict[tuple[int, int], list[int]] = defaultdict(list)
        """For a leg that begins at a reward, the waypoints from the room's door to there."""
        for _, visit in groupby(range(len(self.steps)), lambda waypoint: legs[self.steps[waypoint]][0]):
            so_far: list[int] = []
            for leg, waypoints in groupby(visit, lambda waypoint: legs[self.steps[waypoint]]):
                self._way_in_to[leg] += so_far
                so_far += (own := list(waypoints))
                self._waypoints_of[leg] += own

        self.progress = np.zeros(len(played), np.int64)
        """The waypoint of each of the journey's own states."""
        on_route = dict(zip(self.steps.tolist(), range(len(self.steps)), strict=True))
        for step in range(1, len(played)):
            before = int(self.progress[step - 1])
            self.progress[step] = on_route.get(step) or self.locate(played[step], self.rewards_earned[step], before)

    @property
    def length(self) -> int:
        return len(self.steps) - 1

    def locate(self, ram: Ram, rewards_earned: int, last_waypoint: int) -> int:
        """The nearest waypoint, or OFF_ROUTE. Where the route passes twice, the pass nearer to `last_waypoint`."""
        leg = int(self.place.rooms(ram)), int(rewards_earned)
        # After a lost life the player is back at the door, and keeps the reward.
        for waypoints in (np.array(each.get(leg, []), np.int64) for each in (self._waypoints_of, self._way_in_to)):
            distances = np.abs(self._positions[waypoints] - self.place.positions(ram)).sum(axis=1)
            if distances.min(initial=_WIDTH + 1) <= _WIDTH:
                return int(waypoints[(distances + 0.05 * np.abs(waypoints - last_waypoint)).argmin()])
        return OFF_ROUTE


def find_route(journey: Journey) -> Route | None:
    """None if the player's place cannot be found in RAM, or the player gets nowhere."""
    states, ram = [], []
    for step, atari in enumerate(journey.replay()):
        ram.append(read_ram(atari))
        states += [] if step % STEPS_PER_STATE else [atari.save()]
    played = np.array(ram)
    place = find_place_bytes(Atari(journey.game), states, played)
    route = place and Route(journey, states, played, place)
    return route if route and route.length >= _FEWEST_WAYPOINTS else None


def _straighten(steps: list[int], legs: list[tuple[int, int]], positions: Ram) -> list[int]:
    """Whenever the player is back at a place with nothing gained, drop the steps since it was last there."""
    kept: list[int] = []
    places_of: dict[tuple[int, int], list[int]] = defaultdict(list)
    for step in steps:
        places = np.array(places_of[legs[step]], np.int64)
        distances = np.abs(positions[[kept[place] for place in places]] - positions[step]).sum(axis=1)
        # A slow walk also ends close to where it was a moment ago.
        is_return = (distances == 0) | ((distances <= _SAME_PLACE) & (places < len(kept) - _SHORTEST_DETOUR))
        while is_return.any() and len(kept) > places[is_return][0]:
            places_of[legs[kept.pop()]].pop()
        places_of[legs[step]].append(len(kept))
        kept.append(step)
    return kept
