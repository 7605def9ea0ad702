"""Runs one version for many requests. There is no timer: a batch is whatever has arrived by its turn."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from auxreward.errors import RefusedError
from auxreward.manifest import Frames, Values

ALONE_FROM: Final = 16
"""A request of this many stacks never shares a batch, so its reply depends on nothing but itself."""


class Backlog:
    """A bounded amount of waiting work, shared by all versions."""

    def __init__(self, limit: int, unit: str) -> None:
        self.size = 0
        self._limit = limit
        self._unit = unit

    def check_room(self, amount: int) -> None:
        # An idle server takes any one request, since "try again" would never come true for it.
        if self.size and self.size + amount > self._limit:
            raise RefusedError(f"the queue is full, at its limit of {self._limit} {self._unit}. Try again shortly", 429)

    def add(self, amount: int) -> None:
        self.check_room(amount)
        self.size += amount

    def remove(self, amount: int) -> None:
        self.size -= amount


@dataclass(slots=True)
class _Job:
    frames: Frames
    reply: "asyncio.Future[Values]"
    rows: list[Values] = field(default_factory=list)

    def finish(self, outcome: Values | Exception) -> None:
        if self.reply.cancelled():
            return
        if isinstance(outcome, Exception):
            self.reply.set_exception(outcome)
        else:
            self.reply.set_result(outcome)


class Batcher:
    """Takes turns between a batch of small requests and a slice of a large one, so that neither holds up the other.

    With `in_thread` false the model runs on the event loop. That spares a quick model two thread switches a batch.
    """

    def __init__(
        self, run: Callable[[Frames], Values], batch_size: int, on_batch: Callable[[int], None], *, in_thread: bool
    ) -> None:
        self._run = run
        self._batch_size = batch_size
        self._on_batch = on_batch
        self._in_thread = in_thread
        self._small: deque[_Job] = deque()
        self._large: deque[_Job] = deque()
        self._worker: asyncio.Task[None] | None = None

    async def run(self, frames: Frames, *, alone: bool = False) -> Values:
        """`alone` says that no other request is under way, so there is no one to wait for or to make way for."""
        if alone and not self._in_thread and len(frames) <= self._batch_size:
            self._on_batch(len(frames))
            return self._run(frames)
        loop = asyncio.get_running_loop()
        job = _Job(frames, loop.create_future())
        (self._large if len(frames) >= ALONE_FROM else self._small).append(job)
        self._worker = self._worker or loop.create_task(self._work())
        return await job.reply

    async def _work(self) -> None:
        while True:
            if self._small:
                await self._run_together(self._take_small())
            if self._large:
                await self._run_slice(self._large.popleft())
            if not (self._small or self._large):
                break
            await asyncio.sleep(0)
        self._worker = None

    def _take_small(self) -> list[_Job]:
        jobs = [self._small.popleft()]
        room = self._batch_size - len(jobs[0].frames)
        while self._small and (room := room - len(self._small[0].frames)) >= 0:
            jobs.append(self._small.popleft())
        return jobs

    async def _run_together(self, jobs: list[_Job]) -> None:
        outcome = await self._attempt(np.concatenate([job.frames for job in jobs]) if jobs[1:] else jobs[0].frames)
        if not jobs[1:]:
            jobs[0].finish(outcome)
        elif isinstance(outcome, Exception):  # Find the request that is to blame, and answer its mates.
            for job in jobs:
                job.finish(await self._attempt(job.frames))
        else:
            end = 0
            for job in jobs:
                start, end = end, end + len(job.frames)
                job.finish(outcome[start:end])

    async def _run_slice(self, job: _Job) -> None:
        if job.reply.cancelled():
            return
        start = len(job.rows) * self._batch_size
        outcome = await self._attempt(job.frames[start : start + self._batch_size])
        if isinstance(outcome, Exception):
            job.finish(outcome)
            return
        job.rows.append(outcome)
        if start + self._batch_size < len(job.frames):
            self._large.append(job)
        else:
            job.finish(np.concatenate(job.rows))

    async def _attempt(self, frames: Frames) -> Values | Exception:
        self._on_batch(len(frames))
        try:
            return await asyncio.to_thread(self._run, frames) if self._in_thread else self._run(frames)
        except Exception as error:  # It belongs to the request, which raises it.
            return error
