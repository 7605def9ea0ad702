from dataclasses import replace

import imageio.v2 as imageio
import minari
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.demonstrations.dataset import load_demonstrations
from agent.demonstrations.episode import Episode
from agent.demonstrations.export import export
from agent.demonstrations.importing import import_files
from agent.demonstrations.pictures import pack_frames
from agent.demonstrations.replay import replay_steps
from agent.demonstrations.scripted import play_game
from agent.demonstrations.store import Store
from agent.emulator.atari import Atari
from agent.emulator.games import ACTION_NAMES
from auxreward.errors import AuxRewardError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("demos"))
    store.put("breakout", {"one": play_game("breakout", 0, 0, 50)[0]}, ("NOOP", "FIRE", "RIGHT", "LEFT"))
    return store.folder


@settings(max_examples=6)
@given(st.integers(0, 30), st.lists(st.integers(0, 17), min_size=1, max_size=80))
def test_csv_export_and_import_give_the_same_episode(tmp_path_factory, noops, actions):
    root = tmp_path_factory.mktemp("trip")
    episode = replay_steps("breakout", "made up", noops, np.array(actions, np.uint8))
    index = Store(root / "first").put("breakout", {"one": episode}, ACTION_NAMES)
    export(root / "first", root / "log.csv")
    (entry,) = import_files([root / "log.csv"], "breakout", root / "second", actions="full").added
    assert entry.digest == index.episodes[0].digest


@settings(max_examples=6)
@given(st.lists(st.tuples(st.integers(0, 17), st.integers(-9, 9), st.booleans()), min_size=1), st.booleans())
def test_minari_export_and_import_give_the_same_episode(tmp_path_factory, steps, terminated):
    root = tmp_path_factory.mktemp("trip")
    columns = zip(zip(*steps, strict=True), (np.uint8, np.float32, np.bool_), strict=True)
    frames = np.random.default_rng(0).integers(256, size=(len(steps) + 1, 84, 84), dtype=np.uint8)
    arrays = [np.array(*column) for column in columns]
    episode = Episode("made up", "pictures", *arrays, terminated, pictures=pack_frames(frames))
    Store(root / "first").put("breakout", {"one": episode}, ACTION_NAMES)
    export(root / "first", root / "dataset", "minari")
    (entry,) = import_files([root / "dataset"], "breakout", root / "second", actions="full").added
    assert entry.digest == episode.digest()
    np.testing.assert_array_equal(load_demonstrations(root / "second").frames, frames)


def test_a_game_that_ends_within_a_step_survives_the_round_trip(tmp_path):
    episode = replay_steps("breakout", "serves only", 2, np.ones(400, np.uint8))
    assert episode.terminated and episode.life_lost.sum() == 5
    Store(tmp_path / "first").put("breakout", {"one": episode}, ACTION_NAMES)
    export(tmp_path / "first", tmp_path / "logs", "csv")
    assert import_files([tmp_path / "logs/episode-0001.csv"], "breakout", tmp_path / "first").added == []


def test_minari_itself_opens_the_export(command, folder, tmp_path, monkeypatch):
    command("export", folder, "--format", "minari", "--out", tmp_path / "scripted-v0")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset, demos = minari.load_dataset("scripted-v0"), load_demonstrations(folder)
    np.testing.assert_array_equal(dataset[0].observations, demos.frames)
    np.testing.assert_array_equal(dataset[0].actions, demos.episodes[0].actions)
    assert dataset.recover_environment().observation_space == dataset.observation_space
    with pytest.raises(AuxRewardError, match="exists already"):
        export(folder, tmp_path / "scripted-v0", "minari")


def test_exported_stacks_are_what_an_agent_sees(command, folder, tmp_path):
    (episode,) = load_demonstrations(folder).episodes
    atari, seen = Atari("breakout"), []
    atari.reset(episode.noops)
    for action in episode.ale_actions:
        seen.append(atari.stack)
        atari.step(action)
    command("export", folder, "--out", tmp_path / "all.npy", "--stacks", "all")
    command("export", folder, "--out", tmp_path / "some.npy", "--stacks", 10)
    np.testing.assert_array_equal(np.load(tmp_path / "all.npy"), seen, strict=True)
    np.testing.assert_array_equal(np.load(tmp_path / "some.npy"), seen[::5])


def test_a_video_has_every_frame(folder, tmp_path):
    export(folder, tmp_path / "play.mp4")
    with imageio.get_reader(tmp_path / "play.mp4") as video:
        assert video.count_frames() == Store(folder).index().episodes[0].noops + 50 * 4
        assert video.get_data(0).shape == (210, 160, 3)


def test_pictures_can_be_filmed_but_have_no_action_log(tmp_path):
    played, frames = play_game("breakout", 0, 0, 5)
    Store(tmp_path).put(
        "breakout", {"one": replace(played, form="pictures", pictures=pack_frames(frames))}, ACTION_NAMES
    )
    export(tmp_path, tmp_path / "play.mp4")
    with imageio.get_reader(tmp_path / "play.mp4") as video:
        assert video.count_frames() == 6 * 4
    with pytest.raises(AuxRewardError, match="pictures only"):
        export(tmp_path, tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--out", "x.bin"], "Pass --format"), (["--out", "x.csv", "--episode", 2], "no episode 2")],
)
def test_an_unclear_export_is_refused(command, folder, flags, message):
    with pytest.raises(SystemExit, match=message):
        command("export", folder, *flags)
