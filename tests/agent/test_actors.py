"""Drills and stalls, on the real emulator."""

import numpy as np
import pytest

from agent.emulator.atari import Atari, Step
from agent.learning.replay import OnlineReplay
from agent.runs.actors import Actors
from agent.runs.settings import InteractSettings
from agent.runs.stalls import StallRule, Watch
from auxreward.progress import OFF_ROUTE
from tests.agent.support import ACTIONS, picture


def play_one_action(steps, game="breakout", action=0, on_journey=False, demo_states=(), **values):
    replay = OnlineReplay(5000, 4, alpha=1, floor=1)
    settings = InteractSettings(envs=2, epsilon=0, drill_epsilon=0, **values)
    actors = Actors(
        game, ACTIONS, replay, settings, demo_states=demo_states, stalls=StallRule(on_journey, None), reward_unit=1
    )
    scores = []
    for _ in range(steps):
        scores += actors.play(np.full(2, action), epsilon=0)
    return scores, replay


def test_drills_go_back_to_what_a_player_saw_and_their_scores_are_not_logged():
    plain, _ = play_one_action(400, drill_share=0)
    drilled, replay = play_one_action(400)
    assert 0 < len(drilled) < len(plain)
    table = replay.table
    firsts = np.flatnonzero(table.previous[: replay.written] == np.arange(replay.written))
    drills = [first + 3 for first in firsts if table.actions[first] < 0 and table.following[first] == first + 1]
    assert len(drills) > 5
    for slot in drills:
        earlier = table.stacks(np.arange(slot - 3))
        assert (earlier == table.stacks(np.array([slot]))).all(axis=(1, 2, 3)).any()


def test_drills_go_back_past_the_frozen_picture_that_comes_before_a_lost_life():
    table = play_one_action(500, "pitfall", ACTIONS.index("LEFT"))[1].table
    firsts = np.flatnonzero((table.previous == np.arange(5000)) & (table.actions < 0))
    stacks = table.stacks(firsts + 3)
    assert len(stacks) >= 2
    # The freeze lasts 33 steps, longer than a drill goes back, so counting it would start them all frozen.
    assert (stacks[:, -1] != stacks[:, -2]).any(axis=(1, 2)).mean() > 0.6


@pytest.mark.parametrize("on_journey", [True, False])
def test_drills_pause_only_on_a_journey_and_earlier_steps_are_not_blamed(on_journey):
    table = play_one_action(400, "montezuma_revenge", ACTIONS.index("LEFT"), on_journey, drill_pauses=1)[1].table
    paused = (table.actions == ACTIONS.index("NOOP")) & (table.following > 0)
    assert paused.sum() > 20 if on_journey else not paused.any()
    assert np.array_equal(table.whims, paused)


def test_a_game_from_the_journey_goes_on_after_a_lost_life():
    starts, left = [Atari("montezuma_revenge").save()], ACTIONS.index("LEFT")
    table = play_one_action(40, "montezuma_revenge", left, True, starts, demo_starts=1, drill_share=0)[1].table
    deaths = np.flatnonzero(table.life_lost)
    assert len(deaths) >= 2
    assert (table.actions[table.following[deaths[:2]]] == left).all()


def judged(progress, rule):
    replay = OnlineReplay(1000, 2, alpha=1, floor=1)
    slots = [replay.begin_episode([picture(0)])]
    for _ in progress[1:]:
        slots.append(replay.add_step(slots[-1], 0, Step(picture(0), 0.0, False, False, False)))
    replay.release(np.array(slots), 0.0, np.float32(progress))
    return rule.judge(Watch(slots[0]), replay.table), np.flatnonzero(replay.table.stalled).tolist()


def verdict_after(progress, rule):
    return judged(progress, rule)[0]


def test_only_a_stalls_steps_since_the_last_gain_are_marked():
    rule = StallRule(True, route_length=500)
    assert judged([*range(13), *[12] * 100], rule) == ("stalled", list(range(13, 112)))
    assert judged([*range(13), *[12] * 50], rule) == ("going", [])
    assert judged([500] * 100, rule) == ("arrived", [])


def test_a_drill_goes_on_from_its_players_track():
    replay, step = OnlineReplay(100, 2, alpha=1, floor=1), Step(picture(0), 0.0, False, False, False)
    first = replay.begin_episode([picture(0)])
    lost = replay.add_step(first, 0, step)
    slots = [first, lost, replay.begin_episode([picture(0)], copy_of=lost), replay.begin_episode([picture(0)])]
    replay.release(np.array(slots), 0.0, np.float32([10, 500, 500, 500]))
    assert replay.table.progress[slots].tolist() == [10, OFF_ROUTE, OFF_ROUTE, 500]


def test_pacing_up_and_down_is_a_stall_unless_it_is_at_the_routes_end():
    pacing, rule = [*range(20), *range(20, 0, -1)] * 4, StallRule(True, route_length=500)
    assert verdict_after(list(range(160)), rule) == "going"
    assert verdict_after(pacing, rule) == "stalled"
    assert verdict_after([5] * 50, rule) == "going"
    assert verdict_after([5] + [OFF_ROUTE] * 49, rule) == "stalled"
    assert verdict_after([500] * 100, rule) == "arrived"
    assert verdict_after([0] * 500, StallRule(True, None)) == "stalled"
    assert verdict_after([0] * 500, StallRule(False, None)) == "going"
