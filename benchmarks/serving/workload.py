"""The frames and the model versions that the benchmark and the soak share."""

from pathlib import Path

import numpy as np
from onnx import numpy_helper

from auxreward.manifest import STACK_SHAPE, Frames
from auxreward.modelfile import parse_model

STARTER_MODEL = Path(__file__).parents[2] / "models" / "breakout.onnx"


def make_frames(count: int) -> Frames:
    """Mostly black, as a game's screen is."""
    random = np.random.default_rng(0)
    shape = (count, *STACK_SHAPE)
    return random.integers(0, 256, shape, dtype=np.uint8) * (random.integers(0, 4, shape, dtype=np.uint8) == 0)


def make_variant(data: bytes, seed: int) -> bytes:
    """The same network with random weights. It is as costly to run, and no saturated softmax hides which it is."""
    model, random = parse_model(data), np.random.default_rng(seed)
    for tensor in model.graph.initializer:
        weights = numpy_helper.to_array(tensor)
        if weights.dtype == np.float32 and weights.ndim > 1:
            fresh = random.normal(0, np.sqrt(2 / weights[0].size), weights.shape).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(fresh, tensor.name))
    return model.SerializeToString()
