"""Other people's clients: Triton's, and one generated from the OpenAPI document."""

import subprocess
import sys

import numpy as np
import pytest

from auxreward.launch import local_server

from .models import model_file, stacks, stock, values_of

FRAMES = stacks(3)


@pytest.fixture(scope="module")
def triton():
    return pytest.importorskip("tritonclient.http")


@pytest.fixture
def caller(triton, server):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as caller:
        yield caller


def tensor(triton, array, datatype="UINT8", name="frames", binary=True):
    return triton.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array, binary_data=binary)


def test_tritonclient_sees_health_and_metadata(caller):
    assert caller.is_server_live() and caller.is_server_ready()
    assert caller.is_model_ready("breakout", "2") and not caller.is_model_ready("pong")
    assert "binary_tensor_data" in caller.get_server_metadata()["extensions"]
    metadata = caller.get_model_metadata("breakout")
    assert metadata["versions"] == ["1", "2"]
    assert metadata["outputs"] == [{"name": "rewards", "datatype": "FP32", "shape": [-1, 4]}]


@pytest.mark.parametrize("binary_input", [True, False])
@pytest.mark.parametrize("binary_output", [True, False, None])
def test_tritonclient_infers(triton, caller, binary_input, binary_output):
    outputs = None if binary_output is None else [triton.InferRequestedOutput("rewards", binary_data=binary_output)]
    inputs = [tensor(triton, FRAMES, binary=binary_input)]
    result = caller.infer("breakout", inputs, model_version="2", outputs=outputs, request_id="seven")
    np.testing.assert_array_equal(result.as_numpy("rewards"), values_of(model_file(2), FRAMES), strict=True)
    assert result.get_response().items() >= {"model_name": "breakout", "model_version": "2", "id": "seven"}.items()
    assert ("data" in result.get_output("rewards")) == (binary_output is False)


def test_tritonclient_gets_q_values_from_wider_integers(triton, caller):
    result = caller.infer("agent", [tensor(triton, FRAMES.astype(np.int32), "INT32")])
    np.testing.assert_array_equal(result.as_numpy("q_values"), values_of(model_file(3, "q"), FRAMES))


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_reads_the_errors(triton, caller, binary):
    mistakes = {
        "channels are last": tensor(triton, np.moveaxis(FRAMES[:1], 1, -1), binary=binary),
        "scaled 0 to 1": tensor(triton, np.float32(FRAMES[:1] / 255), "FP32", binary=binary),
        "one input, `frames`": tensor(triton, FRAMES[:1], name="pixels", binary=binary),
    }
    for words, mistake in mistakes.items():
        with pytest.raises(triton.InferenceServerException, match=words):
            caller.infer("breakout", [mistake])


def test_the_example_in_the_docs_works(http):
    content = http.get("/openapi.json").json()["paths"]["/q"]["post"]["requestBody"]["content"]
    assert len(http.post("/q", json=content["application/json"]["example"]).json()["q_values"]) == 1


SCHEMATHESIS = """
import json, sys, httpx, schemathesis.cli
url, token = sys.argv[1:]
document = httpx.get(url + "/openapi.json", trust_env=False).json()
for route in ("/reward", "/q"):  # Drawing 28,224 pixels takes minutes, so draw small arrays of any shape.
    body = document["paths"][route]["post"]["requestBody"]["content"]["application/json"]
    body["schema"]["properties"]["frames"] = {"type": "array"}
    del body["example"]
json.dump(document, open("openapi.json", "w"))
schemathesis.cli.schemathesis([
    "run", "openapi.json", "--url", url, "--header", "Authorization: Bearer " + token, "--max-examples", "10",
    "--checks", "not_a_server_error,response_schema_conformance", "--phases", "examples,coverage,fuzzing",
    "--exclude-path", "/models/{name}/versions", "--generation-deterministic",
])
"""


def test_schemathesis_finds_no_server_error(tmp_path):
    """Uploads are left to `test_uploads`, since each starts a process."""
    pytest.importorskip("schemathesis")
    stock(tmp_path / "store", breakout=[model_file(1), model_file(2)], agent=[model_file(3, "q")])
    with local_server(tmp_path / "store") as server:
        command = [sys.executable, "-c", SCHEMATHESIS, server.url, server.token]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        assert "Traceback" not in server.log.read_text()
