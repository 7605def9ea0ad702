import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from agent.demonstrations import frames
from agent.demonstrations.dataset import load_demonstrations
from agent.demonstrations.scripted import generate_demonstrations, play_game
from agent.demonstrations.store import Store
from agent.emulator.atari import Atari
from agent.emulator.games import FIRE, action_ids
from auxreward.errors import AuxRewardError


@pytest.fixture(scope="module")
def games():
    return [play_game("breakout", 0, number, 60) for number in range(2)]


@pytest.fixture
def store(tmp_path, games):
    store = Store(tmp_path / "demos")
    store.put("breakout", {"first": games[0][0]}, ("NOOP", "FIRE", "RIGHT", "LEFT"))
    return store


def test_frames_and_labels_line_up_with_the_emulator(store):
    demos = load_demonstrations(store.folder)
    (episode,) = demos.episodes
    atari = Atari(demos.game)
    np.testing.assert_array_equal(demos.frames[0], atari.reset(episode.noops)[-1])
    for step, column in enumerate(episode.actions):
        result = atari.step(action_ids(demos.actions)[column])
        np.testing.assert_array_equal(demos.frames[step + 1], result.frame)
        assert (result.reward, result.life_lost) == (episode.rewards[step], episode.life_lost[step])
    assert isinstance(demos.frames, np.memmap) and not demos.frames.flags.writeable


def test_only_new_episodes_are_drawn_and_open_readers_are_undisturbed(store, games, monkeypatch):
    earlier = load_demonstrations(store.folder)
    drawn, render = [], frames.render
    monkeypatch.setattr(frames, "render", lambda game, episode: drawn.append(episode.source) or render(game, episode))
    store.put("breakout", {"second": games[1][0]})
    for _ in range(2):
        demos = load_demonstrations(store.folder)
    assert drawn == [games[1][0].source]
    assert [episode.first_frame for episode in demos.episodes] == [0, 61]
    np.testing.assert_array_equal(demos.frames, np.concatenate([games[0][1], games[1][1]]))
    np.testing.assert_array_equal(earlier.frames, games[0][1])
    assert len(list((store.folder / "cache").iterdir())) == 1


def test_a_cut_off_cache_is_drawn_again_while_several_readers_wait(store, games):
    load_demonstrations(store.folder)
    next((store.folder / "cache").iterdir()).write_bytes(b"cut off")
    with ThreadPoolExecutor(3) as readers:
        for demos in readers.map(load_demonstrations, [store.folder] * 3):
            np.testing.assert_array_equal(demos.frames, games[0][1])


def test_the_digest_depends_on_the_content_alone(store, games, tmp_path):
    other = Store(tmp_path / "other")
    other.put("breakout", {"renamed": replace(games[0][0], source="elsewhere")}, store.index().actions)
    assert load_demonstrations(other.folder).digest == load_demonstrations(store.folder).digest
    other.put("breakout", {"renamed": games[1][0]})
    assert load_demonstrations(other.folder).digest != load_demonstrations(store.folder).digest
    assert len(list((other.folder / "episodes").iterdir())) == 1


def test_a_log_that_no_longer_replays_is_not_learned_from(store, games):
    store.put("breakout", {"first": replace(games[0][0], rewards=games[0][0].rewards + 1)})
    with pytest.raises(AuxRewardError, match="no longer replays: step 0"):
        load_demonstrations(store.folder)


def test_folders_that_cannot_be_opened(store):
    def refused(message):
        with pytest.raises(AuxRewardError, match=message):
            load_demonstrations(store.folder)

    index = store.folder / "demos.json"
    next((store.folder / "episodes").iterdir()).write_bytes(b"junk")
    refused(r"\.npz is missing or damaged")
    index.write_text(json.dumps({"format_version": 2}))
    refused("format version 2, which is newer")
    index.write_text("[")
    refused(r"demos\.json is damaged")
    shutil.rmtree(store.folder)
    refused("no demonstrations in")
    assert not store.folder.exists()


def test_scripted_breakout_scores_and_repeats(tmp_path, contents):
    scores = generate_demonstrations("Breakout", tmp_path, 7000)
    demos = load_demonstrations(tmp_path)
    assert len(scores) == len(demos.episodes) - 1 and np.mean(scores) >= 100
    assert sum(len(episode.actions) for episode in demos.episodes) == 7000
    assert demos.actions == ("NOOP", "FIRE", "RIGHT", "LEFT")
    first = demos.episodes[0]
    np.testing.assert_array_equal(first.ale_actions == FIRE, [True, *first.life_lost[:-1]])
    np.testing.assert_array_equal(play_game("breakout", 0, 1, 50)[1], demos.frames[len(first.actions) + 1 :][:51])
    before = contents(tmp_path)
    assert generate_demonstrations("breakout", tmp_path, 7000) == scores
    assert contents(tmp_path) == before


def test_scripted_pong_is_ahead():
    assert play_game("pong", 0, 0, 4000)[0].score > 0


def test_a_game_without_a_script_is_refused(command, tmp_path):
    with pytest.raises(SystemExit, match="not for pitfall"):
        command("generate", "--game", "pitfall", "--out", tmp_path)
