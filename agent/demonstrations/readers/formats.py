"""Tell the formats apart by their content."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from agent.demonstrations.episode import Episode
from agent.demonstrations.log import MAX_LOG_BYTES, Log
from agent.demonstrations.readers.atari_head import HEADER_START, labels_of, read_atari_head
from agent.demonstrations.readers.atari_reset import read_atari_reset
from agent.demonstrations.readers.csv_log import read_csv_log
from auxreward.errors import AuxRewardError

_PICKLE, _HDF5, _ARCHIVES = b"\x80", b"\x89HDF", (b"BZh", b"\x1f\x8b", b"PK\x03\x04")
_TAR_MARK = slice(257, 262)


def read_files(paths: Iterable[Path], game: str, *, minimal_ids: bool = False) -> Iterator[Log | Episode]:
    trials: set[Path] = set()
    for path in paths:
        if not path.exists():
            raise AuxRewardError(f"there is no file {path}.")
        if data := _minari_folder(path):
            from agent.demonstrations.readers.minari_data import read_minari

            yield from read_minari(data, game)
            continue
        start = _first_bytes(path)
        is_archive = start.startswith(_ARCHIVES) or start[_TAR_MARK] == b"ustar"
        if is_archive or HEADER_START in start[: len(HEADER_START) + 3]:
            labels = (labels_of(path) if is_archive else path).resolve()
            if labels not in trials:
                trials.add(labels)
                yield from read_atari_head(labels)
        elif path.stat().st_size > MAX_LOG_BYTES:
            raise AuxRewardError(f"{path} is larger than {MAX_LOG_BYTES >> 20} MiB, the limit for an action log.")
        elif start.startswith(_PICKLE):
            yield read_atari_reset(path.name, path.read_bytes(), game)
        else:
            yield read_csv_log(path.name, path.read_bytes(), game, minimal_ids=minimal_ids)


def _minari_folder(path: Path) -> Path | None:
    """The dataset's `data` folder, given it, its parent or a file in it."""
    if path.is_dir():
        folders = [path / "data", path]
    elif path.name == "metadata.json" or _first_bytes(path).startswith(_HDF5):
        folders = [path.parent]
    else:
        return None
    for folder in folders:
        if (folder / "metadata.json").is_file():
            return folder
    raise AuxRewardError(f"{path} is not a Minari dataset: it has no metadata.json. For other formats, name the files.")


def _first_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise AuxRewardError(f"{path} is not a regular file. Save it as one, and import that.")
    with path.open("rb") as file:
        return file.read(512)
