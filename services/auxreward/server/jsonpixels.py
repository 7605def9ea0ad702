"""Pixels in JSON. A large array is parsed piece by piece, so that it neither blocks the event loop nor fills memory."""

import asyncio
import codecs
import re
from contextlib import suppress
from itertools import chain
from typing import Any, Final

import numpy as np
import orjson

from auxreward.errors import RefusedError
from auxreward.frames import MAX_STACKS, as_array, as_pixels, check_request_size
from auxreward.manifest import STACK_SHAPE, Frames

_PIECE_BYTES: Final = 64 << 10
_LONGEST_PIECE_BYTES: Final = 2 << 20
"""Holds one stack, however it is indented."""
_STACK_PIXELS: Final = int(np.prod(STACK_SHAPE))


async def split_document(body: bytes, key: str) -> tuple[Any, Frames | None]:
    """Take the first array under `key` out of a JSON document. Gives the rest, with `[]` in its place, and it."""
    found = re.search(rb'"%b"\s*:\s*((?:\[\s*){1,8})' % key.encode(), body[:_LONGEST_PIECE_BYTES])
    if found is None:
        return _loads(body), None
    # An array of numbers holds neither a quote nor a brace, so the last bracket before one of those closes it.
    stops = [index for mark in (b'"', b"}") if (index := body.find(mark, found.end())) >= 0]
    if not stops:
        raise RefusedError("the JSON body is cut off", 400)
    start, end = found.start(1), body.rfind(b"]", found.end(), min(stops))
    if end < 0 or body[end + 1 : min(stops)].strip() not in (b"", b","):
        raise RefusedError(f'"{key}" must hold nested lists of whole numbers, and nothing else')
    document = _loads(body[:start] + b"[]" + body[end + 1 :])
    return document, await _read_array(body, start + 1, end, depth=found[1].count(b"["))


async def _read_array(body: bytes, start: int, end: int, depth: int) -> Frames:
    between_items = re.compile(rb"\]\s*" * (depth - 1) + b",")
    pieces: list[Frames] = []
    pixels = 0
    while start <= end:
        window = start + _PIECE_BYTES, min(end, start + _LONGEST_PIECE_BYTES)
        cut = between_items.search(body, *window) if end - start > 4 * _PIECE_BYTES else None
        stop = cut.end() - 1 if cut else end
        if stop - start > _LONGEST_PIECE_BYTES:
            raise RefusedError("the frames' first item is larger than a stack. They must have shape (N, 4, 84, 84)")
        pieces.append(_to_pixels(b"[%b]" % body[start:stop]))
        if pieces[-1].shape[1:] != pieces[0].shape[1:] or (pieces[1:] and not pieces[-1].size):
            raise RefusedError("the frames are ragged: their rows or stacks differ in length")
        if (pixels := pixels + pieces[-1].size) > MAX_STACKS * _STACK_PIXELS:
            check_request_size(MAX_STACKS + 1)
        start = stop + 1
        if cut:
            await asyncio.sleep(0)
    return np.concatenate(pieces) if pieces[1:] else pieces[0]


def _to_pixels(text: bytes) -> Frames:
    if b"u" in text or b"l" in text:
        raise RefusedError("pixels must be whole numbers from 0 to 255, not true, false or null")
    nested = _loads(text)
    # Rows of small integers become bytes several times faster than NumPy converts them. It judges everything else.
    with suppress(TypeError, ValueError):
        rows, shape = [nested], [len(nested)]
        while rows[0] and isinstance(rows[0][0], list):
            rows = list(chain.from_iterable(rows))
            (length,) = set(map(len, rows))
            shape.append(length)
        return np.frombuffer(b"".join(map(bytearray, rows)), np.uint8).reshape(shape)
    return as_pixels(as_array(nested))


def _loads(text: bytes) -> Any:
    if len(text) > _LONGEST_PIECE_BYTES + 2:
        raise RefusedError("the JSON body is large, and holds no array of pixels where one is expected", 400)
    try:
        return orjson.loads(text.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise RefusedError(f"the body is not valid JSON, or has bytes left over: {error.msg}", 400) from None
