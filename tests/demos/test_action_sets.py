import json

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.demonstrations.actions import choose_actions, nearest_columns, used_actions
from agent.demonstrations.dataset import load_demonstrations
from agent.demonstrations.pacing import agent_pace_start, label_steps
from agent.emulator.games import ACTION_NAMES
from auxreward.errors import AuxRewardError
from auxreward.manifest import Manifest
from auxreward.modelfile import embed_manifest


def write_model(path, game, actions):
    output = onnx.helper.make_tensor_value_info("rewards", onnx.TensorProto.FLOAT, None)
    model = onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], [output]))
    embed_manifest(model, Manifest(kind="reward", game=game, actions=actions))
    onnx.save(model, path)
    return path


def test_the_default_set_drops_rare_actions_and_adds_what_the_game_needs():
    assert used_actions("breakout", {"RIGHT": 5000, "LEFT": 1}) == ("NOOP", "FIRE", "RIGHT")
    assert used_actions("breakout", {"FIRE": 5, "UPLEFT": 5}) == ("NOOP", "FIRE", "LEFT")
    assert used_actions("pong", {"RIGHT": 5, "LEFT": 5}) == ("NOOP", "RIGHT", "LEFT")


def test_nearest_actions_keep_the_direction():
    names = ("NOOP", "FIRE", "UP", "RIGHT", "LEFTFIRE")
    nearest = dict(zip(ACTION_NAMES, (names[column] for column in nearest_columns(names)), strict=True))
    expected = {"RIGHTFIRE": "RIGHT", "UPRIGHT": "RIGHT", "LEFT": "LEFTFIRE", "DOWN": "NOOP", "DOWNFIRE": "FIRE"}
    assert nearest.items() >= (expected | {name: name for name in names}).items()


def test_sets_by_name_or_list():
    assert choose_actions("minimal", "breakout", {}) == ("NOOP", "FIRE", "RIGHT", "LEFT")
    assert len(choose_actions("full", "breakout", {})) == 18
    assert choose_actions("left, noop", "breakout", {}) == ("LEFT", "NOOP")
    for mistake in ("NOOP,JUMP", "NOOP,NOOP", ""):
        with pytest.raises(AuxRewardError):
            choose_actions(mistake, "breakout", {})


def test_a_folder_keeps_its_set_until_asked(command, play, tmp_path):
    folder = tmp_path / "demos"

    def add(actions, *flags):
        log = play("breakout", np.repeat(actions, 4)).write(tmp_path / "log.csv")
        return command("import", log, "--game", "breakout", "--out", folder, *flags)

    def action_set():
        return json.loads(command("info", folder, "--json").out)["actions"]

    add([1, 3])
    assert "LEFT to NOOP (25.00%)" in add([1, 4]).err
    assert action_set() == ["NOOP", "FIRE", "RIGHT"]
    narrow = load_demonstrations(folder)
    assert narrow.episodes[1].actions.tolist() == [1, 0]

    add([1, 4], "--like", write_model(tmp_path / "reward.onnx", "breakout", ("LEFT", "RIGHT", "FIRE", "NOOP")))
    wide = load_demonstrations(folder)
    assert wide.episodes[1].actions.tolist() == [2, 0] and wide.digest != narrow.digest
    assert load_demonstrations(folder, narrow.actions).digest == narrow.digest

    command("actions", folder, "--actions", "used")
    assert action_set() == ["NOOP", "FIRE", "RIGHT", "LEFT"]
    with pytest.raises(SystemExit, match="is for pong"):
        command("actions", folder, "--like", write_model(tmp_path / "pong.onnx", "pong", ("NOOP", "RIGHT")))


@given(st.integers(0, 3), st.lists(st.integers(0, 17), max_size=20))
def test_the_steps_of_a_log_at_the_agents_pace_are_recovered(noops, steps):
    frames = np.array([0] * noops + np.repeat([1, 2, *steps], 4).tolist(), np.uint8)
    assert agent_pace_start(frames) == noops
    assert label_steps(frames[noops:]).tolist() == [1, 2, *steps]
    assert agent_pace_start(np.delete(frames, noops)) != noops


def test_a_step_is_labelled_with_its_commonest_action_and_taps_are_not_lost():
    frames = [0, 3, 3, 3, 3, 0, 0, 0, 4, 4, 0, 0, 0, 0, 1, 0]
    assert label_steps(np.array(frames, np.uint8)).tolist() == [3, 0, 4, 1]
