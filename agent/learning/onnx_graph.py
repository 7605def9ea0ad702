"""The networks as ONNX nodes.

They are written one by one. torch's exporter takes seconds and records source paths in the file, whereas
here equal weights give equal bytes, and so an equal digest.
"""

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from agent.learning.fovea import Fovea
from agent.learning.network import Network
from agent.learning.pointer import BRIGHTNESS_SCALE, CELL, FULL_CHANGE, Pointer
from agent.learning.tracker import FEATURE_LIMIT, SCENE_CELL, Tracker
from agent.learning.trunk import PIXEL_SCALE, Trunk, convolving_parts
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
        weights |= {f"{name}conv1.weight": trunk.frame_filters() for name, trunk in convolving_parts(network).items()}
        for name, tensor in weights.items():
            self.constant(prefix + name, tensor)
        features = self._trunk(network, add("Cast", "frames", to=TensorProto.FLOAT), prefix)
        values = self._dense(f"{prefix}head", features)
        if network.dueling:
            offset = add("Sub", self._dense(f"{prefix}value", features), add("ReduceMean", values, axes=[1]))
            values = add("Add", values, offset)
        return values

    def _trunk(self, trunk: Trunk, pixels: str, prefix: str) -> str:
        match trunk.eye:
            case Tracker() as eye:
                seen = self._places(eye, pixels)
            case Fovea() as eye:
                seen = self._surroundings(eye, pixels)
            case _:
                seen = self._maps(trunk, pixels, prefix)
        features = self._dense(f"{prefix}hidden", seen)
        if trunk.second:
            features = self._normalised(f"{prefix}ones", features, trunk.layout.units)
            features = self._dense(f"{prefix}second", self.add("Relu", features))
        if trunk.eye:
            features = self._normalised(f"{prefix}second_ones", features, trunk.layout.second_units)
        return self.add("Relu", features)

    def _normalised(self, name: str, features: str, units: int) -> str:
        return self.add("LayerNormalization", features, self.constant(name, np.ones(units)))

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

    def _maps(self, network: Trunk, pixels: str, prefix: str) -> str:
        visible = network.visible.cpu().numpy() > 0
        scale = PIXEL_SCALE if visible.all() else PIXEL_SCALE * visible
        maps = self.add("Mul", pixels, self.constant(f"{prefix}pixel_scale", scale))
        for number, layer in enumerate(network.convolutions, 1):
            maps = self.add("Relu", self._convolution(f"{prefix}conv{number}", maps, strides=list(layer.stride)))
        return self.add("Flatten", maps)

    def _points(self, name: str, pointer: Pointer, pixels: str, first: int) -> tuple[list[str], str]:
        """`Pointer.locate` from each stack's `first` frame on: the points' x and y, and the contrasts."""
        add, constant, reshape = self.add, self.constant, self._reshape
        contrasts = add("Mul", add("Sub", pixels, f"{name}.background"), constant("scale", BRIGHTNESS_SCALE))
        earlier, frames = (
            reshape(add("Slice", contrasts, *map(self._integers, [(start,), (end,), (1,)])), -1, 1, *STACK_SHAPE[1:])
            for start, end in ((first, -1), (first + 1, STACK_SHAPE[0]))
        )
        cell = [CELL] * 2
        changes = add("MaxPool", add("Abs", add("Sub", frames, earlier)), kernel_shape=cell, strides=cell)
        changes = add("Min", add("Div", changes, constant("full_change", FULL_CHANGE)), constant("one", 1))
        cells = add("SpaceToDepth", frames, blocksize=CELL)
        maps = add("Relu", self._convolution(f"{name}.shapes", cells, pads=[1] * 4))
        maps = self._convolution(f"{name}.bids", add("Relu", self._convolution(f"{name}.mix", maps)))
        maps = add("Mul", maps, constant("gains", pointer.gains))
        place_bids = add("Add", f"{name}.row_bids", f"{name}.column_bids")
        offsets = add("Concat", place_bids, constant("cell_centres", pointer.offsets()[pointer.points :]), axis=0)
        maps = reshape(add("Add", maps, offsets), 0, 3, pointer.points, -1, 1)
        bids, x, y = (add("Gather", maps, self._integers(part), axis=1) for part in range(3))
        motion_bids = reshape(add("Mul", changes, f"{name}.motion_bids"), 0, 0, 1, -1)
        chances = add("Softmax", add("Add", reshape(bids, 0, 0, 1, -1), motion_bids))
        return [add("Flatten", add("MatMul", chances, axis)) for axis in (x, y)], frames

    def _places(self, tracker: Tracker, pixels: str) -> str:
        """`Tracker.forward`, and then the features."""
        add, constant = self.add, self.constant
        points, contrasts = self._points("tracker", tracker, pixels, first=0)
        square = [SCENE_CELL] * 2
        scene = add("Flatten", add("AveragePool", contrasts, kernel_shape=square, strides=square))
        sights = add("Concat", *points, scene, axis=1)
        constant("features.weight", tracker.feature_weights)
        constant("features.bias", tracker.feature_bias)
        features = self._dense("features", self._reshape(sights, -1, tracker.sights_per_stack * tracker.sight_size))
        return add("Clip", features, constant("lowest", -FEATURE_LIMIT), constant("highest", FEATURE_LIMIT))

    def _surroundings(self, fovea: Fovea, pixels: str) -> str:
        """`Fovea.forward`."""
        add, constant, reshape = self.add, self.constant, self._reshape
        (x, y), _ = self._points("fovea.pointer", fovea.pointer, pixels, first=STACK_SHAPE[0] - 2)

        def weights(name: str, tents: torch.Tensor, place: str) -> str:
            peaks, sharpness = constant(f"{name}.peaks", tents[0]), constant(f"{name}.sharpness", tents[1])
            distances = add("Mul", add("Abs", add("Sub", peaks, reshape(place, -1, 1, 1, 1))), sharpness)
            return add("Mul", add("Relu", add("Sub", "one", distances)), sharpness)

        visible = add("Mul", pixels, constant("visible", fovea.trunk.visible > 0))
        near = add("MatMul", weights("rows", fovea.rows, y), visible)
        near = add("MatMul", near, weights("columns", fovea.columns.mT, x))
        views = add("Flatten", add("MatMul", constant("views", fovea.views), reshape(near, 0, 0, -1)))
        constant("frequencies", fovea.frequencies)
        phases = add("Concat", *(add("Mul", axis, "frequencies") for axis in (x, y)), axis=1)
        whole = self._trunk(fovea.trunk, pixels, "fovea.trunk.")
        whole = self._normalised("fovea.ones", whole, fovea.trunk.layout.second_units)
        parts = add("Concat", views, add("Sin", phases), add("Cos", phases), whole, axis=1)
        return add("Mul", add("Sub", parts, "fovea.centre"), "fovea.gain")

    def waypoint(self, logits: str, centres: np.ndarray) -> str:
        """The mean near the likeliest class. A mean over all would fall between two rooms that look alike."""
        add = self.add
        places = self.constant("progress.centres", centres)
        distances = add("Abs", add("Sub", places, add("Gather", places, add("ArgMax", logits, axis=1))))
        is_near = add("LessOrEqual", distances, self.constant("progress.neighbourhood", NEIGHBOURHOOD))
        near_logits = add("Where", is_near, logits, self.constant("progress.never", -1e9))
        return add("MatMul", add("Softmax", near_logits, axis=1), places)
