import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from auxreward import RewardClient
from auxreward.errors import AuxRewardError, RefusedError
from auxreward.launch import local_server
from auxreward.manifest import METADATA_KEY
from auxreward.server.trial import check_file

from .models import ending_in, model_file, network, node, stacks, stock, values_of


def edited(edit):
    model = network()
    edit(model)
    return model


def make_external(tensor):
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    tensor.ClearField("raw_data")
    return tensor


def loop():
    value = helper.make_tensor_value_info
    body = helper.make_graph(
        [node("Identity", ["go"], ["again"]), node("Identity", ["before"], ["after"])],
        "body",
        [value("turn", TensorProto.INT64, []), value("go", TensorProto.BOOL, []), value("before", 1, None)],
        [value("again", TensorProto.BOOL, []), value("after", 1, None)],
    )
    return ending_in(node("Loop", ["turns", "", "values"], ["out"], body=body), turns=3)


def input_type(model):
    return model.graph.input[0].type.tensor_type


def external_constant():
    tensor = make_external(onnx.numpy_helper.from_array(np.ones(4, np.float32)))
    return ending_in(node("Constant", [], ["one"], value=tensor), node("Mul", ["values", "one"], ["out"]))


REFUSED = [
    ("external weights", lambda: edited(lambda model: make_external(model.graph.initializer[1]))),
    ("external weights", external_constant),
    ("custom operator", lambda: ending_in(node("Gelu", ["values"], ["out"], domain="com.microsoft"))),
    ("custom operator", lambda: ending_in(node("Mystery", ["values"], ["out"]))),
    ("loop", loop),
    ("not uint8", lambda: edited(lambda model: setattr(input_type(model), "elem_type", TensorProto.FLOAT))),
    (r"shape is \[1, 4", lambda: edited(lambda model: setattr(input_type(model).shape.dim[0], "dim_value", 1))),
    ("4 actions", lambda: ending_in(node("Concat", ["values", "values"], ["out"], axis=1))),
    ("not finite", lambda: ending_in(node("Div", ["values", "zero"], ["out"]), zero=np.float32(0))),
    ("rest of the batch", lambda: ending_in(node("Softmax", ["values"], ["out"], axis=0))),
    ("random", lambda: ending_in(node("RandomUniformLike", ["values"], ["out"]))),
    ("no manifest", lambda: edited(lambda model: model.ClearField("metadata_props"))),
    ("newer format", lambda: edited(lambda m: helper.set_model_props(m, {METADATA_KEY: '{"format_version": 2}'}))),
    ("manifest is not valid", lambda: edited(lambda model: helper.set_model_props(model, {METADATA_KEY: "{"}))),
]


@pytest.mark.parametrize(("words", "build"), REFUSED)
def test_an_unfit_model_is_refused_with_the_reason(words, build):
    with pytest.raises(AuxRewardError, match=words):
        check_file(build().SerializeToString())


@pytest.mark.parametrize("data", [b"", b"PK\x03\x04 a torch checkpoint", model_file(1)[:5000]], ids=len)
def test_another_kind_of_file_is_refused(data):
    with pytest.raises(AuxRewardError, match="not an ONNX model"):
        check_file(data)


def test_a_model_with_further_outputs_is_served_by_its_first(client, name):
    model = network()
    model.graph.output.append(helper.make_tensor_value_info("features", TensorProto.FLOAT, ["batch", 16]))
    client.push(model.SerializeToString(), name)
    np.testing.assert_array_equal(client.rewards(stacks(2), name).values, values_of(model_file(1), stacks(2)))


def test_a_refused_upload_leaves_nothing_behind(client, store_folder, name):
    with pytest.raises(RefusedError, match="the model is refused: it has a loop"):
        client.push(loop().SerializeToString(), name)
    assert not [*store_folder.glob(f"*/{name}"), *store_folder.glob(f"*/{name}.*"), *store_folder.glob("incoming/*")]


def heavy(side, products):
    """Multiplies a square matrix by itself. It depends on the input, so that it cannot be folded away."""
    return ending_in(
        node("ReduceMin", ["values"], ["least"], keepdims=0),
        node("Expand", ["least", "square"], ["power0"]),
        *(node("MatMul", [f"power{at}", "power0"], [f"power{at + 1}"]) for at in range(products)),
        node("ReduceMin", [f"power{products}"], ["total"], keepdims=0),
        node("Add", ["values", "total"], ["out"]),
        square=[side, side],
    ).SerializeToString()


def test_a_model_that_hangs_or_eats_memory_does_not_take_the_server_down(tmp_path):
    stock(tmp_path, breakout=[model_file(1)])
    with (
        local_server(tmp_path, "--trial-seconds", "2", "--trial-megabytes", "300") as server,
        RewardClient(server.url, token=server.token) as client,
    ):
        with pytest.raises(RefusedError, match="over 2 seconds"):
            client.push(heavy(side=1500, products=300), "slow")
        with pytest.raises(RefusedError, match="over 300 MB"):
            client.push(heavy(side=12_000, products=1), "greedy")
        assert client.rewards(stacks(1)).ref == "breakout@1"


def test_a_value_that_is_not_finite_is_never_served(client, store_folder, name):
    frames = stacks(2)
    pole = values_of(model_file(1), frames)[0, 0]
    nodes = node("Sub", ["values", "pole"], ["gap"]), node("Reciprocal", ["gap"], ["out"])
    stock(store_folder, **{name: [ending_in(*nodes, pole=pole).SerializeToString()]})
    with pytest.raises(RefusedError, match="finite"):
        client.rewards(frames, name)
    assert np.isfinite(client.rewards(frames[1], name).values).all()
