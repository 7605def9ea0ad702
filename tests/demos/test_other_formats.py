import io
import json
import os
import pickle
import tarfile

import gymnasium
import minari
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from PIL import Image

from agent.demonstrations.dataset import load_demonstrations
from agent.demonstrations.importing import import_files
from agent.demonstrations.readers.atari_head import read_atari_head
from agent.demonstrations.readers.atari_reset import read_atari_reset
from agent.emulator.atari import Atari
from agent.emulator.games import ALE_ACTIONS, action_ids, power_on
from auxreward.errors import AuxRewardError

HEADER = "frame_id,episode_id,score,duration(ms),unclipped_reward,action,gaze_positions\n"
STEPS = [1, 3, 3, 4, 0, 4]
DEMO = pickle.dumps({"actions": [0, 1, 2], "rewards": [np.float64(0)] * 3, "checkpoints": [np.zeros(3, np.uint8)]}, 3)


@pytest.fixture(scope="module")
def screens():
    """Breakout's screen at the start and after each frame of `STEPS`."""
    ale = power_on("breakout")
    screens = [ale.getScreenRGB()]
    for action in np.repeat(STEPS, 4):
        ale.act(ALE_ACTIONS[action])
        screens.append(ale.getScreenRGB())
    return screens


@pytest.fixture(scope="module")
def frames():
    atari = Atari("breakout")
    return np.array([atari.stack[-1], *(atari.step(action).frame for action in STEPS)], int)


def png(screen):
    content = io.BytesIO()
    Image.fromarray(screen).save(content, "PNG")
    return content.getvalue()


def write_trial(folder, rows, pictures):
    (folder / "trial.txt").write_text(HEADER + "".join(f"{row}\n" for row in rows))
    with tarfile.open(folder / "trial.tar.bz2", "w:bz2") as tar:
        for name, content in pictures.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return folder / "trial.txt"


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-9, 9)), min_size=1), st.integers(3, 4), st.booleans())
def test_a_demo_reads_as_lists_or_arrays(rows, protocol, as_arrays):
    indices, rewards = zip(*rows, strict=True)
    wrap = np.array if as_arrays else list
    demo = {"actions": wrap(indices), "rewards": wrap([np.float32(reward) for reward in (0, *rewards)])}
    log = read_atari_reset("a.demo", pickle.dumps(demo, protocol), "breakout")
    assert log.actions.tolist() == [(0, 1, 3, 4)[index] for index in indices]
    assert tuple(log.rewards) == rewards


@given(st.integers(0, len(DEMO) - 1))
def test_a_demo_that_is_cut_off_gives_a_clear_error(length):
    with pytest.raises(AuxRewardError, match="not an atari-reset demo"):
        read_atari_reset("a.demo", DEMO[:length], "breakout")


def test_a_demo_cannot_run_code_or_hold_objects(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(AuxRewardError, match="mkdir"):
        read_atari_reset("a.demo", pickle.dumps({"actions": MakesFolder()}), "breakout")
    assert not (tmp_path / "made").exists()
    with pytest.raises(AuxRewardError, match="other than numbers"):
        read_atari_reset("a.demo", pickle.dumps({"actions": np.array([0], object)}, 3), "breakout")


def test_an_atari_head_trial_gives_the_frames_of_the_emulator(tmp_path, screens, frames):
    actions = [*np.repeat(STEPS, 4), 0]
    rows = [f"RZ_{row},null,0,50,{int(row == 9)},{action},1.5,2.5,3.5,4.5" for row, action in enumerate(actions)]
    rows[5] = "RZ_5,null,null,null,null,null,null"
    pictures = {f"../trial/RZ_{row}.png": png(screens[row]) for row in reversed(range(len(rows)))}
    (tmp_path / "in").mkdir()
    labels = write_trial(tmp_path / "in", rows, pictures)
    import_files([labels.with_suffix(".tar.bz2"), labels], "breakout", tmp_path / "demos")
    demos = load_demonstrations(tmp_path / "demos")
    (episode,) = demos.episodes
    assert action_ids(demos.actions[column] for column in episode.actions) == [*STEPS, 0]
    assert episode.rewards.tolist() == [0, 0, 1, 0, 0, 0, 0]
    assert episode.ale_actions is None and episode.frame_actions is None
    assert np.abs(demos.frames[: len(frames)] - frames).max() <= 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["demos", "in"]


@given(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=9), min_size=1, max_size=3))
def test_atari_head_games_keep_their_scores(tmp_path_factory, games):
    rows = [f"f,{number},0,50,{reward},0,null" for number, game in enumerate(games) for reward in game]
    labels = write_trial(tmp_path_factory.mktemp("trial"), rows, {"f.png": png(np.zeros((210, 160), np.uint8))})
    episodes = list(read_atari_head(labels))
    assert [(len(one.actions), one.score) for one in episodes] == [(-(-len(game) // 4), sum(game)) for game in games]
    assert [one.terminated for one in episodes] == [True] * (len(games) - 1) + [False]


@pytest.mark.parametrize(
    ("row", "pictures", "message"),
    [
        ("f,0,0,50,0,0,null", {}, "no picture for frame 'f'"),
        ("f,0,0,50,0,0,null", {"f.png": png(np.zeros((8, 8), np.uint8))}, "not a 160×210 PNG"),
        ("f,0,0,50,0,0,null", {"f.png": bytes(2**19)}, "past the limit"),
        ("f,0,0,50,0,18,null", {}, "line 2"),
    ],
    ids=["missing", "small", "huge", "action"],
)
def test_a_bad_trial_names_its_fault(tmp_path, row, pictures, message):
    with pytest.raises(AuxRewardError, match=message):
        import_files([write_trial(tmp_path, [row], pictures)], "breakout", tmp_path / "demos")


@pytest.fixture
def write_minari(tmp_path, monkeypatch, screens):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def write(frame_skip=4, **options):
        actions = np.repeat([(0, 1, 3, 4).index(action) for action in STEPS], 4 // frame_skip)
        last = np.arange(len(actions)) == len(actions) - 1
        buffer = EpisodeBuffer(
            observations=np.array(screens[::frame_skip]),
            actions=actions,
            rewards=last * 7.0,
            terminations=last,
            truncations=last & False,
            infos={"lives": [5] * len(actions) + [4]},
        )
        env = gymnasium.make("ALE/Breakout-v5", frameskip=frame_skip)
        minari.create_dataset_from_buffers("atari/breakout/test-v0", [buffer], env, **options)
        return tmp_path / "atari/breakout/test-v0"

    return write


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({}, 2.0), ({"data_format": "arrow"}, 2.0), ({"frame_skip": 1, "jpeg_encoding": False}, 0.1)],
    ids=["jpeg", "arrow", "every frame"],
)
def test_a_minari_dataset_becomes_pictures(tmp_path, write_minari, frames, options, tolerance):
    import_files([write_minari(**options)], "breakout", tmp_path / "demos")
    demos = load_demonstrations(tmp_path / "demos")
    (episode,) = demos.episodes
    assert action_ids(demos.actions[column] for column in episode.actions) == STEPS
    assert (episode.rewards.tolist(), episode.terminated) == ([0, 0, 0, 0, 0, 7], True)
    assert episode.life_lost.tolist() == [False] * 5 + [True]
    assert np.abs(demos.frames - frames).mean() < tolerance


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_datasets_that_are_refused(tmp_path, write_minari):
    dataset = write_minari()
    with pytest.raises(AuxRewardError, match="holds breakout, not pong"):
        import_files([dataset / "data/main_data.hdf5"], "pong", tmp_path / "demos")
    (dataset / "data/main_data.hdf5").write_bytes(b"cut off")
    with pytest.raises(AuxRewardError, match="not a readable Minari dataset"):
        import_files([dataset], "breakout", tmp_path / "demos")
    metadata = json.loads((dataset / "data/metadata.json").read_text())
    del metadata["action_space"]
    (dataset / "data/metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(AuxRewardError, match="does not state its observation and action spaces"):
        import_files([dataset], "breakout", tmp_path / "demos")
