import numpy as np

from agent.demonstrations.dataset import load_demonstrations
from agent.demonstrations.export import export
from agent.demonstrations.importing import import_files
from agent.demonstrations.pacing import label_steps
from agent.demonstrations.replay import replay_steps
from agent.demonstrations.store import Store
from agent.emulator.atari import Atari
from agent.emulator.games import ALE_ACTIONS, action_ids, power_on


def score_at_agents_pace(folder):
    """With nothing but the action set and the labels that a learner gets."""
    demos = load_demonstrations(folder)
    (episode,) = demos.episodes
    atari = Atari(demos.game)
    atari.reset(episode.noops)
    return sum(atari.step(action_ids(demos.actions)[column]).reward for column in episode.actions)


def test_a_log_that_sampling_breaks_is_retimed_and_its_original_kept(play, tmp_path):
    random = np.random.default_rng(8)
    original = play("freeway", np.repeat(random.choice([0, 2, 2, 2, 2, 2], 60), random.integers(5, 30, 60)))
    assert replay_steps("freeway", "", 0, label_steps(original.actions)).score < original.rewards.sum()
    log, folder = original.write(tmp_path / "log.csv"), tmp_path / "demos"

    assert import_files([log], "freeway", folder, retime_effort=0).added[0].form == "sampled"
    (entry,) = import_files([log], "freeway", folder).index.episodes
    assert (entry.form, entry.original_score) == ("replayable", original.rewards.sum())
    assert entry.retiming_frames > len(original.actions)
    assert score_at_agents_pace(folder) == entry.score == entry.retimed_score >= entry.original_score

    export(folder, tmp_path / "original.csv", original=True)
    exported = np.loadtxt(tmp_path / "original.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(exported[:, :2].T, original)
    assert import_files([log], "freeway", folder).added == []


def test_where_actions_do_the_same_the_demonstrators_is_kept(play, tmp_path):
    # FIRE does nothing in Freeway, and the last frame puts the log off the agent's pace.
    log = play("freeway", [*np.repeat([2, 10, 10, 2, 0, 1, 0], 4), 0, 0, 0, 1]).write(tmp_path / "log.csv")
    (entry,) = import_files([log], "freeway", tmp_path / "demos", actions="full").added
    assert entry.retiming_frames and Store(tmp_path / "demos").read(entry).actions.tolist()[:7] == [
        2,
        10,
        10,
        2,
        0,
        1,
        0,
    ]


def test_a_log_that_cannot_be_followed_is_kept_whole(play, tmp_path, capsys):
    # Steering on every frame puts the paddle in places that whole steps cannot.
    ale, actions = power_on("breakout"), [1]
    while len(actions) < 1400:
        ale.act(ALE_ACTIONS[actions[-1]])
        ball, paddle = ale.getRAM()[[99, 72]].tolist()
        actions.append(3 if ball > paddle + 11 else 4 if ball < paddle + 1 else 0)
    original = play("breakout", actions)
    (entry,) = import_files([original.write(tmp_path / "log.csv")], "breakout", tmp_path / "d", retime_effort=0.1).added
    assert (entry.form, entry.score, entry.steps) == ("sampled", original.rewards.sum(), len(original.actions) // 4)
    assert entry.retimed_score < entry.score
    assert "kept whole" in capsys.readouterr().err


def test_human_play_in_montezuma_is_followed_through_three_rooms(shared_demos, tmp_path):
    lines = (shared_demos / "logs/montezuma_revenge/expert.csv").read_text().splitlines(keepends=True)
    (tmp_path / "start.csv").write_text("".join(lines[:1100]))
    (entry,) = import_files([tmp_path / "start.csv"], "montezuma_revenge", tmp_path / "demos").added
    assert entry.form == "replayable"
    assert score_at_agents_pace(tmp_path / "demos") == entry.original_score == 500
