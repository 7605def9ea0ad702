"""The reward function and phase one."""

import itertools
import json
import signal

import numpy as np
import pytest

from agent.learning import losses
from agent.learning.export import from_onnx
from agent.learning.state import DivergedError
from agent.learning.transitions import Transitions
from agent.runs.checkpoint import Checkpoint
from agent.runs.flags import build_settings
from agent.runs.phase_one import pretrain
from agent.runs.reward_fit import fit_reward
from agent.runs.scorecard import hold_out, score_predictions
from agent.runs.settings import FitRewardSettings, PretrainSettings
from auxreward.modelfile import read_manifest
from tests.agent.support import (
    ACTIONS,
    finish,
    made_up_demonstrations,
    metrics,
    picture,
    start,
    wait_for_step,
    write_model,
)


def episodes(*actions):
    return made_up_demonstrations([([picture(0)] * (len(each) + 1), each, [0] * len(each)) for each in actions])


def test_the_scorecard_of_a_hand_worked_episode():
    demos = episodes([2] * 30, [0, 0, 2, 2, 2, 3, 0, 0])
    split = hold_out(demos)
    card = score_predictions(np.array([0, 0, 0, 2, 2, 3, 3, 0]), split, Transitions.of_demonstrations(demos), ACTIONS)
    assert (card.train_steps, card.train_episodes, card.test_steps, card.test_episodes) == (30, 1, 8, 1)
    assert (card.accuracy, card.commonest_action_accuracy, card.repeat_last_action_accuracy) == (6 / 8, 3 / 8, 5 / 8)
    assert card.accuracy_on_changes == 1 / 3
    assert card.f1 == pytest.approx({"NOOP": 3 / 4, "FIRE": None, "RIGHT": 4 / 5, "LEFT": 2 / 3})
    assert card.weighted_f1 == pytest.approx((4 * 3 / 4 + 3 * 4 / 5 + 2 / 3) / 8)


@pytest.mark.parametrize(
    ("lengths", "held_out_steps", "held_out_episodes"), [([50, 40, 8, 2], 10, 2), ([100, 1], 1, 1), ([50], 5, 0)]
)
def test_whole_episodes_are_held_out_or_the_end_of_a_lone_one(lengths, held_out_steps, held_out_episodes):
    split = hold_out(episodes(*([0] * length for length in lengths)))
    assert (len(split.test), split.test_episodes) == (held_out_steps, held_out_episodes)
    assert len(split.train) + len(split.test) == sum(lengths)
    assert split.train.max() < split.test.min()


def test_the_reward_model_carries_its_scorecard_and_can_adopt_anothers_actions(demos, tmp_path, capsys):
    like = write_model(tmp_path / "like.onnx", "reward", actions=("LEFT", "NOOP", "RIGHT", "FIRE", "UP"))
    values = {"demos": demos, "out": tmp_path / "run", "updates": 3, "like": str(like)}
    manifest = read_manifest(fit_reward(build_settings(FitRewardSettings, values)).read_bytes())
    assert manifest.actions == ("LEFT", "NOOP", "RIGHT", "FIRE", "UP")
    assert manifest.metrics == json.loads((tmp_path / "run" / "scorecard.json").read_text())
    assert "did not see the held-out play" in manifest.metrics["source"]
    assert "do not compare with the paper's" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("verb", "run", "kind", "model"),
    [("fit_reward", fit_reward, FitRewardSettings, "reward.onnx"), ("pretrain", pretrain, PretrainSettings, "q.onnx")],
)
def test_a_killed_fit_resumes_to_the_same_model(demos, tmp_path, verb, run, kind, model):
    values = {"demos": demos, "updates": 200, "batch_size": 4, "log_every": 20, "checkpoint_every": 20, "threads": 1}
    values |= {"device": "cpu"} | ({"network": "points", "tracker_updates": 3} if verb == "pretrain" else {})
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]
    process = start(verb, "--out", tmp_path / "killed", *flags)
    wait_for_step(tmp_path / "killed", 40, process)
    process.send_signal(signal.SIGKILL)
    finish(process, succeeds=False)
    resumed = run(build_settings(kind, values | {"out": tmp_path / "killed", "resume": True}))
    assert resumed.read_bytes() == run(build_settings(kind, values | {"out": tmp_path / "unbroken"})).read_bytes()
    logged = [[line["loss"] for line in metrics(tmp_path / name) if "loss" in line] for name in ("killed", "unbroken")]
    assert logged[0] == logged[1]
    assert resumed.name == model
    assert any(line.get("resumed_from", 0) >= 20 for line in metrics(tmp_path / "killed"))


def test_a_trunk_brings_its_layers_and_weights(demos, tmp_path):
    donor = write_model(tmp_path / "reward.onnx", "reward", seed=7)
    values = {"demos": demos, "out": tmp_path / "run", "updates": 1, "learning_rate": 1e-9, "trunk": str(donor)}
    ours, theirs = (
        from_onnx(data, read_manifest(data), "")
        for data in (pretrain(build_settings(PretrainSettings, values)).read_bytes(), donor.read_bytes())
    )
    np.testing.assert_allclose(ours.hidden.weight.detach(), theirs.hidden.weight.detach(), atol=1e-6)


def test_divergence_keeps_the_last_good_checkpoint(demos, tmp_path, monkeypatch):
    factors, huber = itertools.chain([1.0] * 13, itertools.repeat(np.nan)), losses.huber
    monkeypatch.setattr(losses, "huber", lambda error, _: huber(error) * next(factors))
    values = {"demos": demos, "out": tmp_path, "batch_size": 2, "checkpoint_every": 4, "device": "cpu"}
    values["network"] = "compact"
    with pytest.raises(DivergedError):
        pretrain(build_settings(PretrainSettings, values))
    saved = Checkpoint(tmp_path).load()["job"]
    assert saved["step"] == 12
    assert all(np.isfinite(array).all() for array in saved["learner"]["tensors"].values())
    assert not (tmp_path / "q.onnx").exists()
