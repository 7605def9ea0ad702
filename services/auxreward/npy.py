"""Reading `.npy` bodies, header first, so that a wrong one is refused before the rest arrives."""

import io
import math
from functools import lru_cache
from tokenize import TokenError
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from auxreward.errors import RefusedError, first_line

MAGIC: Final = b"\x93NUMPY"
MAX_HEADER_BYTES: Final = 4096


class Layout(NamedTuple):
    """Where an array lies in a body."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool
    start: int

    @property
    def end(self) -> int:
        return self.start + math.prod(self.shape) * self.dtype.itemsize

    def check_length(self, length: int) -> None:
        if (excess := length - self.end) == 0:
            return
        fault = f"has {excess} bytes left over" if excess > 0 else f"is cut off, {-excess} bytes short"
        raise RefusedError(f"the body {fault}: it declares one {self.dtype.name} array of shape {self.shape}", 400)

    def view(self, body: bytes) -> NDArray[Any]:
        self.check_length(len(body))
        return np.ndarray(self.shape, self.dtype, body, self.start, order="F" if self.fortran_order else "C")


def read_layout(head: bytes) -> Layout:
    """`head` is the whole body, or at least its first `MAX_HEADER_BYTES`."""
    if not head.startswith(MAGIC):
        raise RefusedError("the body is not a .npy file. Write it with np.save", 400)
    # The header's text ends with a newline. Its first ten bytes are binary, and may hold one by chance.
    end = head.find(b"\n", 10, MAX_HEADER_BYTES)
    if end < 0:
        raise RefusedError("the body's .npy header is cut off or too long", 400)
    return _parse_header(head[: end + 1])


@lru_cache(maxsize=256)  # NumPy's parser takes longer than the rest of a small request's handling.
def _parse_header(header: bytes) -> Layout:
    stream = io.BytesIO(header)
    try:
        major, _ = np.lib.format.read_magic(stream)
        read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read(stream)
    except (ValueError, TypeError, IndexError, SyntaxError, TokenError, RecursionError, MemoryError) as error:
        raise RefusedError(f"the body's .npy header is damaged: {first_line(error)}", 400) from None
    return Layout(dtype, tuple(map(int, shape)), fortran_order, stream.tell())
