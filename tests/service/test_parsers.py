import asyncio
import json
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays, integer_dtypes

from auxreward.catalog import Reference
from auxreward.errors import RefusedError
from auxreward.npy import read_layout
from auxreward.server import jsonpixels
from auxreward.wire import to_npy

from .models import npy, stacks

small_arrays = arrays(np.uint8, array_shapes(max_dims=4, max_side=3))


def split(text):
    with patch.object(jsonpixels, "_PIECE_BYTES", 1):  # So that even these small arrays are read in pieces.
        return asyncio.run(jsonpixels.split_document(text.encode(), "frames"))


@given(arrays(integer_dtypes(), array_shapes(max_dims=4, max_side=3)), st.booleans())
def test_npy_bodies_are_read_and_written_as_numpy_does(array, fortran):
    body = npy(np.asfortranarray(array) if fortran else array)
    np.testing.assert_array_equal(read_layout(body).view(body), array, strict=True)
    assert to_npy(array) == npy(array)


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@settings(max_examples=300)
@given(st.integers(0, 127), st.binary(min_size=1, max_size=3))
def test_a_damaged_npy_header_is_refused_or_read_but_never_crashes(position, damage):
    body = bytearray(npy(np.zeros((2, 3), np.uint8)))
    body[position : position + len(damage)] = damage
    try:
        layout = read_layout(bytes(body))
    except RefusedError as error:
        assert error.status == 400
    else:
        assert layout.start <= len(body)


@given(small_arrays, st.sampled_from([None, 0, 2]))
def test_json_in_pieces_is_read_as_a_whole_would_be(array, indent):
    document, pixels = split(json.dumps({"id": "]", "frames": array.tolist(), "next": [1]}, indent=indent))
    assert document == {"id": "]", "frames": [], "next": [1]}
    np.testing.assert_array_equal(pixels, array, strict=True)


@settings(max_examples=600)
@given(small_arrays, st.integers(0, 200), st.integers(0, 2), st.text('[],0 9-."{}e', max_size=2))
def test_edited_json_is_refused_unless_the_standard_parser_agrees(array, position, removed, inserted):
    text = json.dumps({"frames": array.tolist()})
    position %= len(text)
    text = text[:position] + inserted + text[position + removed :]
    try:
        _, pixels = split(text)
    except RefusedError:
        return
    document = json.loads(text)
    if pixels is not None:
        assert pixels.tolist() == document["frames"]


def test_json_past_the_limit_of_stacks_is_refused(monkeypatch):
    monkeypatch.setattr(jsonpixels, "MAX_STACKS", 2)
    monkeypatch.setattr("auxreward.frames.MAX_STACKS", 2)
    assert len(split(json.dumps({"frames": stacks(2).tolist()}))[1]) == 2
    with pytest.raises(RefusedError, match="2 stacks at most"):
        split(json.dumps({"frames": stacks(3).tolist()}))


def test_references():
    texts = ["breakout", "breakout@3", "breakout-q.v2@candidate"]
    assert list(map(Reference.parse, texts)) == [("breakout", "live"), ("breakout", 3), ("breakout-q.v2", "candidate")]
    for text in ("", "@1", "breakout@", "breakout@-1", "breakout@1@2", "breakout@٣"):
        with pytest.raises(RefusedError):
            Reference.parse(text)
