"""Networks to and from one-file ONNX."""

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from agent.learning.layouts import Architecture
from agent.learning.network import Network
from agent.learning.onnx_graph import Graph
from agent.learning.trunk import convolving_parts
from agent.learning.waypoints import class_centres
from auxreward import wire
from auxreward.errors import AuxRewardError
from auxreward.manifest import STACK_SHAPE, Manifest
from auxreward.modelfile import embed_manifest

_OPSET = 17
_IR_VERSION = 8
_PROGRESS_PREFIX = "progress."
_TELLING_WEIGHTS: dict[Architecture, str] = {
    "points": "tracker.bids.weight",
    "fovea": "fovea.gain",
    "dqn": "conv3.weight",
}


def to_onnx(network: Network, manifest: Manifest, progress: Network | None = None) -> bytes:
    graph = Graph()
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
    architecture: Architecture = next(
        (each for each, weight in _TELLING_WEIGHTS.items() if weight in stored), "compact"
    )
    outputs = len(class_centres(manifest.route_length or 0) if progress else manifest.actions)
    network = Network(architecture, outputs, dueling="value.weight" in stored)
    wanted = network.state_dict()
    if any(key not in stored or tuple(stored[key].dims) != tensor.shape for key, tensor in wanted.items()):
        raise AuxRewardError(f"{name} cannot be trained further. Use a float32 model that one of these commands wrote.")
    weights = {key: torch.tensor(numpy_helper.to_array(stored[key])) for key in wanted}
    for part, trunk in convolving_parts(network).items():
        first = f"{part}conv1.weight"
        weights[first] = torch.einsum("ofyx,fc->ocyx", weights[first], trunk.view.inverse())
        if (scale := stored.get(f"{part}pixel_scale")) and tuple(scale.dims) == STACK_SHAPE[1:]:
            trunk.see_only(numpy_helper.to_array(scale) > 0)
    network.load_state_dict(weights)
    return network
