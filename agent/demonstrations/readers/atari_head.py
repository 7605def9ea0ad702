"""Atari-HEAD trials: a text file of labels beside an archive of PNG screens. Some resume saved games: no replay."""

import io
import tarfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image

from agent.demonstrations.episode import Episode
from agent.demonstrations.log import MAX_EPISODE_FRAMES, check_length
from agent.demonstrations.pacing import label_steps, sum_steps
from agent.demonstrations.pictures import SCREEN_SHAPE, frame_of, grey, pack_frames, pooled_screens
from agent.emulator.games import ACTION_NAMES, NOOP
from auxreward.errors import AuxRewardError
from auxreward.manifest import Frames

HEADER_START = b"frame_id,episode_id,"

_ARCHIVE_SUFFIXES = (".tar.bz2", ".tar.gz", ".tar")
_MAX_LABEL_BYTES = 2**30
_MAX_PICTURE_BYTES = 2**18


class _Row(NamedTuple):
    frame_id: str
    episode_id: str
    reward: float
    action: int


def labels_of(archive: Path) -> Path:
    stem = next((archive.name.removesuffix(end) for end in _ARCHIVE_SUFFIXES if archive.name.endswith(end)), None)
    labels = archive.with_name(f"{stem or archive.stem}.txt")
    if not labels.is_file():
        raise AuxRewardError(
            f"{archive.name} is an archive. An Atari-HEAD trial needs its labels, {labels.name}, beside it. "
            "Unpack any other archive first."
        )
    return labels


def read_atari_head(labels: Path) -> Iterator[Episode]:
    archives = [labels.with_suffix(suffix) for suffix in _ARCHIVE_SUFFIXES]
    archive = next(filter(Path.is_file, archives), None)
    if archive is None:
        raise AuxRewardError(f"{labels.name} has Atari-HEAD labels. Put its pictures, {archives[0].name}, beside it.")
    games = [list(rows) for _, rows in groupby(_read_rows(labels), key=lambda row: row.episode_id)]
    check_length(labels.name, sum(map(len, games)))
    # A picture is taken before its row's action, so a game's last screen is missing and the one before stands in.
    pools = [
        [[rows[min(row, len(rows) - 1)].frame_id for row in pool] for pool in pooled_screens(len(rows))]
        for rows in games
    ]
    pictures = _read_pictures(archive, {name for game in pools for pool in game for name in pool})
    for number, (rows, game) in enumerate(zip(games, pools, strict=True), 1):
        actions = label_steps(np.array([row.action for row in rows], np.uint8))
        frames = (frame_of(*(_screen(archive, name, pictures[name]) for name in pool)) for pool in game)
        yield Episode(
            labels.name if len(games) == 1 else f"{labels.name}, game {number}",
            "pictures",
            actions,
            sum_steps(np.array([row.reward for row in rows], np.float32)),
            np.zeros(len(actions), np.bool_),
            terminated=number < len(games),
            pictures=pack_frames(frames),
        )


def _read_rows(labels: Path) -> Iterator[_Row]:
    """A null action or episode repeats the one before, and a null reward is 0."""
    if labels.stat().st_size > _MAX_LABEL_BYTES:
        raise AuxRewardError(f"{labels.name} is larger than {_MAX_LABEL_BYTES >> 30} GiB, the limit for labels.")
    action, episode_id = NOOP, None
    with labels.open(encoding="utf-8-sig", errors="replace") as file:
        next(file)
        for line, text in enumerate(file, 2):
            if not text.strip():
                continue
            check_length(labels.name, line - 1)
            try:
                # The gaze positions after the sixth field can be longer than `csv` allows, and are not needed.
                frame_id, episode, _, _, reward_text, action_text = (cell.strip() for cell in text.split(",", 6)[:6])
                action = action if action_text == "null" else int(action_text)
                reward = 0.0 if reward_text == "null" else float(reward_text)
                if action not in range(len(ACTION_NAMES)) or not abs(reward) < 2**31:
                    raise ValueError
            except ValueError:
                raise AuxRewardError(
                    f"{labels.name}, line {line}: expected six fields, with a reward and an action from 0 to 17."
                ) from None
            episode_id = episode_id if episode == "null" else episode
            yield _Row(frame_id, episode_id or "0", reward, action)


def _read_pictures(archive: Path, wanted: set[str]) -> dict[str, bytes]:
    """PNG bytes by frame id. The archive is streamed, and no member's name is ever used as a path."""
    pictures = {}
    try:
        with tarfile.open(archive, "r|*") as tar:
            for number, member in enumerate(tar):
                if member.size > _MAX_PICTURE_BYTES or number > MAX_EPISODE_FRAMES:
                    raise AuxRewardError(
                        f"{archive.name} is past the limit of {MAX_EPISODE_FRAMES:,} files "
                        f"of {_MAX_PICTURE_BYTES >> 10} KiB each."
                    )
                name = PurePosixPath(member.name).name.removesuffix(".png")
                if member.isfile() and name in wanted and (file := tar.extractfile(member)):
                    pictures[name] = file.read()
    except (tarfile.TarError, EOFError) as error:
        raise AuxRewardError(f"{archive.name} is damaged or cut off ({error}). Download it again.") from None
    if missing := wanted - pictures.keys():
        raise AuxRewardError(f"{archive.name} has no picture for frame {min(missing)[:60]!r}. Is it the same trial?")
    return pictures


def _screen(archive: Path, name: str, png: bytes) -> Frames:
    try:
        with Image.open(io.BytesIO(png), formats=["PNG"]) as picture:
            if picture.size[::-1] == SCREEN_SHAPE:
                return grey(np.asarray(picture.convert("RGB")))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        pass
    raise AuxRewardError(f"{name[:60]!r} in {archive.name} is not a 160×210 PNG picture.")
