"""A run's metrics.jsonl, and the same numbers as TensorBoard events."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.summary import Writer

from agent.learning.state import State

METRICS_FILE = "metrics.jsonl"


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    # What follows the last line end is a line that is still being written.
    return [json.loads(line) for line in (folder / METRICS_FILE).read_bytes().split(b"\n")[:-1]]


class MetricsLog:
    """Opening drops all after `kept_bytes`, which a resumed run is about to do again."""

    def __init__(self, folder: Path, kept_bytes: int) -> None:
        self._file = (folder / METRICS_FILE).open("ab")
        self._file.truncate(min(kept_bytes, self._file.tell()))
        shutil.rmtree(folder / "tensorboard", ignore_errors=True)
        self._events = Writer(str(folder / "tensorboard"))
        for line in read_metrics(folder):
            self._add_events(line)

    def write(self, line: Mapping[str, Any]) -> None:
        self._file.write(json.dumps(line).encode() + b"\n")
        self._file.flush()
        self._add_events(line)

    def sync(self) -> int:
        """Put the lines on disk, and return their size."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()
        self._events.close()

    def _add_events(self, line: Mapping[str, Any]) -> None:
        for name, value in line.items():
            if isinstance(value, int | float) and name != "step":
                self._events.add_scalar(name, value, line["step"])


class Tally:
    """Means of the numbers seen since the last line."""

    def __init__(self) -> None:
        self._sums: dict[str, list[float]] = {}

    def add(self, **values: float) -> None:
        for name, value in values.items():
            total, count = self._sums.get(name, (0.0, 0.0))
            self._sums[name] = [total + value, count + 1]

    def take(self) -> dict[str, Any]:
        sums, self._sums = self._sums, {}
        return {name: total / count for name, (total, count) in sorted(sums.items())}

    def get_state(self) -> State:
        return self._sums

    def set_state(self, state: State) -> None:
        self._sums = state
