"""Write demonstrations out for other tools."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, TypeAlias

import cv2
import numpy as np

from agent.demonstrations.episode import Episode
from agent.demonstrations.frames import first_frames, open_frames
from agent.demonstrations.notices import tell
from agent.demonstrations.pictures import unpack_frames
from agent.demonstrations.readers.csv_log import STEP_COLUMN
from agent.demonstrations.replay import play_frames
from agent.demonstrations.store import Index, Store
from agent.emulator.atari import FRAME_SKIP
from agent.emulator.games import ACTION_NAMES, ALE_ACTIONS, action_ids, minimal_actions, power_on
from agent.emulator.workers import in_parallel
from auxreward.errors import AuxRewardError
from auxreward.files import write_atomically
from auxreward.manifest import STACK_SHAPE, Frames
from auxreward.terminal import progress_bar

Format: TypeAlias = Literal["csv", "minari", "video", "npy"]

_FORMAT_OF_SUFFIX: dict[str, Format] = {
    ".csv": "csv",
    ".npy": "npy",
    **dict.fromkeys([".mp4", ".mkv", ".mov", ".avi"], "video"),
}
_FRAMES_PER_SECOND = 60


def export(
    folder: Path,
    out: Path,
    kind: Format | None = None,
    *,
    episode: int | None = None,
    stacks: int | None = None,
    original: bool = False,
) -> str:
    """Write all episodes, or the one numbered `episode`, and say what was written. `stacks` of None means all."""
    kind = kind or _FORMAT_OF_SUFFIX.get(out.suffix.lower())
    if kind is None:
        raise AuxRewardError(f"{out.name} does not show a format. Pass --format csv, minari, video or npy.")
    if original and kind not in ("csv", "video"):
        raise AuxRewardError(
            "--original applies to csv and video. For frames of the original, import with --no-retime."
        )
    store = Store(folder)
    with store.locked() as index:
        numbers = range(1, len(index.episodes) + 1) if episode is None else [episode]
        episodes = {number: store.read(index.episode(number)) for number in numbers}
        frames = _frames_by_episode(store, index) if kind in ("npy", "minari") else {}
    if original:
        episodes = {number: one.as_first_played() for number, one in episodes.items()}
    match kind:
        case "csv":
            return _write_logs(index.game, episodes, out)
        case "video":
            return _write_video(index.game, list(episodes.values()), out)
        case "npy":
            return _write_stacks([frames[number] for number in episodes], out, stacks)
        case "minari":
            return _write_minari(index, [(one, frames[number]) for number, one in episodes.items()], out)


def log_as_csv(game: str, episode: Episode) -> bytes:
    actions = episode.frame_actions()
    rewards = play_frames(power_on(game), actions).rewards.astype(np.int64)
    steps = np.maximum(-1, (np.arange(len(actions)) - episode.noops) // FRAME_SKIP)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["action", "reward", STEP_COLUMN])
    # The rewards stop at game over, which can come within the last step.
    writer.writerows(zip(actions.tolist(), rewards.tolist(), steps.tolist(), strict=False))
    return text.getvalue().encode()


def _frames_by_episode(store: Store, index: Index) -> dict[int, Frames]:
    return dict(enumerate(np.split(open_frames(store, index), first_frames(index)[1:-1]), 1))


@contextmanager
def _draft_of(out: Path) -> Iterator[Path]:
    """A path that becomes `out` if the block succeeds."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
        yield (draft := Path(scratch, out.name))
        draft.replace(out)


def _write_logs(game: str, episodes: dict[int, Episode], out: Path) -> str:
    logs = {number: episode for number, episode in episodes.items() if episode.form != "pictures"}
    if not logs:
        raise AuxRewardError("these episodes are pictures only, with no action log. Export them as minari.")
    if left_out := len(episodes) - len(logs):
        tell(f"{left_out} of the episodes are pictures only, and have no action log to export.")
    one_file = out.suffix.lower() == ".csv"
    if one_file and len(logs) > 1:
        raise AuxRewardError("a CSV holds one episode. Pass --episode N, or name a folder with --format csv.")
    (out.parent if one_file else out).mkdir(parents=True, exist_ok=True)
    for number, content in zip(logs, in_parallel(log_as_csv, ((game, log) for log in logs.values())), strict=True):
        write_atomically(out if one_file else out / f"episode-{number:04}.csv", content)
    return f"Wrote {len(logs)} action log{'s' * (len(logs) != 1)} to {out}."


def _write_video(game: str, episodes: list[Episode], out: Path) -> str:
    from agent.emulator.video import check_video_path, write_video

    check_video_path(out)
    total = sum(len(episode.actions) for episode in episodes) * FRAME_SKIP
    with _draft_of(out) as draft, progress_bar() as bar:
        task = bar.add_task("Filming", status="frames")
        screens = (screen for episode in episodes for screen in _screens(game, episode))
        write_video(draft, bar.track(screens, total, task_id=task), fps=_FRAMES_PER_SECOND)
    return f"Wrote {total / _FRAMES_PER_SECOND:.0f} seconds of video to {out}."


def _screens(game: str, episode: Episode) -> Iterator[Frames]:
    ale = power_on(game)
    if episode.form == "pictures":
        for frame in unpack_frames(episode.pictures):
            screen = cv2.cvtColor(cv2.resize(frame, ale.getScreenDims()[::-1]), cv2.COLOR_GRAY2RGB)
            yield from [np.asarray(screen, np.uint8)] * FRAME_SKIP
        return
    for action in episode.frame_actions().tolist():
        ale.act(ALE_ACTIONS[action])
        yield ale.getScreenRGB()


def _write_stacks(episodes: list[Frames], out: Path, stacks: int | None) -> str:
    """The stacks that the demonstrator acted on, spread evenly over the play."""
    if stacks is not None and stacks < 1:
        raise AuxRewardError("--stacks must be 1 or more, or all.")
    places = [(frames, step) for frames in episodes for step in range(len(frames) - 1)]
    count = min(stacks or len(places), len(places))
    ages = np.arange(1 - STACK_SHAPE[0], 1)
    with _draft_of(out) as draft, draft.open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (count, *STACK_SHAPE)}
        np.lib.format.write_array_header_1_0(file, header)
        for number in range(count):
            frames, step = places[number * len(places) // count]
            file.write(frames[np.maximum(step + ages, 0)].tobytes())
    return f"Wrote {count:,} of {len(places):,} frame stacks to {out}."


def _write_minari(index: Index, episodes: list[tuple[Episode, Frames]], out: Path) -> str:
    import gymnasium
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise AuxRewardError(f"{out} exists already. Name a new folder for the dataset.")
    minimal = minimal_actions(index.game)
    names = minimal if set(index.action_counts()) <= set(minimal) else ACTION_NAMES
    columns = np.zeros(len(ACTION_NAMES), np.int64)
    columns[action_ids(names)] = range(len(names))
    env_id = next(
        spec.id for spec in gymnasium.registry.values() if spec.namespace == "ALE" and spec.kwargs["game"] == index.game
    )
    console = gymnasium.make(env_id, frameskip=1, repeat_action_probability=0.0, full_action_space=names != minimal)
    with gymnasium.wrappers.AtariPreprocessing(console) as env, _draft_of(out.resolve()) as draft:
        draft.mkdir()
        spaces = env.observation_space, env.action_space
        storage = MinariStorage.new(draft / "data", *spaces, env.spec, jpeg_encoding=False)
        name = re.sub(r"[^-\w]", "-", draft.name)
        dataset_id = name if re.search(r"-v\d+$", name) else f"{name}-v0"
        storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__})
        for episode, frames in episodes:
            last = np.arange(len(episode.actions)) == len(episode.actions) - 1
            buffer = EpisodeBuffer(
                observations=np.asarray(frames),
                actions=columns[episode.actions],
                rewards=episode.rewards,
                terminations=last & episode.terminated,
                truncations=last & (not episode.terminated),
                infos={"life_lost": np.pad(episode.life_lost, (1, 0))},
            )
            storage.update_episodes([buffer])
    return f"Wrote a Minari dataset to {out}."
