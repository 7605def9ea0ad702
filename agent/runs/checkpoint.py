"""Checkpoints: one safetensors file, replaced atomically, and the replay's frames in blocks that are written once."""

import json
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
import zstandard
from safetensors import SafetensorError, safe_open

from agent.learning.state import State
from auxreward.errors import AuxRewardError
from auxreward.files import write_atomically

Rings: TypeAlias = Mapping[str, np.ndarray]
"""Arrays of one length, with a row for each of the latest frames: too much to write out at every checkpoint."""
NO_RINGS: Rings = {}

_BLOCK_FRAMES = 5_000


class Checkpoint:
    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / "checkpoint"
        self._path = self._folder / "state.safetensors"
        self._blocks: list[tuple[int, int]] = []
        """The frames in each block file, counted from the run's first."""

    def exists(self) -> bool:
        return self._path.exists()

    def save(self, state: State, rings: Rings = NO_RINGS, written: int = 0) -> None:
        """`rings` hold the latest of the `written` frames."""
        self._folder.mkdir(exist_ok=True)
        if rings:
            self._save_new_frames(rings, written)
        arrays: dict[str, np.ndarray] = {}

        def set_aside(array: np.ndarray) -> dict[str, str]:
            arrays[key := str(len(arrays))] = np.require(array, requirements="C")
            return {"$array": key}

        text = json.dumps({"state": state, "blocks": self._blocks}, default=set_aside)
        write_atomically(self._path, safetensors.numpy.save(arrays, {"json": text}))
        in_use = (self._block_path(name, block) for name, block in product(rings, self._blocks))
        for unused in set(self._folder.iterdir()) - {self._path, *in_use}:
            unused.unlink()

    def load(self, rings: Rings = NO_RINGS) -> State | None:
        if not self.exists():
            return None
        try:
            with safe_open(self._path, "np") as file:
                stored: dict[str, Any] = json.loads(
                    file.metadata()["json"],
                    object_hook=lambda item: file.get_tensor(item["$array"]) if "$array" in item else item,
                )
            self._blocks = [(start, end) for start, end in stored["blocks"]]
            for (name, ring), block in product(rings.items(), self._blocks):
                rows = np.frombuffer(zstandard.decompress(self._block_path(name, block).read_bytes()), ring.dtype)
                ring[np.arange(*block) % len(ring)] = rows.reshape(-1, *ring.shape[1:])
        except (SafetensorError, zstandard.ZstdError, FileNotFoundError, ValueError) as error:
            raise AuxRewardError(f"the checkpoint in {self._folder} is damaged: {error}") from None
        return dict(stored["state"])

    def _save_new_frames(self, rings: Rings, written: int) -> None:
        oldest = max(0, written - len(rings["frames"]))
        self._blocks = [block for block in self._blocks if block[1] > oldest]
        compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        for start in range(self._blocks[-1][1] if self._blocks else oldest, written, _BLOCK_FRAMES):
            block = (start, min(start + _BLOCK_FRAMES, written))
            for name, ring in rings.items():
                rows = ring[np.arange(*block) % len(ring)]
                write_atomically(self._block_path(name, block), compressor.compress(rows.data))
            self._blocks.append(block)

    def _block_path(self, name: str, block: tuple[int, int]) -> Path:
        return self._folder / f"{name}-{block[0]}-{block[1]}.zst"
