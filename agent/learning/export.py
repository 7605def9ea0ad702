"""Networks to and from one-file ONNX.

The graph is written node by node. torch's exporter takes seconds and records source paths in the file, whereas
here equal weights give equal bytes, and so an equal digest.
"""

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from agent.learning.network import PIXEL_SCALE, Network
from auxreward.errors import AuxRewardError
from auxreward.manifest import STACK_SHAPE, Manifest
from auxreward.modelfile import embed_manifest

_OPSET = 17
_IR_VERSION = 8


def to_onnx(network: Network, manifest: Manifest) -> bytes:
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, *inputs: str, **attributes: int | list[int]) -> str:
        output = f"{operator.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [output], output, None, None, None, **attributes))
        return output

    def linear(name: str, features: str) -> str:
        return add("Gemm", features, f"{name}.weight", f"{name}.bias", transB=1)

    maps = add("Mul", add("Cast", "frames", to=TensorProto.FLOAT), "pixel_scale")
    for number, layer in enumerate(network.convolutions, 1):
        maps = add("Relu", add("Conv", maps, f"conv{number}.weight", f"conv{number}.bias", strides=list(layer.stride)))
    features = add("Relu", linear("hidden", add("Flatten", maps)))
    values = linear("head", features)
    if network.dueling:
        values = add("Add", values, add("Sub", linear("value", features), add("ReduceMean", values, axes=[1])))
    if manifest.kind == "reward":
        add("Softmax", values, axis=1)
    nodes[-1].output[0] = output = "rewards" if manifest.kind == "reward" else "q_values"

    weights = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
    weights["pixel_scale"] = np.array(PIXEL_SCALE, np.float32)
    graph = helper.make_graph(
        nodes,
        manifest.kind,
        [helper.make_tensor_value_info("frames", TensorProto.UINT8, ["batch", *STACK_SHAPE])],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["batch", network.actions])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(
        graph, producer_name="auxreward", ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", _OPSET)]
    )
    embed_manifest(model, manifest)
    return bytes(model.SerializeToString())


def from_onnx(data: bytes, manifest: Manifest, name: str) -> Network:
    stored = {
        tensor.name: tensor
        for tensor in onnx.load_model_from_string(data).graph.initializer
        if tensor.data_type == TensorProto.FLOAT and tensor.data_location == TensorProto.DEFAULT
    }
    network = Network(len(manifest.actions), dueling="value.weight" in stored)
    wanted = network.state_dict()
    if any(key not in stored or tuple(stored[key].dims) != tensor.shape for key, tensor in wanted.items()):
        raise AuxRewardError(f"{name} cannot be trained further. Use a float32 model that one of these commands wrote.")
    network.load_state_dict({key: torch.tensor(numpy_helper.to_array(stored[key])) for key in wanted})
    return network
