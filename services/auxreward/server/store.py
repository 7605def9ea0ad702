"""Models on disk. Any number of processes may share a store, and any of them may be killed at any moment.

Each name has one index file, and a change takes effect at the moment that file is replaced. Model files are made
durable before an index names them, and are moved away only after it has stopped doing so.
"""

import hashlib
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Final, TypeAlias

import orjson
from filelock import FileLock, Timeout

from auxreward.catalog import LIVE, AliasMove, Catalog, ModelInfo, ModelVersion, checked_alias, checked_name
from auxreward.errors import AuxRewardError, RefusedError
from auxreward.manifest import Kind, Manifest

FORMAT_VERSION: Final = 1
_SHARED_FIELDS: Final = ("kind", "game", "actions", "preprocessing")
_ABANDONED_AFTER_SECONDS: Final = 3600

Stamp: TypeAlias = tuple[int, int, int]


def stamp(path: str | Path) -> Stamp:
    """Differs once the file is written or replaced. An index also grows with each swap, whatever the clock's grain."""
    status = os.stat(path)  # noqa: PTH116 - building a Path costs more than the call, and every request makes one
    return status.st_ino, status.st_size, status.st_ctime_ns


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._indexes = str(self.folder / "names")
        self._cache: dict[str, tuple[Stamp, ModelInfo]] = {}
        self._check_format()
        for part in ("names", "files", "trash", "incoming"):
            (self.folder / part).mkdir(parents=True, exist_ok=True)
        if not (self.folder / "store.json").exists():
            self._write(self.folder / "store.json", orjson.dumps({"format_version": FORMAT_VERSION}))
            _sync_folder(self.folder.parent)
        for draft in (self.folder / "incoming").glob("*.draft"):
            with suppress(FileNotFoundError):
                if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    draft.unlink()

    def names(self) -> list[str]:
        files = os.listdir(self._indexes)  # noqa: PTH208 - as in `stamp`
        return sorted(file[:-5] for file in files if file.endswith(".json") and not file.startswith("."))

    def find(self, name: str) -> ModelInfo | None:
        """The name as it is on disk now, which costs one `stat` while it has not changed."""
        path = f"{self._indexes}/{checked_name(name)}.json"
        try:
            current = stamp(path)
            if (cached := self._cache.get(name)) and cached[0] == current:
                return cached[1]
            info = ModelInfo.model_validate_json(Path(path).read_bytes())
            for alias in (LIVE, *info.aliases):
                info.select(alias)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, RefusedError):
            raise RefusedError(f"the store's names/{name}.json is damaged. Restore it from a backup", 503) from None
        if info.name != name:  # Some file systems ignore letter case.
            return None
        self._cache[name] = current, info
        return info

    def info(self, name: str) -> ModelInfo:
        if info := self.find(name):
            return info
        raise RefusedError(f"no model is named {name}. The service holds: {', '.join(self.names()) or 'none'}", 404)

    def catalog(self) -> Catalog:
        catalog = Catalog(models=[])
        for name in self.names():
            try:
                catalog.models.append(self.info(name))
            except RefusedError as error:
                catalog.damaged[name] = str(error)
        return catalog

    def kinds(self) -> dict[str, Kind]:
        kinds = {}
        for name in self.names():
            with suppress(RefusedError):  # A name's kind never changes, so an old reading of it will do.
                kinds[name] = (cached[1] if (cached := self._cache.get(name)) else self.info(name)).kind
        return kinds

    def path(self, version: ModelVersion, part: str = "files") -> Path:
        return self.folder / part / version.name / f"{version.digest}.onnx"

    def read(self, version: ModelVersion) -> bytes:
        """The version's file, checked against its digest."""
        for part in ("files", "trash"):  # A request in flight outlasts the deletion of its version.
            with suppress(OSError):
                data = self.path(version, part).read_bytes()
                if hashlib.sha256(data).hexdigest() == version.digest:
                    return data
        raise RefusedError(f"the stored file of {version.ref} is damaged or missing. Push it again to mend it", 503)

    def is_intact(self, version: ModelVersion) -> bool:
        try:
            self.read(version)
        except RefusedError:
            return False
        return True

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A path to write to, on the store's file system, that is removed unless it is moved into place."""
        path = self.folder / "incoming" / f"{uuid.uuid4().hex}.draft"
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def add(self, name: str, draft: Path, digest: str, manifest: Manifest) -> tuple[ModelVersion, bool]:
        """Keep a checked file as a version, and say whether that version is new or restored."""
        with self._locked(name):
            info = self.find(name) or self._new_name(name, manifest.kind)
            seen = [*info.versions, *info.deleted]
            if seen:
                _check_same_meaning(seen[0], manifest)
            version = next((version for version in seen if version.digest == digest), None) or ModelVersion(
                name=name,
                version=len(seen) + 1,
                digest=digest,
                size=draft.stat().st_size,
                pushed_at=datetime.now(UTC),
                manifest=manifest,
            )
            _move(draft, self.path(version))  # Also mends a damaged copy.
            if version in info.versions:
                return version, False
            versions = sorted([*info.versions, version], key=lambda version: version.version)
            deleted = [other for other in info.deleted if other != version]
            info = info.model_copy(update={"versions": versions, "deleted": deleted})
            self._save(info if seen else _with_alias(info, LIVE, version.version))
            self.path(version, "trash").unlink(missing_ok=True)
            return version, True

    def move_alias(self, alias: str, version: ModelVersion, *, rollback: bool = False) -> None:
        with self._locked(version.name):
            info = self.info(version.name)
            info.select(version.version)
            if rollback and info.before_last_swap(alias) != version:
                raise RefusedError(f"{info.name}@{alias} was moved during the rollback. Look, then try again", 409)
            if rollback or info.aliases.get(checked_alias(alias)) != version.version:
                self._save(_with_alias(info, alias, version.version, rollback))

    def delete(self, name: str, number: int) -> ModelVersion:
        with self._locked(name):
            info = self.info(name)
            version = info.select(number)
            if aliases := [alias for alias, target in info.aliases.items() if target == number]:
                raise RefusedError(f"{version.ref} is {' and '.join(aliases)}. Promote another version first", 409)
            versions = [other for other in info.versions if other != version]
            self._save(info.model_copy(update={"versions": versions, "deleted": [*info.deleted, version]}))
            with suppress(OSError):  # The index decides. A file that cannot be moved is merely left behind.
                _move(self.path(version), self.path(version, "trash"))
            return version

    def _new_name(self, name: str, kind: Kind) -> ModelInfo:
        if twins := [other for other in self.names() if other.lower() == name.lower()]:
            raise RefusedError(f"the name {name} differs from {twins[0]} only in letter case. Use that one", 409)
        return ModelInfo(name=name, kind=kind, aliases={}, versions=[], history=[])

    def _save(self, info: ModelInfo) -> None:
        self._write(Path(self._indexes, f"{info.name}.json"), info.model_dump_json().encode())

    def _write(self, path: Path, data: bytes) -> None:
        with self.draft() as draft:
            draft.write_bytes(data)
            _move(draft, path)

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        try:
            with FileLock(self.folder / "lock", timeout=30):
                self._cache.pop(name, None)  # A change starts from the file itself.
                yield
        except Timeout:
            raise RefusedError("another server has held the store's lock for 30 seconds. Try again", 503) from None

    def _check_format(self) -> None:
        marker = self.folder / "store.json"
        try:
            newer = orjson.loads(marker.read_bytes())["format_version"] > FORMAT_VERSION
        except FileNotFoundError:
            return
        except (ValueError, KeyError, TypeError):
            raise AuxRewardError(f"{marker} is damaged. Restore it from a backup") from None
        if newer:
            raise AuxRewardError(f"the store {self.folder} has a newer format than this auxreward reads. Upgrade")


def _with_alias(info: ModelInfo, alias: str, number: int, rollback: bool = False) -> ModelInfo:
    previous = info.aliases.get(alias)
    move = AliasMove(alias=alias, version=number, previous=previous, rollback=rollback, at=datetime.now(UTC))
    return info.model_copy(update={"aliases": info.aliases | {alias: number}, "history": [*info.history, move]})


def _check_same_meaning(sibling: ModelVersion, manifest: Manifest) -> None:
    ours, theirs = sibling.manifest.model_dump(mode="json"), manifest.model_dump(mode="json")
    if changes := [f"{key} is {theirs[key]}, not {ours[key]}" for key in _SHARED_FIELDS if ours[key] != theirs[key]]:
        mend = "Push it under another name"
        if all(ours[key] == theirs[key] for key in ("kind", "game")):
            mend += f", or train it with --like {sibling.name}"
        raise RefusedError(f"the file cannot be a version of {sibling.name}: its {'; its '.join(changes)}. {mend}", 409)


def _move(source: Path, target: Path) -> None:
    """Put the whole file at `target` or leave that as it was, even through a power cut."""
    with source.open("r+b") as file:
        os.fsync(file.fileno())
    if not target.parent.exists():
        target.parent.mkdir()
        _sync_folder(target.parent.parent)
    source.replace(target)
    _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    with suppress(PermissionError):  # Windows cannot open a folder, and needs no such step.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
