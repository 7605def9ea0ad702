"""The networks as ONNX nodes.

They are written one by one. torch's exporter takes seconds and records source paths in the file, whereas
here equal weights give equal bytes, and so an equal digest.
"""

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from agent.learning import tracker
from agent.learning.network import PIXEL_SCALE, Network
from agent.learning.waypoints import NEIGHBOURHOOD
from auxreward.manifest import STACK_SHAPE


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def add(self, operator: str, *inputs: str, **attributes: int | list[int]) -> str:
        output = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], output, None, None, None, **attributes))
        return output

    def constant(self, name: str, value: torch.Tensor | np.ndarray | float) -> str:
        value = value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value
        self.constants.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    def finish_output(self, name: str, *columns: int) -> None:
        self.nodes[-1].output[0] = name
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *columns]))

    def network(self, network: Network, prefix: str) -> str:
        add, weights = self.add, network.state_dict()
        if not network.tracker:
            weights["conv1.weight"] = network.frame_filters()
        for name, tensor in weights.items():
            self.constant(prefix + name, tensor)

        def normalised(name: str, features: str, units: int) -> str:
            return add("LayerNormalization", features, self.constant(prefix + name, np.ones(units)))

        pixels = add("Cast", "frames", to=TensorProto.FLOAT)
        seen = self._places(network, pixels) if network.tracker else self._maps(network, pixels, prefix)
        features = self._dense(f"{prefix}hidden", seen)
        if network.second:
            features = self._dense(f"{prefix}second", add("Relu", normalised("ones", features, network.layout.units)))
        if network.tracker:
            features = normalised("second_ones", features, network.layout.second_units)
        features = add("Relu", features)
        values = self._dense(f"{prefix}head", features)
        if network.dueling:
            offset = add("Sub", self._dense(f"{prefix}value", features), add("ReduceMean", values, axes=[1]))
            values = add("Add", values, offset)
        return values

    def _dense(self, name: str, features: str) -> str:
        return self.add("Gemm", features, f"{name}.weight", f"{name}.bias", transB=1)

    def _convolution(self, name: str, maps: str, **attributes: list[int]) -> str:
        return self.add("Conv", maps, f"{name}.weight", f"{name}.bias", **attributes)

    def _reshape(self, values: str, *shape: int) -> str:
        return self.add("Reshape", values, self._integers(shape))

    def _integers(self, values: int | tuple[int, ...]) -> str:
        name = f"integers_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def _maps(self, network: Network, pixels: str, prefix: str) -> str:
        visible = network.visible.cpu().numpy() > 0
        scale = PIXEL_SCALE if visible.all() else PIXEL_SCALE * visible
        maps = self.add("Mul", pixels, self.constant(f"{prefix}pixel_scale", scale))
        for number, layer in enumerate(network.convolutions, 1):
            maps = self.add("Relu", self._convolution(f"{prefix}conv{number}", maps, strides=list(layer.stride)))
        return self.add("Flatten", maps)

    def _places(self, network: Network, pixels: str) -> str:
        """`Tracker.forward`, and then the features."""
        assert network.tracker
        add, constant, reshape = self.add, self.constant, self._reshape
        contrasts = add("Mul", add("Sub", pixels, "tracker.background"), constant("scale", tracker.BRIGHTNESS_SCALE))
        earlier, frames = (
            reshape(add("Slice", contrasts, *map(self._integers, [(first,), (end,), (1,)])), -1, 1, *STACK_SHAPE[1:])
            for first, end in ((0, -1), (1, STACK_SHAPE[0]))
        )
        cell = [tracker.CELL] * 2
        changes = add("MaxPool", add("Abs", add("Sub", frames, earlier)), kernel_shape=cell, strides=cell)
        changes = add("Min", add("Div", changes, constant("full_change", tracker.FULL_CHANGE)), constant("one", 1))
        cells = add("SpaceToDepth", frames, blocksize=tracker.CELL)
        maps = add("Relu", self._convolution("tracker.shapes", cells, pads=[1] * 4))
        maps = self._convolution("tracker.bids", add("Relu", self._convolution("tracker.mix", maps)))
        maps = add("Mul", maps, constant("gains", network.tracker.gains()))
        maps = reshape(add("Add", maps, constant("offsets", network.tracker.offsets())), 0, 3, tracker.POINTS, -1, 1)
        bids, x, y = (add("Gather", maps, self._integers(part), axis=1) for part in range(3))
        motion_bids = reshape(add("Mul", changes, "tracker.motion_bids"), 0, 0, 1, -1)
        chances = add("Softmax", add("Add", reshape(bids, 0, 0, 1, -1), motion_bids))
        points = [add("Flatten", add("MatMul", chances, axis)) for axis in (x, y)]
        square = [tracker.SCENE_CELL] * 2
        scene = add("Flatten", add("AveragePool", frames, kernel_shape=square, strides=square))
        sights = add("Concat", *points, scene, axis=1)
        constant("features.weight", network.feature_weights)
        constant("features.bias", network.feature_bias)
        features = self._dense("features", reshape(sights, -1, tracker.SIGHTS_PER_STACK * tracker.SIGHT_SIZE))
        return add(
            "Clip", features, constant("lowest", -tracker.FEATURE_LIMIT), constant("highest", tracker.FEATURE_LIMIT)
        )

    def waypoint(self, logits: str, centres: np.ndarray) -> str:
        """The mean near the likeliest class. A mean over all would fall between two rooms that look alike."""
        add = self.add
        places = self.constant("progress.centres", centres)
        distances = add("Abs", add("Sub", places, add("Gather", places, add("ArgMax", logits, axis=1))))
        is_near = add("LessOrEqual", distances, self.constant("progress.neighbourhood", NEIGHBOURHOOD))
        near_logits = add("Where", is_near, logits, self.constant("progress.never", -1e9))
        return add("MatMul", add("Softmax", near_logits, axis=1), places)
