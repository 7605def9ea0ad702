"""What the service does, apart from how it is asked: predict, push, swap and delete."""

import asyncio
import hashlib
import logging
import shutil
from collections.abc import Iterator, Sized
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

from auxreward.catalog import ModelVersion, Reference, checked_alias, only_name
from auxreward.errors import AuxRewardError, RefusedError
from auxreward.manifest import Frames, Kind, Values
from auxreward.runtime import pick_device
from auxreward.server.admission import admit
from auxreward.server.batcher import Backlog
from auxreward.server.metrics import Metrics
from auxreward.server.options import ServerOptions
from auxreward.server.pool import Pool
from auxreward.server.store import Store

_MAX_BUFFERED_BYTES: Final = 512 << 20

logger = logging.getLogger(__name__)


class Service:
    def __init__(self, store: Store, options: ServerOptions, requests: Sized) -> None:
        """`requests` holds those that are under way, on any route."""
        self.store = store
        self.device = pick_device(options.device)
        self.metrics = Metrics()
        self.queued_stacks = Backlog(options.max_queue, "stacks")
        self.buffered_bytes = Backlog(_MAX_BUFFERED_BYTES, "bytes of bodies")
        self._pool = Pool(store, self.metrics, options)
        self._options = options
        self._requests = requests
        self._one_trial_at_a_time = asyncio.Lock()

    def resolve(self, reference: Reference | None, kind: Kind | None) -> ModelVersion:
        """Asks the disk each time, so a swap by any server on this store counts from the moment it is written."""
        name, selector = reference or Reference(only_name(self.store.kinds(), kind))
        return self.store.info(name).select(selector, kind)

    async def predict(self, version: ModelVersion, frames: Frames) -> Values:
        self.queued_stacks.add(len(frames))
        try:
            batcher = await self._pool.get(version)
            return await batcher.run(frames, alone=len(self._requests) == 1)
        finally:
            self.queued_stacks.remove(len(frames))

    async def load(self, version: ModelVersion) -> None:
        await self._pool.prepare(version)

    async def push(self, name: str, draft: Path) -> tuple[ModelVersion, bool]:
        """Keep an uploaded file as a version, and say whether that version is new or restored."""
        digest = await asyncio.to_thread(_digest, draft)
        if known := self._seen(name, digest):
            manifest = known.manifest
        else:
            limits = self._options.trial_seconds, self._options.trial_megabytes
            async with self._one_trial_at_a_time:
                manifest = await asyncio.to_thread(admit, draft, *limits)
        with writing_to_store():
            version, added = await asyncio.to_thread(self.store.add, name, draft, digest, manifest)
        if added:
            logger.info("added %s", version.ref)
        return version, added

    async def swap(self, name: str, alias: str, number: int | None) -> ModelVersion:
        """Move an alias to a version, or with no number, back to the one before."""
        info, alias = self.store.info(name), checked_alias(alias)
        version = info.before_last_swap(alias) if number is None else info.select(number)
        try:
            await self.load(version)
        except RefusedError as error:
            raise RefusedError(f"{name}@{alias} was not moved: {error}", 409) from None
        with writing_to_store():
            await asyncio.to_thread(self.store.move_alias, alias, version, rollback=number is None)
        logger.info("%s@%s is %s", name, alias, version.ref)
        return version

    async def delete(self, name: str, number: int) -> ModelVersion:
        with writing_to_store():
            version = await asyncio.to_thread(self.store.delete, name, number)
        logger.info("moved %s to the trash", version.ref)
        return version

    def render_metrics(self) -> bytes:
        return self.metrics.render(self.queued_stacks.size, len(self._pool), self.store.catalog().models)

    async def start(self) -> None:
        """Preload, and warm the live versions. A file that fails is reported, and stops nothing else."""
        files = sorted(self._options.preload.iterdir()) if self._options.preload else []
        for file in (file for file in files if file.suffix.lower() == ".onnx"):
            try:
                await self._preload(file)
            except (AuxRewardError, OSError) as error:
                logger.error("cannot preload %s: %s", file, error)
        catalog = self.store.catalog()
        for reason in catalog.damaged.values():
            logger.error("%s", reason)
        for info in catalog.models[: self._options.max_loaded]:
            try:
                await self.load(info.select())
            except RefusedError as error:
                logger.error("%s", error)

    async def unload_idle_forever(self) -> None:
        while True:
            await asyncio.sleep(self._options.idle_seconds / 4)
            with suppress(OSError):  # `/readyz` reports a store that cannot be read.
                self._pool.unload_idle(keep={info.select().digest for info in self.store.catalog().models})

    async def _preload(self, file: Path) -> None:
        known = self._seen(file.stem, _digest(file))
        if known and (known in self.store.info(file.stem).deleted or self.store.is_intact(known)):
            return
        with self.store.draft() as draft:
            shutil.copyfile(file, draft)
            version, _ = await self.push(file.stem, draft)
        if self.store.info(file.stem).select() != version:
            logger.info("%s is not live. To serve it: auxreward promote %s", version.ref, version.ref)

    def _seen(self, name: str, digest: str) -> ModelVersion | None:
        info = self.store.find(name)
        return next((seen for seen in [*info.versions, *info.deleted] if seen.digest == digest), None) if info else None


@contextmanager
def writing_to_store() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RefusedError(f"the store cannot be written: {error.strerror}. Mend that, then try again", 507) from None


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
