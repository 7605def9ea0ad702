"""Frames from screens that no agent's step produced, and their compressed form."""

import io
import math
from collections.abc import Iterable, Iterator

import cv2
import numpy as np
import zstandard

from agent.emulator.atari import FRAME_SHAPE, FRAME_SKIP
from auxreward.manifest import Frames

FRAME_BYTES = math.prod(FRAME_SHAPE)
SCREEN_SHAPE = (210, 160)


def frame_of(*screens: Frames) -> Frames:
    """Pool grey screens and shrink them, as the emulator does."""
    return np.asarray(cv2.resize(np.maximum.reduce(screens), FRAME_SHAPE, interpolation=cv2.INTER_AREA), np.uint8)


def pack_frames(frames: Iterable[Frames]) -> bytes:
    packer = zstandard.ZstdCompressor(write_checksum=True).compressobj()
    return b"".join([*(packer.compress(frame.tobytes()) for frame in frames), packer.flush()])


def unpack_frames(packed: bytes) -> Iterator[Frames]:
    with zstandard.ZstdDecompressor().stream_reader(io.BytesIO(packed)) as reader:
        while frame := reader.read(FRAME_BYTES):
            yield np.frombuffer(frame, np.uint8).reshape(FRAME_SHAPE)


def grey(screen: Frames) -> Frames:
    return np.asarray(cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY), np.uint8)


def pooled_screens(frames: int) -> list[list[int]]:
    """The screens behind each of an episode's frames, where screen n is the one after n emulator frames."""
    ends = (min(start + FRAME_SKIP, frames) for start in range(0, frames, FRAME_SKIP))
    return [[0], *([end - 1, end] for end in ends)]
