"""What counts as frame stacks. Other forms of the same pixels are accepted, and mistakes are named."""

from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from auxreward.errors import AuxRewardError, RefusedError, first_line
from auxreward.manifest import STACK_SHAPE, Frames

MAX_STACKS: Final = 1024
"""In one request."""

_SCREENS: Final = ((210, 160), (210, 160, 3), (210, 160, 1), (250, 160), (250, 160, 3))


def as_frames(array: ArrayLike) -> Frames:
    """Give one stack or many as contiguous `uint8 (N, 4, 84, 84)`, with every pixel's value kept."""
    pixels = as_array(array)
    stacks = count_stacks(pixels.shape)
    return as_pixels(pixels).reshape(stacks, *STACK_SHAPE)


def as_array(array: ArrayLike) -> NDArray[Any]:
    try:
        return np.asarray(array)
    except ValueError:
        raise RefusedError("the frames are ragged: their rows or stacks differ in length") from None


def count_stacks(shape: tuple[int, ...]) -> int:
    if shape == STACK_SHAPE:
        return 1
    if shape[1:] == STACK_SHAPE and shape[0] > 0:
        return shape[0]
    raise RefusedError(f"frames must have shape (4, 84, 84) or (N, 4, 84, 84), not {shape}{_shape_hint(shape)}")


def check_request_size(stacks: int) -> None:
    if stacks > MAX_STACKS:
        raise RefusedError(f"a request may hold {MAX_STACKS} stacks at most. Split it, as RewardClient does", 413)


def _shape_hint(shape: tuple[int, ...]) -> str:
    if 0 in shape:
        return ": there are no stacks. Send at least one"
    if shape[-3:] == (84, 84, 4):
        return ": the channels are last. Move them with np.moveaxis(frames, -1, -3)"
    if shape[-2:] in _SCREENS or shape[-3:] in _SCREENS:
        return ": that is a raw screen. Make it grey, resize it to 84x84 and stack the last 4"
    if shape[-2:] == (84, 84) and len(shape) <= 4:
        return ": stack the last 4 frames, oldest first"
    return ""


def check_pixel_type(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "uif":
        raise RefusedError(f"pixels must be whole numbers from 0 to 255, not values of type {dtype.name}")


def as_pixels(array: NDArray[Any]) -> Frames:
    if array.dtype != np.uint8 and array.size:
        check_pixel_type(array.dtype)
        low, high = array.min(), array.max()
        if not 0 <= low <= high <= 255:
            raise RefusedError(f"pixel values are out of range: they run from {low} to {high}, not within 0 to 255")
        if array.dtype.kind == "f":
            if 0 < high <= 1:
                raise RefusedError("the pixels are scaled 0 to 1. Send whole numbers from 0 to 255, as uint8")
            if (array.astype(np.uint8) != array).any():
                raise RefusedError("the pixels have fractions. Send whole numbers from 0 to 255, as uint8")
    return np.asarray(array, dtype=np.uint8, order="C")


def open_frames(file: Path) -> NDArray[Any]:
    """Map a `.npy` file of any size as `(N, 4, 84, 84)`. Pass each slice through `as_frames`."""
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(file, mode="r")
    except ValueError as error:
        raise AuxRewardError(
            f"{file} is not a whole .npy file of numbers ({first_line(error)}). Write it with np.save"
        ) from None
    count_stacks(array.shape)
    return array if array.ndim == 4 else array[np.newaxis]
