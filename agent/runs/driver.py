"""The loop around every kind of training: progress, logs, checkpoints, and stopping so that nothing is lost."""

import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import Event
from typing import Any

from agent.learning.state import State
from agent.runs.checkpoint import NO_RINGS, Checkpoint, Rings
from agent.runs.folder import RunFolder
from agent.runs.metrics import MetricsLog
from auxreward.errors import AuxRewardError
from auxreward.terminal import progress_bar


class StoppedError(AuxRewardError):
    """The job cannot go on now, and is in a state that can be saved."""


class Job(ABC):
    step: int
    updates: int
    rings: Rings = NO_RINGS

    @property
    def frames_written(self) -> int:
        return 0

    @property
    def status(self) -> str:
        """Shown beside the progress bar."""
        return ""

    @abstractmethod
    def advance(self, stop: Event) -> None:
        """Do a small piece of work."""

    @abstractmethod
    def take_metrics(self) -> dict[str, Any]:
        """What happened since the last call."""

    def evaluate(self, previous_step: int) -> dict[str, Any]:
        """Scores, if an evaluation has fallen due since that step."""
        return {}

    @abstractmethod
    def get_state(self) -> State: ...

    @abstractmethod
    def set_state(self, state: State) -> None: ...


def crossed(previous: int, now: int, every: int) -> bool:
    return every > 0 and now // every > previous // every


def drive(job: Job, run: RunFolder, *, total: int, log_every: int, checkpoint_every: int) -> None:
    checkpoint = Checkpoint(run.path)
    saved = checkpoint.load(job.rings)
    if saved:
        job.set_state(saved["job"])
    clock = _Clock(saved["seconds"] if saved else 0.0, job.step)

    with closing(MetricsLog(run.path, saved["metrics_bytes"] if saved else 0)) as log, _stop_signal() as stop:

        def write(values: dict[str, Any]) -> None:
            log.write({"step": job.step, "updates": job.updates, "seconds": round(clock.seconds, 3), **values})

        def save() -> None:
            state = {"job": job.get_state(), "metrics_bytes": log.sync(), "seconds": clock.seconds}
            checkpoint.save(state, job.rings, job.frames_written)

        if run.resumed and job.step < total:
            print(f"Resuming from step {job.step:,}.", flush=True)
            write({"resumed_from": job.step})
        try:
            with progress_bar() as bar:
                task = bar.add_task(run.command, total=total, completed=job.step, status="")
                while (previous := job.step) < total:
                    if stop.is_set():
                        raise StoppedError("stopped by a signal.")
                    job.advance(stop)
                    scores = job.evaluate(previous)
                    if scores or job.step == total or crossed(previous, job.step, log_every):
                        write({"steps_per_second": round(clock.lap(job.step), 1), **job.take_metrics(), **scores})
                    if job.step == total or crossed(previous, job.step, checkpoint_every):
                        save()
                    bar.update(task, completed=job.step, status=f"{clock.rate(job.step):,.0f}/s  {job.status}")
        except StoppedError as reason:
            save()
            raise StoppedError(f"{reason} Saved at step {job.step:,}. Go on with: {run.resume_command}") from None


class _Clock:
    def __init__(self, seconds_before: float, step: int) -> None:
        self._seconds_before = seconds_before
        self._start = self._lap = (time.perf_counter(), step)

    @property
    def seconds(self) -> float:
        return self._seconds_before + time.perf_counter() - self._start[0]

    def rate(self, step: int) -> float:
        return (step - self._start[1]) / (time.perf_counter() - self._start[0])

    def lap(self, step: int) -> float:
        (then, step_then), self._lap = self._lap, (time.perf_counter(), step)
        return (step - step_then) / (self._lap[0] - then)


@contextmanager
def _stop_signal() -> Iterator[Event]:
    """The first Ctrl-C or SIGTERM asks for a stop between two steps. A second Ctrl-C stops at once."""
    stop = Event()

    def ask_to_stop(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    previous = {number: signal.signal(number, ask_to_stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
