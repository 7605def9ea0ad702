"""The tracker against the emulator's own record of where things are."""

import numpy as np
import pytest
import torch

from agent.demonstrations.dataset import load_demonstrations
from agent.emulator.atari import Atari, Step
from agent.learning.fovea import Fovea
from agent.learning.replay import OnlineReplay
from agent.learning.tracker import POINTS, Tracker
from agent.learning.tracker_fit import fit_tracker
from tests.agent.support import played_stacks, pretrained

BALL_X, BALL_Y, PADDLE_X = 99, 101, 72
PIXELS_PER_UNIT = np.array([84 / 160, 84 / 210])


def typical_miss(points, truth):
    """That of the best point, which may keep to any one part of the thing."""
    misses = points - truth[:, :, None]
    return np.median(np.abs(misses - np.median(misses, axis=0)).max(axis=1), axis=0).min()


def test_phase_one_finds_the_ball_and_the_paddle_in_play_that_it_has_not_seen(demos, tmp_path):
    network = pretrained(demos, tmp_path, tracker_updates=400)
    assert network.architecture == "points"
    atari, frames, ram = Atari("breakout"), [], []
    for action in np.random.default_rng(0).choice([1, 1, 1, 3, 4], 150):
        frames.append(atari.step(action).frame)
        ram.append(atari.ale.getRAM().astype(int))
    ram, points = (
        np.array(ram),
        network.tracker.look(np.array([[atari.reset()[0], *frames]]))[0, :, : 2 * POINTS].reshape(-1, 2, POINTS),
    )
    in_flight = (ram[:, BALL_Y] > 90) & (ram[:, BALL_Y] < 170)
    assert in_flight.sum() > 40
    assert typical_miss(points[in_flight], ram[in_flight][:, [BALL_X, BALL_Y]] * PIXELS_PER_UNIT) < 1.5
    assert typical_miss(points[:, :1], ram[:, [PADDLE_X]] * PIXELS_PER_UNIT[0]) < 2.5


def test_phase_one_keeps_to_pixels_if_the_points_miss_too_much(demos, tmp_path, capsys):
    assert pretrained(demos, tmp_path, tracker_updates=1).architecture == "compact"
    assert "so the network sees pixels" in capsys.readouterr().out


def test_a_few_points_cannot_follow_a_road_full_of_cars():
    assert 0.1 < fit_tracker(played_stacks("freeway", 100)[:, 1:].reshape(-1, 84, 84), 100, seed=0)[1] < 0.8


@pytest.mark.parametrize("count", [1, 50])
def test_pictures_in_which_nothing_moves_give_a_sound_tracker_that_follows_nothing(demos, count):
    frames = np.repeat(load_demonstrations(demos).frames[:1], count, axis=0)
    tracker, share = fit_tracker(frames, 3, seed=0)
    assert share == 0
    assert np.isfinite(tracker.look(frames[[0, 0]][None])).all()


@pytest.mark.parametrize("kind", [Tracker, Fovea])
def test_the_replay_keeps_what_an_eye_sees_in_each_stack_as_its_ring_turns(kind):
    eye, stacks = kind().requires_grad_(False), played_stacks("montezuma_revenge", 30)
    replay = OnlineReplay(23, 2, alpha=1, floor=1, eye=eye)
    for stack in stacks:
        first = replay.begin_episode(stack[:3])
        slots = np.array([first, replay.add_step(first, 0, Step(stack[3], 0.0, False, False, False))])
        replay.look()
        expected = eye(torch.from_numpy(np.stack([stack[[0, 0, 1, 2]], stack])))
        np.testing.assert_allclose(replay.table.inputs(slots), expected, atol=1e-3, rtol=1e-3)


def test_a_watcher_sees_what_the_tracker_does_as_games_go_on_and_drop_out():
    tracker, games = Tracker().requires_grad_(False), [Atari("pong"), Atari("freeway"), Atari("pong")]
    watcher = tracker.watcher()
    for step in range(30):
        stacks = np.stack([game.stack for game in games[step // 12 :]])
        np.testing.assert_allclose(watcher(stacks), tracker.look(stacks), atol=1e-3)
        for game in games[step % 2 :]:
            game.step(step % 6)


def test_a_ball_that_moves_outbids_its_twin_that_lies_still():
    def picture(*places):
        frame = np.zeros((84, 84), np.uint8)
        for x, y in places:
            frame[y : y + 2, x : x + 2] = 200
        return frame

    path = np.abs((np.arange(200)[:, None] * [3, 2] + 20) % 140 - 70) + 5
    tracker, share = fit_tracker(np.array([picture(place) for place in path]), 150, seed=0)
    assert share > 0.9
    seen = tracker.look(np.array([[picture(place, (70, 10)) for place in path[:20]]]))[0, :, : 2 * POINTS]
    assert np.abs(seen.reshape(-1, 2, POINTS) - path[1:20, :, None]).max(axis=1).mean(axis=0).min() < 3
