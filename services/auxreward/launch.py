"""A real server in a child process, for scripts, tests and benchmarks."""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from auxreward.errors import AuxRewardError

READY_PREFIX: Final = "auxreward is serving at "
"""Starts the one line that a server writes to its standard output."""


@dataclass(frozen=True)
class LocalServer:
    url: str
    token: str = field(repr=False)
    process: "subprocess.Popen[str]"
    log: Path
    """The server's standard error, for as long as the context lasts."""


@contextmanager
def local_server(store: Path, *args: str, port: int | None = None, token: str | None = None) -> Iterator[LocalServer]:
    """Run `auxreward serve` with `args` on a free loopback port and with its own token, until the context ends."""
    token = token or secrets.token_urlsafe(32)
    # -P keeps the caller's folder, where a `models.py` or `json.py` may lie, out of the child's imports.
    command = [sys.executable, "-P", "-m", "auxreward", "serve", "--store", str(store), "--port", str(port or 0)]
    with tempfile.TemporaryDirectory(prefix="auxreward-") as folder, (Path(folder) / "log").open("w") as log:
        process = subprocess.Popen(
            [*command, "--exit-with-stdin", *args],
            env=os.environ | {"AUXREWARD_TOKEN": token},
            stdin=subprocess.PIPE,  # Closes when this process ends, however it ends.
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,  # After Ctrl-C the caller may still need the server, to finish cleanly.
        )
        with process:
            try:
                url = next((line.split()[-1] for line in process.stdout or () if line.startswith(READY_PREFIX)), None)
                if url is None:
                    lines = Path(log.name).read_text().splitlines() or [f"exit status {process.wait()}"]
                    raise AuxRewardError(f"the server did not start: {lines[-1].removeprefix('error: ')}")
                yield LocalServer(url, token, process, Path(log.name))
            finally:
                process.terminate()
                try:
                    process.wait(timeout=10)
                except subprocess.TimeoutExpired:
                    process.kill()
