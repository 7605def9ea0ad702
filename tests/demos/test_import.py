import json
import pickle

import numpy as np
import pytest

from agent.demonstrations import store
from agent.demonstrations.dataset import load_demonstrations
from agent.demonstrations.importing import import_files
from agent.emulator.atari import Atari
from auxreward.errors import AuxRewardError


@pytest.fixture
def log(rally, tmp_path):
    return rally.write(tmp_path / "rally.csv")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "demos"


def minimal_indices(actions):
    return np.searchsorted([0, 1, 3, 4], actions)


def test_a_log_at_the_agents_pace_is_stored_as_it_is(command, rally, log, folder):
    command("import", log, "--game", "ALE/Breakout-v5", "--out", folder)
    summary = json.loads(command("info", folder, "--json").out)
    (episode,) = summary["episodes"]
    assert episode["score"] == episode["original_score"] == rally.rewards.sum() > 1
    assert (episode["source"], episode["form"], episode["retiming_steps"]) == ("rally.csv", "replayable", 0)
    assert episode["noops"] + 4 * episode["steps"] == len(rally.actions)
    assert sum(summary["action_counts"].values()) == episode["steps"]
    assert "rally.csv" in command("info", folder).out


def test_the_same_play_in_another_format_adds_nothing(rally, log, folder, contents):
    import_files([log], "breakout", folder)
    before = contents(folder)
    demo = log.with_name("misnamed.csv")
    demo.write_bytes(pickle.dumps({"actions": minimal_indices(rally.actions).tolist()}))
    assert import_files([demo], "breakout", folder).added == []
    assert contents(folder) == before


def test_a_changed_reward_is_reported_with_its_frame(rally, log, folder, monkeypatch):
    monkeypatch.setattr("agent.demonstrations.replay.MAX_NOOPS", 2)
    frame = np.flatnonzero(rally.rewards)[1]
    rally._replace(rewards=rally.rewards + 5 * (np.arange(len(rally.rewards)) == frame)).write(log)
    with pytest.raises(
        AuxRewardError, match=f"at frame {frame} the log has a reward of 6 and the emulator gives 1.*clipped"
    ):
        import_files([log], "breakout", folder)
    assert not folder.exists()


def test_a_missing_row_is_not_blamed_on_the_game(rally, log, folder, monkeypatch):
    monkeypatch.setattr("agent.demonstrations.replay.MAX_NOOPS", 2)
    row = np.flatnonzero(rally.rewards)[1] - 1
    rally._replace(actions=np.delete(rally.actions, row), rewards=np.delete(rally.rewards, row)).write(log)
    with pytest.raises(AuxRewardError, match=f"at frame {row} .* earlier rewards match"):
        import_files([log], "breakout", folder)


def test_the_wrong_game_is_named_as_the_cause(log, folder):
    with pytest.raises(AuxRewardError, match="likely cause is the wrong game"):
        import_files([log], "montezuma_revenge", folder)


def test_minimal_indices_are_named_as_the_cause_and_can_be_asked_for(rally, log, folder):
    rally._replace(actions=minimal_indices(rally.actions)).write(log)
    with pytest.raises(AuxRewardError, match="--action-ids minimal"):
        import_files([log], "breakout", folder)
    assert import_files([log], "breakout", folder, minimal_ids=True).added[0].score == rally.rewards.sum()


def test_one_row_for_each_step_is_named_as_the_cause(play, log, folder):
    serve = play("breakout", [1] * 4 + [4] * 16 + [0] * 200)
    assert serve.rewards.any()
    serve._replace(actions=serve.actions[::4], rewards=serve.rewards.reshape(-1, 4).sum(axis=1)).write(log)
    with pytest.raises(AuxRewardError, match="likely cause is frame skip"):
        import_files([log], "breakout", folder)


@pytest.mark.parametrize(("extra", "note"), [(3, "3 frames dropped"), (-2, "2 idle frames added")])
def test_a_start_offset_is_found(play, log, folder, capsys, extra, note):
    idle = play("pong", [0] * 300)
    assert idle.rewards.any()
    rewards = np.pad(idle.rewards, (max(extra, 0), 0))[max(-extra, 0) :]
    idle._replace(actions=np.zeros(len(rewards), int), rewards=rewards).write(log)
    (entry,) = import_files([log], "pong", folder).added
    assert (entry.steps, entry.score) == (75, idle.rewards.sum())
    assert note in capsys.readouterr().err


def test_a_log_without_rewards_shows_its_replayed_score(command, rally, log, folder):
    log.write_text("action\n" + "\n".join(map(str, rally.actions)))
    printed = command("import", log, "--game", "breakout", "--out", folder)
    assert f"Its replay scores {rally.rewards.sum():g}" in printed.err


def test_without_retiming_the_frames_are_the_original_plays(play, log, folder):
    play("breakout", [0] * 4 + [3] * 8 + [1] + [0] * 5).write(log)
    (entry,) = import_files([log], "breakout", folder, retime_effort=0).added
    demos = load_demonstrations(folder)
    assert entry.form == "sampled" and demos.episodes[0].ale_actions is None
    assert [demos.actions[column] for column in demos.episodes[0].actions] == ["NOOP", "RIGHT", "RIGHT", "FIRE", "NOOP"]
    atari = Atari("breakout")
    np.testing.assert_array_equal(demos.frames[:4], [atari.stack[-1], *(atari.step(id).frame for id in (0, 3, 3))])


def test_failed_imports_leave_the_folder_as_it_was(play, log, folder, contents, monkeypatch):
    import_files([log], "breakout", folder)
    before = contents(folder)
    good, bad = play("breakout", [3] * 8).write(log.with_name("good.csv")), log.with_name("bad.csv")
    bad.write_text("action\nJUMP\n")
    with pytest.raises(AuxRewardError, match=r"bad\.csv, line 2"):
        import_files([good, bad], "breakout", folder)
    with pytest.raises(AuxRewardError, match="holds breakout demonstrations"):
        import_files([good], "pong", folder)

    def fill_disk_at_the_index(path, data):
        if path.name == store.INDEX_NAME:
            raise OSError("No space left on device")
        path.write_bytes(data)

    monkeypatch.setattr(store, "write_atomically", fill_disk_at_the_index)
    with pytest.raises(OSError, match="No space"):
        import_files([good], "breakout", folder)
    assert contents(folder) == before


def test_a_file_past_the_size_limit_is_refused_unread(command, log, folder):
    with log.open("ab") as file:
        file.truncate(65 * 2**20)
    with pytest.raises(SystemExit, match=r"error: .* larger than 64 MiB"):
        command("import", log, "--game", "breakout", "--out", folder)


def test_a_published_demo_and_its_csv_are_one_episode(shared_demos, folder):
    files = [shared_demos / "atari-reset/PrivateEye.demo", shared_demos / "logs/private_eye/expert.csv"]
    (entry,) = import_files(files, "private_eye", folder).added
    assert (entry.score, entry.form, entry.terminated) == (100_400, "replayable", True)
