"""The frame cache: every episode's frames, back to back in one file that readers map."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from pathlib import Path

import numpy as np

from agent.demonstrations.episode import Episode
from agent.demonstrations.pictures import FRAME_BYTES, frame_of, unpack_frames
from agent.demonstrations.store import Entry, Index, Store
from agent.emulator.atari import FRAME_SHAPE, FRAME_SKIP, Atari
from agent.emulator.games import ALE_ACTIONS
from agent.emulator.workers import in_parallel
from auxreward.errors import AuxRewardError
from auxreward.manifest import Frames
from auxreward.terminal import progress_bar


def first_frames(index: Index) -> list[int]:
    """Where each episode starts in the cache, and then the number of frames."""
    return [0, *accumulate(entry.steps + 1 for entry in index.episodes)]


def open_frames(store: Store, index: Index, rendered: Mapping[str, Frames] | None = None) -> Frames:
    """Map the cache, after adding the episodes that it lacks. Call it while the store is locked.

    `rendered` has frames that the caller already holds, by episode key.
    """
    starts = first_frames(index)
    # A cache is named for the episodes in it, so one made before the last import is found and extended.
    names = accumulate(
        (entry.digest for entry in index.episodes),
        lambda name, digest: hashlib.sha256(f"{name} {digest}".encode()).hexdigest()[:24],
        initial=index.game,
    )
    paths = [store.folder / "cache" / f"{name}.frames" for name in names]
    cached = len(index.episodes)
    while cached and not (paths[cached].exists() and paths[cached].stat().st_size == starts[cached] * FRAME_BYTES):
        cached -= 1
    if cached < len(index.episodes):
        draft = paths[-1].with_name("draft.frames")
        draft.parent.mkdir(exist_ok=True)
        for stale in set(draft.parent.glob("*.frames")) - {paths[cached]}:
            stale.unlink()
        if cached:
            paths[cached].replace(draft)
        draft.touch()
        _fill(draft, store, index.game, zip(index.episodes[cached:], starts[cached:], strict=False), rendered or {})
        draft.replace(paths[-1])
    return np.memmap(paths[-1], np.uint8, "r", shape=(starts[-1], *FRAME_SHAPE))


def render(game: str, episode: Episode) -> Iterator[Frames]:
    """The reset frame, then one frame for each step."""
    if episode.form == "pictures":
        yield from unpack_frames(episode.pictures)
        return
    atari = Atari(game)
    yield atari.reset(episode.noops)[-1]
    steps = _sampled_steps(atari, episode) if episode.form == "sampled" else _replayed_steps(atari, episode)
    for number, ((frame, reward), stored) in enumerate(zip(steps, episode.rewards, strict=True)):
        if reward != stored:
            raise AuxRewardError(
                f"{episode.source} no longer replays: step {number} pays {reward:g} in place of {stored:g}. "
                "Use the ale-py version that it was stored with."
            )
        yield frame


def _replayed_steps(atari: Atari, episode: Episode) -> Iterator[tuple[Frames, float]]:
    return (atari.step(action)[:2] for action in episode.actions.tolist())


def _sampled_steps(atari: Atari, episode: Episode) -> Iterator[tuple[Frames, float]]:
    for start in range(episode.noops, len(episode.original), FRAME_SKIP):
        actions = episode.original[start : start + FRAME_SKIP].tolist()
        reward, screens = 0.0, []
        for frames_left, action in zip(reversed(range(len(actions))), actions, strict=True):
            reward += atari.ale.act(ALE_ACTIONS[action])
            if frames_left < 2:
                screens.append(atari.ale.getScreenGrayscale())
        yield frame_of(*screens), reward


def _fill(
    path: Path, store: Store, game: str, places: Iterable[tuple[Entry, int]], rendered: Mapping[str, Frames]
) -> None:
    missing = []
    for entry, start in places:
        if entry.key in rendered:
            _write(path, start, rendered[entry.key])
        else:
            missing.append((entry, start))
    if not missing:
        return
    # Longest first, so that the cores finish together.
    missing.sort(key=lambda place: -place[0].steps)
    with progress_bar() as bar:
        task = bar.add_task("Drawing frames", total=sum(entry.steps for entry, _ in missing), status="")
        for steps in in_parallel(_draw, ((path, store.folder, game, *place) for place in missing)):
            bar.advance(task, steps)


def _draw(path: Path, folder: Path, game: str, entry: Entry, start: int) -> int:
    _write(path, start, render(game, Store(folder).read(entry)))
    return entry.steps


def _write(path: Path, start: int, frames: Iterable[Frames]) -> None:
    with path.open("r+b") as file:
        file.seek(start * FRAME_BYTES)
        file.writelines(frame.tobytes() for frame in frames)
        # After a power cut, a cache of the right size could otherwise hold black frames.
        file.flush()
        os.fsync(file.fileno())
