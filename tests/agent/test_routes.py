"""Journeys, on a scripted drive through Private Eye, where the car's place is known to be at bytes 63 and 92."""

import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from agent.demonstrations.dataset import load_demonstrations
from agent.demonstrations.importing import import_files
from agent.emulator.games import action_ids
from agent.learning.demo_replay import DemoReplay
from agent.learning.export import from_onnx
from agent.learning.methods import Learning
from agent.routes.gauges import Score, visible_pixels
from agent.routes.journey import find_journey
from agent.routes.places import PlaceBytes, read_ram
from agent.routes.route import Route, find_route
from agent.routes.screen import screen_places
from agent.routes.wandering import Wanderings
from agent.runs.checkpoint import Checkpoint
from agent.runs.flags import build_settings
from agent.runs.reward_fit import fit_reward
from agent.runs.settings import FitRewardSettings
from auxreward import RewardClient
from auxreward.errors import AuxRewardError
from auxreward.launch import local_server
from auxreward.modelfile import read_manifest
from auxreward.progress import OFF_ROUTE
from auxreward.runtime import Session
from tests.agent.support import (
    finish,
    metrics,
    network_in,
    played_stacks,
    pretrained,
    start,
    wait_for_step,
    write_progress_model,
)

# The car never stands still, but for the barricade that it ends at.
DRIVE = [("LEFT", 45), ("RIGHT", 12), ("LEFT", 143)]
DETOUR, PAUSE = slice(49, 56), slice(170, 195)


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drive")
    rows = "".join(f"{action_ids([name])[0]}\n" * 4 * steps for name, steps in DRIVE)
    (folder / "log.csv").write_text("action\n" + rows)
    import_files([folder / "log.csv"], "private_eye", folder / "demos")
    return folder / "demos"


@pytest.fixture(scope="module")
def route(drive):
    return find_route(find_journey(load_demonstrations(drive)))


def test_one_screen_with_frequent_rewards_is_no_journey(demos):
    assert find_journey(load_demonstrations(demos)) is None


def test_probing_finds_the_car_and_the_route_leaves_out_the_pause_and_the_detour(route):
    ram = np.array([read_ram(atari) for atari in route.journey.replay()])
    assert route.place.position[0] == 63
    assert np.array_equal(np.diff(route.place.rooms(ram)) != 0, np.diff(ram[:, 92]) != 0)
    assert len(set(route.progress[PAUSE])) == 1
    assert not set(route.steps) & set(range(DETOUR.start, DETOUR.stop))
    assert np.diff(route.progress[route.steps]).tolist() == [1] * route.length
    assert 90 < route.length < 120


def test_a_player_who_is_put_back_at_the_door_with_the_reward_is_on_the_way_in():
    # Right along the floor to a reward, up a ladder, and on into the next room.
    places = [(x, 0, 1) for x in range(0, 90, 3)] + [(90, y, 1) for y in range(0, 60, 3)] + [(0, 60, 2), (3, 60, 2)]
    journey = SimpleNamespace(steps=51, episode=SimpleNamespace(rewards=np.arange(51) == 29))
    route = Route(journey, [], np.array(places), PlaceBytes([0, 1], room=2))
    assert route.locate(np.array([6, 0, 1]), 1, 40) == 2
    assert route.locate(np.array([78, 0, 1]), 1, 40) == 30
    assert route.locate(np.array([6, 50, 1]), 1, 40) == OFF_ROUTE
    assert route.locate(np.array([90, 50, 1]), 0, 20) == OFF_ROUTE


def test_a_log_that_is_not_at_the_agents_pace_is_a_journey_too(tmp_path):
    (tmp_path / "log.csv").write_text("action\n" + "LEFT\n" * 401 + "NOOP\n" * 41 + "LEFT\n" * 500)
    import_files([tmp_path / "log.csv"], "private_eye", tmp_path / "demos", retime_effort=0)
    journey = find_journey(load_demonstrations(tmp_path / "demos"))
    assert journey.episode.ale_actions is None
    np.testing.assert_array_equal([state.stack[-1] for state in journey.states()], journey.frames[::4])


def test_a_counter_that_runs_sideways_is_not_taken_for_a_coordinate(tmp_path):
    (tmp_path / "log.csv").write_text("action\n" + "RIGHT\n" * 1000)
    import_files([tmp_path / "log.csv"], "private_eye", tmp_path / "demos")
    place = find_route(find_journey(load_demonstrations(tmp_path / "demos"))).place
    assert (place.position, place.room) == ([63], 92)


def test_only_steps_that_gain_are_imitated(drive, route):
    replay = DemoReplay(load_demonstrations(drive), route.journey, Learning())
    replay.set_progress(route.progress.astype(np.float32))
    imitated = replay.table.imitated
    assert not imitated[PAUSE].any()
    assert not imitated[DETOUR].any()
    assert imitated[5:35].mean() > 0.9


def test_the_clock_is_hidden_and_the_street_is_not(route):
    visible = visible_pixels(route.journey)
    assert not visible[7:11].any()
    assert visible[16:76].all()


def test_scrambling_changes_the_scores_last_digits_most_and_nothing_else():
    frames, rewards = np.zeros((401, 84, 84), np.uint8), np.arange(400) % 50 == 20
    frames[1:, 3:6, 30:50] = np.cumsum(rewards)[:, None, None]
    frames[220:, 12:15, 30:35] = 99  # A thing carried.
    frames[:, 40, 40] = np.arange(401) % 200
    episode = SimpleNamespace(rewards=rewards, life_lost=np.zeros(400))
    stacks = np.repeat(frames[None, :4], 200, axis=0)
    Score(SimpleNamespace(frames=frames, steps=400, episode=episode)).scramble(
        stacks, frames[300:], np.random.default_rng(0)
    )
    changed = (stacks != frames[:4]).mean(axis=(0, 1))
    assert np.flatnonzero(changed.any(axis=1)).tolist() == [3, 4, 5]
    assert changed[4, 33] < 0.1 < 0.5 < changed[4, 49]


def test_fit_reward_learns_progress_and_leaves_the_rewards_as_they_were(drive, route, tmp_path):
    def fit(name, **values):
        values |= {"demos": drive, "out": tmp_path / name, "batch_size": 16, "device": "cpu"}
        return fit_reward(build_settings(FitRewardSettings, values)).read_bytes()

    stacks = np.stack([route.journey.frames[step - 3 : step + 1] for step in route.steps[3:]])
    data = fit("long", updates=300)
    assert read_manifest(data).route_length == route.length
    errors = Session(data, progress=True).run(stacks)[:, -1] - np.arange(3, route.length + 1)
    assert np.median(np.abs(errors)) < 4
    progress = from_onnx(data, read_manifest(data), "reward", progress=True)
    for name in ("compact", "fovea"):
        network = pretrained(drive, tmp_path / name, network=name, tracker_updates=1, trunk=str(tmp_path / "long"))
        trunk = network.fovea.trunk if network.eye else network
        assert not trunk.visible[7:11].any()
        np.testing.assert_allclose(trunk.hidden.weight.detach(), progress.hidden.weight.detach(), atol=1e-3)
    both, alone = fit("both", updates=3), fit("alone", updates=3, progress=False)
    assert read_manifest(alone).route_length is None
    np.testing.assert_array_equal(Session(both).run(stacks), Session(alone).run(stacks))


@pytest.fixture(scope="module")
def phase_one(drive, tmp_path_factory):
    pretrained(drive, folder := tmp_path_factory.mktemp("phase-one"), tracker_updates=200)
    return folder


def test_phase_one_of_a_journey_looks_at_the_car(phase_one, route):
    fovea = network_in(phase_one).fovea
    frames = route.journey.frames
    stacks = np.stack([frames[step - 3 : step + 1] for step in route.steps[3:]])
    x, y = fovea.pointer.locate(torch.from_numpy(stacks[:, -2:]))[1][..., 0].numpy().T
    cars = np.array([read_ram(atari)[63] for atari in route.journey.replay()])[route.steps[3:]]
    assert np.median(np.abs(x - cars * 84 / 160 - np.median(x - cars * 84 / 160))) < 1
    assert 45 < np.median(y) < 76  # The street.
    assert not fovea.trunk.visible[7:11].any()
    assert 0.2 < fovea.look(stacks).std() < 0.6


def test_a_networks_fovea_carries_over_as_a_trunk(drive, phase_one, tmp_path):
    network = pretrained(drive, tmp_path, trunk=str(phase_one))
    stacks = played_stacks("private_eye", 5)
    np.testing.assert_allclose(network.eye.look(stacks), network_in(phase_one).eye.look(stacks), atol=1e-2)


def test_phase_one_keeps_to_pixels_if_it_cannot_find_the_player(drive, tmp_path, capsys):
    network = pretrained(drive, tmp_path, tracker_updates=1)
    assert network.architecture == "compact"
    assert not network.visible[7:11].any()
    assert "so the network sees pixels" in capsys.readouterr().out


def test_a_fovea_is_refused_where_there_is_no_journey(demos, tmp_path):
    with pytest.raises(AuxRewardError, match="--network fovea needs a journey"):
        pretrained(demos, tmp_path, network="fovea")


@pytest.mark.parametrize(("scales", "offsets"), [((1, -1), (3, 70)), ((-2, 0), (80, 40))])
def test_positions_in_ram_are_placed_on_the_screen_beside_a_moving_decoy(scales, offsets):
    steps = np.arange(300)
    positions = np.abs((steps[:, None] * [3, 2]) % 120 - 60)
    places = positions * [84 / 160, 84 / 210] * scales + offsets
    frames = np.zeros((300, 84, 84), np.uint8)
    for frame, (x, y), decoy in zip(frames, places.round().astype(int), steps * 7 % 80, strict=True):
        frame[y - 2 : y + 3, x - 1 : x + 2] = 200
        frame[2:7, decoy : decoy + 3] = 200
    wanderings = Wanderings(frames, steps[3:], steps[3:], positions[3:], steps[3:] < 0, 0)
    np.testing.assert_allclose(screen_places(wanderings), places[3:], atol=1.5)


def test_a_journeys_run_resumes_exactly_and_follows_a_swap_of_progress(drive, phase_one, tmp_path):
    demos = load_demonstrations(drive)
    flags = "--steps 1200 --envs 4 --learning-starts 200 --update-every 16 --batch-size 8 --threads 1"
    flags += " --device cpu --replay-size 2000 --log-every 100 --eval-every 0"

    def state(name):
        ring = np.zeros((2000, 84, 84), np.uint8)
        job = Checkpoint(tmp_path / name).load({"frames": ring})["job"]
        return ring, job["learner"]["sampler"]["own"]["columns"], job["actors"]

    with local_server(tmp_path / "store") as server, RewardClient(server.url, token=server.token) as client:
        for seed in (1, 2):
            model = write_progress_model(tmp_path / "m.onnx", seed=seed, game=demos.game, actions=demos.actions)
            client.push(model, "drive")

        def launch(name, *more):
            where = ["--init", phase_one, "--demos", drive, "--reward-url", server.url, "--out", tmp_path / name]
            return start("interact", *where, *flags.split(), "--follow", *more)

        output = finish(launch("unbroken"))
        process = launch("stopped")
        wait_for_step(tmp_path / "stopped", 700, process)
        process.send_signal(signal.SIGTERM)
        finish(process, succeeds=False)
        finish(launch("stopped", "--resume"))
        assert (tmp_path / "stopped" / "q.onnx").read_bytes() == (tmp_path / "unbroken" / "q.onnx").read_bytes()
        assert "with progress along 400 waypoints" in output
        assert "progress_reward" in metrics(tmp_path / "unbroken")[-1]
        assert state("unbroken")[2]["failures"]

        client.promote("drive@2")
        finish(launch("stopped", "--resume", "--steps", 2400))
        ring, columns, _ = state("stopped")
        slots = np.flatnonzero(columns["ready"])[:200]
        history = [slots]
        for _ in range(3):
            history.insert(0, columns["previous"][history[0]])
        served = client.rewards(ring[np.stack(history, axis=1)], "drive@2", progress=True)
    np.testing.assert_allclose(columns["progress"][slots], served.progress, atol=1e-2)  # Its readings are all in reach.


def test_the_human_route_through_private_eye_has_the_cars_height_too(shared_demos, tmp_path):
    import_files([shared_demos / "logs/private_eye/expert.csv"], "private_eye", tmp_path)
    route = find_route(find_journey(load_demonstrations(tmp_path)))
    assert (route.place.position, route.place.room, route.length) == ([63, 86], 92, 1974)
