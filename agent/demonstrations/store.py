"""A folder of demonstrations: one index, and one file for each episode. Every change is one atomic rename."""

import hashlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Final

import numpy as np
from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agent.demonstrations.actions import count_actions, total_counts, used_actions
from agent.demonstrations.episode import Episode, Form
from auxreward.errors import AuxRewardError
from auxreward.files import write_atomically

FORMAT_VERSION: Final = 1
INDEX_NAME: Final = "demos.json"


class Entry(BaseModel):
    """What the index says of one episode."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    key: str
    """Names what the episode was made from, so that the same source is never added twice."""
    digest: str = Field(pattern=r"^[0-9a-f]{64}$")
    source: str
    form: Form
    steps: int = Field(gt=0)
    score: float
    original_score: float
    original_frames: int
    retiming_frames: int
    retimed_score: float | None = None
    noops: int = Field(ge=0)
    terminated: bool
    action_counts: dict[str, int]


class Index(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    format_version: int = FORMAT_VERSION
    game: str
    actions: tuple[str, ...] | None = None
    """Unset only until the first recording ends."""
    episodes: list[Entry] = []

    def action_counts(self) -> dict[str, int]:
        return total_counts(entry.action_counts for entry in self.episodes)

    def action_set(self) -> tuple[str, ...]:
        return self.actions or used_actions(self.game, self.action_counts())

    def digest(self, actions: Sequence[str]) -> str:
        content = json.dumps([self.game, list(actions), [entry.digest for entry in self.episodes]])
        return hashlib.sha256(content.encode()).hexdigest()

    def episode(self, number: int) -> Entry:
        """Counted from 1, as `info` shows them."""
        if not 1 <= number <= len(self.episodes):
            raise AuxRewardError(f"there is no episode {number}. The folder has {len(self.episodes)}, counted from 1.")
        return self.episodes[number - 1]


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = FileLock(folder / ".lock")

    def index(self) -> Index:
        """The index of a folder that must hold demonstrations."""
        index = self._read_index()
        if index is None or not index.episodes:
            raise AuxRewardError(
                f"no demonstrations in {self.folder}. Add some with python -m agent.demos import, record or generate."
            )
        return index

    def index_for(self, game: str) -> Index:
        """The index to add episodes of `game` to, which is empty for a new folder."""
        index = self._read_index() or Index(game=game)
        if index.game != game:
            raise AuxRewardError(f"{self.folder} holds {index.game} demonstrations. Put {game} in another folder.")
        return index

    @contextmanager
    def locked(self) -> Iterator[Index]:
        """The index, with other processes kept from changing the folder."""
        self.index()
        with self._lock if os.access(self.folder, os.W_OK) else nullcontext():
            yield self.index()

    def read(self, entry: Entry) -> Episode:
        path = self._path(entry)
        try:
            with np.load(path) as arrays:
                return Episode(
                    entry.source,
                    entry.form,
                    arrays["actions"],
                    arrays["rewards"],
                    arrays["life_lost"],
                    entry.terminated,
                    entry.noops,
                    arrays["original"],
                    entry.original_score,
                    entry.retiming_frames,
                    entry.retimed_score,
                    arrays["pictures"].tobytes(),
                )
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise AuxRewardError(
                f"{path} is missing or damaged. Restore it, or delete the entry for {entry.source} in {INDEX_NAME}."
            ) from error

    def put(self, game: str, episodes: Mapping[str, Episode], actions: tuple[str, ...] | None = None) -> Index:
        """Add episodes by key, all or none. One with a known key takes the old one's place. `actions` sets the set."""
        self.index_for(game)
        (self.folder / "episodes").mkdir(parents=True, exist_ok=True)
        with self._lock:
            index = self.index_for(game)
            entries = {entry.key: entry for entry in index.episodes}
            before = {self._path(entry) for entry in index.episodes}
            written = set()
            try:
                for key, episode in episodes.items():
                    entries[key] = _entry(key, episode)
                    written.add(path := self._path(entries[key]))
                    write_atomically(path, _episode_file(episode))
                index = Index(game=game, actions=actions or index.actions, episodes=list(entries.values()))
                write_atomically(self.folder / INDEX_NAME, index.model_dump_json(indent=1).encode())
            finally:
                # The index on disk decides, so an interrupt on either side of the rename leaves no stray file.
                for path in (before | written) - {self._path(entry) for entry in self.index_for(game).episodes}:
                    path.unlink(missing_ok=True)
        return index

    def _path(self, entry: Entry) -> Path:
        # Two logs can be re-timed to the same steps, and each keeps its own original.
        return self.folder / "episodes" / f"{entry.digest[:24]}-{zlib.crc32(entry.key.encode()):08x}.npz"

    def _read_index(self) -> Index | None:
        path = self.folder / INDEX_NAME
        if self.folder.is_file():
            raise AuxRewardError(f"{self.folder} is a file. Name a folder that python -m agent.demos makes.")
        if not path.exists():
            return None
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise AuxRewardError(
                    f"{path} has format version {content['format_version']}, which is newer than this program's "
                    f"{FORMAT_VERSION}. Upgrade auxreward."
                )
            return Index.model_validate(content)
        except (ValidationError, ValueError, KeyError, TypeError) as error:
            raise AuxRewardError(f"{path} is damaged. Restore it, or import into a new folder.") from error


def _entry(key: str, episode: Episode) -> Entry:
    return Entry(
        key=key,
        digest=episode.digest(),
        source=episode.source,
        form=episode.form,
        steps=len(episode.actions),
        score=episode.score,
        original_score=episode.score if episode.original_score is None else episode.original_score,
        original_frames=len(episode.original),
        retiming_frames=episode.retiming_frames,
        retimed_score=episode.retimed_score,
        noops=episode.noops,
        terminated=episode.terminated,
        action_counts=count_actions(episode.actions),
    )


def _episode_file(episode: Episode) -> bytes:
    content = io.BytesIO()
    np.savez_compressed(
        content,
        actions=episode.actions,
        rewards=episode.rewards,
        life_lost=episode.life_lost,
        original=episode.original,
        pictures=np.frombuffer(episode.pictures, np.uint8),
    )
    return content.getvalue()
