"""Tries an upload in a child process, so that a model that hangs, crashes or eats memory harms only that."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

import psutil
from pydantic import BaseModel

from auxreward.errors import RefusedError
from auxreward.manifest import Manifest

_WATCH_EVERY_SECONDS: Final = 0.02
_WALL_SECONDS_PER_CPU_SECOND: Final = 3
"""A busy machine must not fail a sound model."""


class Verdict(BaseModel):
    manifest: Manifest | None = None
    fault: str = ""


def admit(file: Path, seconds: int, megabytes: int) -> Manifest:
    """The manifest of a file that passes the checks in `trial`."""
    command = [sys.executable, "-P", "-m", "auxreward.server.trial", str(file), str(seconds)]
    environment = {name: value for name, value in os.environ.items() if name != "AUXREWARD_TOKEN"}
    environment["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's idle threads would count against the trial's CPU time.
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment) as child:
        try:
            verdict = _watch(child, seconds, megabytes)
        finally:
            child.kill()
    if verdict.manifest is None:
        raise RefusedError(f"the model is refused: {verdict.fault}")
    return verdict.manifest


def _watch(child: "subprocess.Popen[bytes]", seconds: int, megabytes: int) -> Verdict:
    usage = psutil.Process(child.pid)
    deadline = time.monotonic() + seconds * _WALL_SECONDS_PER_CPU_SECOND
    while True:
        with suppress(subprocess.TimeoutExpired):
            output, _ = child.communicate(timeout=_WATCH_EVERY_SECONDS)
            if child.returncode:
                return Verdict(fault=f"its trial run crashed, with exit status {child.returncode}")
            return Verdict.model_validate_json(output)
        with suppress(psutil.NoSuchProcess):
            if usage.memory_info().rss > megabytes << 20:
                return Verdict(fault=f"its trial run took over {megabytes} MB of memory (see --trial-megabytes)")
            if sum(usage.cpu_times()[:2]) > seconds or time.monotonic() > deadline:
                return Verdict(fault=f"its trial run took over {seconds} seconds (see --trial-seconds)")
