"""Mistakes get one clear line, and leave nothing behind."""

import json
import socket

import pytest

from agent.runs.flags import build_settings, parse_settings
from agent.runs.folder import open_run
from agent.runs.phase_one import pretrain
from agent.runs.phase_two import interact
from agent.runs.settings import InteractSettings, PretrainSettings
from auxreward.errors import AuxRewardError
from tests.agent.support import finish, start, write_model


def parse(*flags):
    return parse_settings(InteractSettings, [str(flag) for flag in flags])


def test_a_missing_server_is_one_line_and_a_failing_status(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        output = finish(start("interact", "--reward-url", url, cwd=tmp_path), succeeds=False)
    assert output.startswith(f"error: cannot reach the reward service at {url}")
    assert output.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method pddqn --game brakeout", "unknown game 'brakeout'. Did you mean breakout"),
        ("--method pddqn", "Pass --game"),
        ("--game pong --init none", "--game is for pong, but breakout@1 is for breakout"),
        ("--init pong.onnx", "breakout@1 is for breakout, but pong.onnx is for pong"),
        ("--init paper.onnx", "trained with method paper"),
        ("--init three.onnx", "Pretrain again with --like"),
        ("--network dqn", "breakout-q@1 has other layers. Pass --network points"),
        ("--network points --init none", "needs the tracker that python -m agent.pretrain fits"),
        ("--init breakout", "is a reward model, not a Q-network"),
        ("--init missing/q.onnx", "there is no run or file missing/q.onnx"),
        ("--method paper", "holds no paper Q-network for breakout. Pass --init"),
        ("--method dqfd", "Pass --demos"),
        ("--reward-model breakout@7", "has no version 7"),
        ("--replay-size 10000000000", r"needs 73\d+.\d GB.* Pass --replay-size \d+ or less"),
        ("--replay-size 10", "at least"),
        ("--steps 0", "steps = 0: Input should be greater than 0"),
        ("--learning-rate nan", "learning_rate"),
        ("--follow --reward-model breakout@1", "never moves"),
        ("--resume", "--resume needs the run's folder"),
    ],
)
def test_a_mistaken_start_is_named(service, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    others = {"pong": {"game": "pong"}, "paper": {"method": "paper"}, "three": {"actions": ("NOOP", "FIRE", "LEFT")}}
    for name, differences in others.items():
        if f"{name}.onnx" in flags:
            write_model(tmp_path / f"{name}.onnx", "q", **differences)
    with pytest.raises(AuxRewardError, match=message):
        interact(parse("--reward-url", service.url, *flags.split()))
    assert not (tmp_path / "runs").exists()


def test_flags_beat_the_file_which_beats_the_preset(tmp_path):
    (config := tmp_path / "run.toml").write_text("\ufeffmethod = 'paper'\nseed = 3\nlearning-rate = 0.5\nn_step = 2")
    settings = parse("--config", config, "--n-step", 3)
    assert (settings.aux, settings.seed, settings.learning_rate, settings.n_step) == ("softmax", 3, 0.5, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [("lerning_rate = 1", "Did you mean learning_rate"), ("seed = 'x'", "seed = 'x'"), ("seed =", "not valid TOML")],
)
def test_a_mistaken_config_file_is_named(tmp_path, text, message):
    (config := tmp_path / "run.toml").write_text(text)
    with pytest.raises(AuxRewardError, match=message):
        parse("--config", config)


def test_a_run_folder_is_guarded(demos, tmp_path):
    def run(**values):
        values = {"demos": demos, "out": tmp_path, "updates": 2, "tracker_updates": 0, "threads": 1} | values
        return pretrain(build_settings(PretrainSettings, values))

    model = run().read_bytes()
    for values, message in [
        ({}, "already holds a run"),
        ({"resume": True, "seed": 1}, "--seed 1: it was run with 0"),
        ({"resume": True, "updates": 1}, "--updates 1: it was run with 2"),
        ({"out": tmp_path / "checkpoint"}, "holds other files"),
    ]:
        with pytest.raises(AuxRewardError, match=message):
            run(**values)
    with pytest.raises(AuxRewardError, match=r"is a run of agent\.pretrain"):
        parse("--out", tmp_path, "--resume")

    record = json.loads((tmp_path / "config.json").read_text())
    settings = parse_settings(PretrainSettings, ["--out", str(tmp_path), "--resume"])
    with open_run(settings, record["inputs"]):
        assert "another process" in finish(start("pretrain", "--out", tmp_path, "--resume"), succeeds=False)
    with (
        pytest.raises(AuxRewardError, match="its demos_digest was"),
        open_run(settings, record["inputs"] | {"demos_digest": "x"}),
    ):
        pass

    (tmp_path / "checkpoint" / "state.safetensors").write_bytes(b"cut off")
    with pytest.raises(AuxRewardError, match="damaged"):
        run(resume=True)
    (tmp_path / "config.json").write_text(json.dumps(record | {"format_version": 2}))
    with pytest.raises(AuxRewardError, match="Upgrade"):
        run(resume=True)
    assert (tmp_path / "q.onnx").read_bytes() == model
