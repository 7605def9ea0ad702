"""Phase two as real processes against a real server: repeatability, resuming, swaps and outages."""

import json
import signal
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from agent.learning.replay import OnlineReplay
from agent.runs.checkpoint import Checkpoint
from auxreward import RewardClient
from auxreward.launch import local_server
from tests.agent.support import finish, metrics, start, wait_for_step, write_model

STEPS = 2000
REPLAY_SIZE = 1600
TIMING = {"seconds", "steps_per_second", "reward_wait_seconds"}


@pytest.fixture(scope="session")
def launch(demos, tmp_path_factory):
    """A short run whose replay wraps around, with a faded reward, a target copy, an evaluation and checkpoints."""
    config = tmp_path_factory.mktemp("config") / "short.toml"
    config.write_text(
        f"steps = {STEPS}\nenvs = 2\nlearning-starts = 100\nupdate_every = 16\nbatch_size = 8\n"
        f"replay_size = {REPLAY_SIZE}\n"
        "target_every = 30\nlog_every = 100\ncheckpoint_every = 300\nthreads = 1\ndevice = 'cpu'\n"
        "aux_fade_steps = 1000\neval_every = 1000\neval_episodes = 1\neval_frames = 200\n"
    )
    return lambda url, out, *flags: start(
        "interact", "--config", config, "--demos", demos, "--reward-url", url, "--out", out, *flags
    )


@pytest.fixture(scope="session")
def unbroken(launch, service, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    return run, finish(launch(service.url, run))


def weights(run):
    return (run / "q.onnx").read_bytes()


def learned(run):
    lines = [line for line in metrics(run) if "resumed_from" not in line]
    return [{key: value for key, value in line.items() if key not in TIMING} for line in lines]


def replay_of(run):
    """The stacks that the run's last checkpoint could learn from, and their served values."""
    replay = OnlineReplay(REPLAY_SIZE, 4, alpha=1, floor=1)
    replay.set_state(Checkpoint(run).load(replay.rings)["job"]["learner"]["sampler"]["own"])
    slots = np.flatnonzero(replay.table.ready)
    assert len(slots) > 300
    return replay.table.stacks(slots), replay.table.served[slots]


@contextmanager
def own_service(store, models, **options):
    with (
        local_server(store, "--preload", str(models), "--threads", "1", **options) as server,
        RewardClient(server.url, token=server.token) as client,
    ):
        yield server, client


@contextmanager
def other_traffic(url):
    done = threading.Event()

    def ask():
        with RewardClient(url) as client:
            while not done.wait(0.02):
                client.rewards(np.zeros((3, 4, 84, 84), np.uint8))

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_a_run_says_what_it_chose_and_leaves_a_full_record(unbroken):
    run, output = unbroken
    assert "reward: breakout@1" in output
    assert "starting weights: breakout-q@1" in output
    record, lines = json.loads((run / "config.json").read_text()), metrics(run)
    assert (record["format_version"], record["settings"]["discount"]) == (1, 0.99)
    assert record["packages"]["ale-py"]
    assert [line["step"] for line in lines] == list(range(100, STEPS + 1, 100))
    assert lines[-1]["updates"] == (STEPS - 100) // 16
    shares = [line["demo_share"] for line in lines if "demo_share" in line]
    assert 0.25 > shares[5] > shares[-1] == 0
    assert lines[-1]["aux_reward"] < 0
    assert {"loss", "q_value", "game_reward", *TIMING} <= lines[-1].keys()
    assert any(line.get("episode_scores") for line in lines)
    assert [line["step"] for line in lines if "eval_score" in line] == [1000, 2000]
    first, last = (line["eval_score"] for line in lines if "eval_score" in line)
    assert ((run / "best.onnx").read_bytes() == weights(run)) == (last > first)


def test_a_run_stopped_in_every_way_ends_as_an_unbroken_one(launch, service, unbroken, tmp_path):
    def resume(*flags):
        return start("interact", "--out", tmp_path, "--resume", *flags)

    with other_traffic(service.url):
        process = launch(service.url, tmp_path, "--steps", 1800)
        for step, stop in [(200, signal.SIGINT), (500, signal.SIGTERM), (1000, signal.SIGKILL)]:
            wait_for_step(tmp_path, step, process)
            process.send_signal(stop)
            output = finish(process, succeeds=False)
            assert stop == signal.SIGKILL or f"python -m agent.interact --out {tmp_path} --resume" in output
            process = resume() if stop != signal.SIGKILL else resume("--steps", STEPS)
        finish(process)
    assert weights(tmp_path) == weights(unbroken[0])
    assert learned(tmp_path) == learned(unbroken[0])
    assert sum("resumed_from" in line for line in metrics(tmp_path)) == 3
    events = EventAccumulator(str(tmp_path / "tensorboard"), size_guidance={"tensors": 0}).Reload()
    assert [event.step for event in events.Tensors("steps_per_second")] == list(range(100, STEPS + 1, 100))


def test_a_run_that_has_ended_goes_on_to_what_a_longer_one_learns(launch, service, unbroken, tmp_path):
    # Its 56 updates are a whole number of draws.
    finish(launch(service.url, tmp_path, "--steps", 1000))
    short = weights(tmp_path)
    finish(start("interact", "--out", tmp_path, "--resume", "--steps", STEPS))
    assert (tmp_path / "q-1000.onnx").read_bytes() == short
    assert weights(tmp_path) == weights(unbroken[0]) != short


@pytest.mark.parametrize("follow", [False, True])
def test_a_swap_changes_the_weights_only_when_it_is_followed(launch, models, unbroken, tmp_path, follow):
    with own_service(tmp_path / "store", models) as (server, client):
        second = client.push(write_model(tmp_path / "second.onnx", "reward", seed=9), "breakout")
        process = launch(server.url, tmp_path / "run", *["--follow"] * follow)
        wait_for_step(tmp_path / "run", 600, process)
        process.send_signal(signal.SIGSTOP)
        client.promote(second)
        threading.Event().wait(1.1)  # So that a look at the alias is due, however fast the machine is.
        process.send_signal(signal.SIGCONT)
        output = finish(process)
        stacks, stored = replay_of(tmp_path / "run")
        np.testing.assert_allclose(stored, client.rewards(stacks, f"breakout@{1 + follow}").values, atol=1e-6)
    assert "breakout has moved to breakout@2" in output
    assert metrics(tmp_path / "run")[-1]["reward_model"] == ("breakout@2" if follow else "breakout@1")
    assert (weights(tmp_path / "run") != weights(unbroken[0])) == follow


def test_a_run_outlasts_a_restart_saves_itself_in_an_outage_and_refuses_an_impostor(launch, models, unbroken, tmp_path):
    run = tmp_path / "run"
    with own_service(tmp_path / "store", models) as (server, _):
        process = launch(server.url, run, "--patience", 60)
        wait_for_step(run, 200, process)
        server.process.kill()
    port = urlsplit(server.url).port
    assert any("Waiting up to 60 s" in line for line in process.stdout)

    (impostors := tmp_path / "impostors").mkdir()
    write_model(impostors / "breakout.onnx", "reward", seed=9)
    stuck_at = metrics(run)[-1]["step"]
    with own_service(tmp_path / "store", models, port=port):
        wait_for_step(run, stuck_at + 100, process)
        process.send_signal(signal.SIGSTOP)
    with own_service(tmp_path / "other-store", impostors, port=port):
        process.send_signal(signal.SIGCONT)
        assert "digest" in finish(process, succeeds=False)

    output = finish(start("interact", "--out", run, "--resume", "--patience", 0.5), succeeds=False)
    assert "no reward for 0.5 s" in output
    with own_service(tmp_path / "store", models) as (server, _):
        finish(launch(server.url, run, "--resume", "--patience", 60))
    assert weights(run) == weights(unbroken[0])


def test_the_url_alone_is_enough_and_the_client_stays_thin(service, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    output = finish(start("interact", "--reward-url", service.url, "--steps", 21, cwd=tmp_path))
    assert "Off for want of --demos" in output
    assert " torch\n" in output
    assert "onnxruntime" not in output
    (run,) = (tmp_path / "runs").iterdir()
    assert metrics(run)[-1]["step"] == 21
