"""Networks to and from one-file ONNX.

The graph is written node by node. torch's exporter takes seconds and records source paths in the file, whereas
here equal weights give equal bytes, and so an equal digest.
"""

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from agent.learning import tracker
from agent.learning.layouts import Architecture
from agent.learning.network import PIXEL_SCALE, Network
from agent.learning.waypoints import NEIGHBOURHOOD, class_centres
from auxreward import wire
from auxreward.errors import AuxRewardError
from auxreward.manifest import STACK_SHAPE, Manifest
from auxreward.modelfile import embed_manifest

_OPSET = 17
_IR_VERSION = 8
_PROGRESS_PREFIX = "progress."


def to_onnx(network: Network, manifest: Manifest, progress: Network | None = None) -> bytes:
    graph = _Graph()
    values = graph.network(network, prefix="")
    if manifest.kind == "reward":
        graph.add("Softmax", values, axis=1)
    graph.finish_output(wire.OUTPUT_OF[manifest.kind], len(manifest.actions))
    if progress and manifest.route_length:
        graph.waypoint(graph.network(progress, prefix=_PROGRESS_PREFIX), class_centres(manifest.route_length))
        graph.finish_output(wire.PROGRESS)
    frames = helper.make_tensor_value_info("frames", TensorProto.UINT8, ["batch", *STACK_SHAPE])
    model = helper.make_model(
        helper.make_graph(graph.nodes, manifest.kind, [frames], graph.outputs, graph.constants),
        producer_name="auxreward",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    embed_manifest(model, manifest)
    return bytes(model.SerializeToString())


def from_onnx(data: bytes, manifest: Manifest, name: str, *, progress: bool = False) -> Network:
    """The network behind the first output, or behind the progress."""
    prefix = _PROGRESS_PREFIX if progress else ""
    stored = {
        tensor.name.removeprefix(prefix): tensor
        for tensor in onnx.load_model_from_string(data).graph.initializer
        if tensor.name.startswith(prefix)
        and tensor.data_type == TensorProto.FLOAT
        and tensor.data_location == TensorProto.DEFAULT
    }
    is_tracking, is_dqn = "tracker.bids.weight" in stored, "conv3.weight" in stored
    architecture: Architecture = "points" if is_tracking else "dqn" if is_dqn else "compact"
    outputs = len(class_centres(manifest.route_length or 0) if progress else manifest.actions)
    network = Network(architecture, outputs, dueling="value.weight" in stored)
    wanted = network.state_dict()
    if any(key not in stored or tuple(stored[key].dims) != tensor.shape for key, tensor in wanted.items()):
        raise AuxRewardError(f"{name} cannot be trained further. Use a float32 model that one of these commands wrote.")
    weights = {key: torch.tensor(numpy_helper.to_array(stored[key])) for key in wanted}
    if not is_tracking:
        weights["conv1.weight"] = torch.einsum("ofyx,fc->ocyx", weights["conv1.weight"], network.view.inverse())
    network.load_state_dict(weights)
    if (scale := stored.get("pixel_scale")) and tuple(scale.dims) == STACK_SHAPE[1:]:
        network.see_only(numpy_helper.to_array(scale) > 0)
    return network


class _Graph:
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
