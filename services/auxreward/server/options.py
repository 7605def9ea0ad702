"""The server's settings, each of which is a flag of `auxreward serve`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from auxreward.errors import AuxRewardError


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    store: Path | None = None
    """The folder that keeps models and aliases. The default is in your user's data folder."""
    preload: Path | None = None
    """Add each .onnx file in this folder, named after its stem, unless the store has seen it before."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = 8000
    """0 takes any free port."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes the GPU if it works. `cuda` is an error if it does not."""
    threads: int = 1
    """CPU threads for inference."""
    allowed_host: tyro.conf.UseAppendAction[tuple[str, ...]] = ()
    """A host name that clients may call the server by, besides addresses and localhost. Repeat it for more."""
    private: bool = False
    """Ask for the token on reads and predictions too."""
    max_queue: int = 8192
    """Stacks that may wait for inference. Past this, requests get 429."""
    max_loaded: int = 16
    """Versions kept in memory. The least recently used goes first."""
    idle_seconds: float = 600
    """Unload a version that is not live after this long without a request."""
    trial_seconds: int = 20
    """CPU time that an upload may take to load and pass its trial run."""
    trial_megabytes: int = 2048
    """Memory that it may take."""
    exit_with_stdin: bool = False
    """Stop when standard input closes, so as not to outlive a parent process."""

    def check(self) -> None:
        for name in ("threads", "max_queue", "max_loaded", "idle_seconds", "trial_seconds", "trial_megabytes"):
            if not getattr(self, name) > 0:
                raise AuxRewardError(f"--{name.replace('_', '-')} must be above 0")
        if not 0 <= self.port < 65536:
            raise AuxRewardError("--port must be from 0 to 65535")
        if self.preload and not self.preload.is_dir():
            raise AuxRewardError(f"--preload needs a folder of .onnx files, and {self.preload} is not a folder")
