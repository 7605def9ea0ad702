import hashlib
import io
import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest
from onnx.reference import ReferenceEvaluator

from auxreward import RewardClient
from auxreward.launch import local_server

from .models import ACTIONS, NPY, model_file, network, npy, stacks, stock, values_of
from .probes import begin, connect, metric, reply_on

REWARD = "/reward?model=breakout"
JSON = {"content-type": "application/json"}
FRAMES = stacks(3)
ONE = FRAMES[0]


def as_json(array, **options):
    return json.dumps({"frames": np.asarray(array).tolist()}, **options).encode()


def test_a_reply_has_the_models_values_and_names_its_version(http):
    reply = http.post(REWARD, json={"frames": ONE.tolist()})
    document = reply.json()
    (reference,) = ReferenceEvaluator(network(1)).run(None, {"frames": ONE[None]})
    np.testing.assert_allclose(document.pop("rewards"), reference, atol=1e-6)
    digest = hashlib.sha256(model_file(1)).hexdigest()
    assert document == {"model": "breakout", "version": 1, "digest": digest, "actions": list(ACTIONS)}
    assert reply.headers["x-model"] == "breakout@1"


def test_the_only_q_network_needs_no_name_and_gives_greedy_actions(http):
    document = http.post("/q", content=npy(FRAMES), headers=NPY).json()
    expected = values_of(model_file(3, "q"), FRAMES)
    np.testing.assert_array_equal(np.float32(document["q_values"]), expected)
    assert document["greedy"] == expected.argmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("accept", "binary"),
    [
        ("application/x-npy", True),
        ("application/json;q=0.5, Application/X-NPY", True),
        ("application/x-npy;q=0.2, application/json;q=0.25", False),
        ("application/x-npy;q=0", False),
        ("*/*", False),
    ],
)
def test_accept_chooses_the_replys_form(http, accept, binary):
    reply = http.post(REWARD, content=npy(FRAMES), headers=NPY | {"accept": accept})
    values = np.load(io.BytesIO(reply.content)) if binary else np.float32(reply.json()["rewards"])
    np.testing.assert_array_equal(values, values_of(model_file(1), FRAMES), strict=True)


def npy_version_2():
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, FRAMES, version=(2, 0))
    return buffer.getvalue()


OTHER_FORMS = {
    "int64": lambda: (npy(FRAMES.astype(np.int64)), NPY),
    "big-endian": lambda: (npy(FRAMES.astype(">u2")), NPY),
    "whole floats": lambda: (npy(FRAMES.astype(np.float32)), NPY),
    "Fortran order": lambda: (npy(np.asfortranarray(FRAMES)), NPY),
    "npy 2.0": lambda: (npy_version_2(), NPY),
    "chunked": lambda: (iter([npy(FRAMES)[:3], npy(FRAMES)[3:70], npy(FRAMES)[70:]]), NPY),
    "no content type": lambda: (npy(FRAMES), {}),
    "charset": lambda: (as_json(FRAMES), {"content-type": "Application/JSON; charset=UTF-8"}),
    "indented": lambda: (as_json(FRAMES, indent=4), JSON),
    "byte order mark": lambda: (b"\xef\xbb\xbf" + as_json(FRAMES), JSON),
    "JSON floats": lambda: (as_json(FRAMES.astype(float)), JSON),
    "curl's default type": lambda: (as_json(FRAMES), {"content-type": "application/x-www-form-urlencoded"}),
}


@pytest.mark.parametrize("form", OTHER_FORMS)
def test_the_same_pixels_in_another_form_get_the_same_answer(http, form):
    body, headers = OTHER_FORMS[form]()
    reply = http.post(REWARD, content=body, headers=headers)
    np.testing.assert_array_equal(np.float32(reply.json()["rewards"]), values_of(model_file(1), FRAMES))


MISTAKES = {
    "channels are last": np.moveaxis(FRAMES, 1, -1),
    "scaled 0 to 1": ONE / 255,
    "out of range": ONE.astype(int) + 1,
    "run from -1": ONE.astype(int) - 1,
    "fractions": ONE / 2,
    "raw screen": np.zeros((210, 160, 3), np.uint8),
    "no stacks": FRAMES[:0],
    "stack the last 4": ONE[0],
    "not (28224,)": ONE.ravel(),
    "whole numbers": ONE > 100,
}


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize(("encode", "headers"), [(npy, NPY), (as_json, JSON)])
def test_mistaken_frames_are_named(http, mistake, encode, headers):
    reply = http.post(REWARD, content=encode(MISTAKES[mistake]), headers=headers)
    assert (reply.status_code, reply.headers["x-model"]) == (422, "breakout@1")
    assert mistake in reply.json()["error"]


BROKEN_BODIES = {
    "cut off, 1 bytes short": lambda: (npy(ONE)[:-1], NPY),
    "cut off, 2 bytes short": lambda: (iter([npy(ONE)[:-2]]), NPY),
    "left over": lambda: (npy(ONE) + npy(ONE), NPY),
    "header is cut off": lambda: (npy(ONE)[:40], NPY),
    "not a .npy": lambda: (ONE.tobytes(), NPY),
    "type object": lambda: (npy(ONE.astype(object)), NPY),
    "nan": lambda: (npy(np.where(ONE, ONE, np.nan)), NPY),
    "JSON body is cut off": lambda: (as_json(ONE)[:-9], JSON),
    "bytes left over": lambda: (as_json(ONE) + b"{}", JSON),
    "ragged": lambda: (json.dumps({"frames": [ONE.tolist(), ONE[:3].tolist()]}).encode(), JSON),
    "nothing else": lambda: (as_json(ONE.astype(str)), JSON),
    "?model=REF": lambda: (as_json(ONE)[:-1] + b', "model": "breakout@2"}', JSON),
    "not valid JSON": lambda: (b"", JSON),
    "Content-Type": lambda: (as_json(ONE), {"content-type": "text/plain"}),
    "compressed": lambda: (b"\x1f\x8b", JSON | {"content-encoding": "gzip"}),
}


@pytest.mark.parametrize("fault", BROKEN_BODIES)
def test_a_broken_body_is_named(http, fault):
    body, headers = BROKEN_BODIES[fault]()
    reply = http.post(REWARD, content=body, headers=headers)
    assert reply.is_client_error
    assert fault in reply.json()["error"]


@pytest.mark.parametrize(
    ("target", "status", "words"),
    [
        ("/reward?model=pong", 404, "agent, breakout"),
        ("/reward?model=breakout@9", 404, "newest is 2"),
        ("/reward?model=breakout@best", 404, "It has: live"),
        ("/reward?model=agent", 422, "is a Q-network"),
        ("/reward?model=../breakout", 422, "not a model name"),
        ("/reward?model=breakout&version=2", 400, "breakout@3"),
        ("/rewards", 404, "/docs"),
    ],
)
def test_a_wrong_reference_says_what_there_is(http, target, status, words):
    reply = http.post(target, content=npy(ONE), headers=NPY)
    assert reply.status_code == status
    assert words in reply.json()["error"]


def test_leaving_out_the_model_among_several_lists_them(http, three_versions):
    reply = http.post("/reward", content=npy(ONE), headers=NPY)
    assert reply.status_code == 400
    assert "breakout" in reply.json()["error"]
    assert three_versions in reply.json()["error"]


def test_the_limit_of_1024_stacks_is_served_and_one_more_is_refused_from_its_header(server, http):
    frames = stacks(1025)
    values = http.post(REWARD, content=npy(frames[:1024]), headers=NPY).json()["rewards"]
    np.testing.assert_array_equal(np.float32(values), values_of(model_file(1), frames[:1024]))
    with connect(server) as connection:
        begin(connection, len(body := npy(frames)), body[:8192])
        assert reply_on(connection).status == 413


@pytest.mark.parametrize("target", [REWARD, "/v2/models/breakout/infer", "/models/big/versions"])
def test_an_oversized_body_is_refused_before_it_is_sent(server, target):
    with connect(server) as connection:
        begin(connection, 300 << 20, target=target, more=f"Authorization: Bearer {server.token}\r\n")
        assert reply_on(connection).status == 413


def test_bad_and_abandoned_requests_do_not_harm_their_batch_mates(server, client, http):
    frames = stacks(40)

    def call(at):
        with connect(server) as quitter, connect(server) as stutterer:
            begin(quitter, len(npy(ONE)), npy(ONE))
            begin(stutterer, len(npy(ONE)), npy(ONE)[:9000])
        assert http.post(REWARD, content=npy(ONE / 255), headers=NPY).status_code == 422
        return client.rewards(frames[at], "breakout").values

    with ThreadPoolExecutor(8) as threads:
        values = np.concatenate(list(threads.map(call, range(len(frames)))))
    np.testing.assert_allclose(values, values_of(model_file(1), frames), atol=1e-6)
    assert metric(http, "auxreward_queue_depth") == 0
    assert "Traceback" not in server.log.read_text()


def test_metrics_count_requests_batches_and_live_versions(http, client, three_versions):
    def counts():
        return np.array(
            [
                metric(http, "auxreward_requests_total", route="/reward", status="200"),
                metric(http, "auxreward_request_seconds_count", route="/reward"),
                metric(http, "auxreward_batch_size_sum"),
                metric(http, "auxreward_requests_total", route="/models/{name}/aliases/{alias}"),
            ]
        )

    before = counts()
    client.promote(f"{three_versions}@3")
    client.rewards(FRAMES, three_versions)
    assert (counts() - before).tolist() == [1, 1, 3, 1]
    assert metric(http, "auxreward_live_version", model=three_versions) == 3


def test_an_idle_server_uses_next_to_no_cpu(tmp_path):
    stock(tmp_path, breakout=[model_file(1)])
    with local_server(tmp_path, "--threads", "2") as server, RewardClient(server.url) as client:
        client.rewards(stacks(64))
        process = psutil.Process(server.process.pid)
        before = sum(process.cpu_times()[:2])
        time.sleep(1)
        assert sum(process.cpu_times()[:2]) - before < 0.025


class TestUnderLoad:
    @pytest.fixture(scope="class")
    @classmethod
    def busy(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("busy")
        stock(folder, breakout=[model_file(1, full_size=True)])
        with (
            local_server(folder, "--max-queue", "1030") as server,
            httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http,
        ):
            yield server, http

    def test_replies_to_16_stacks_or_more_are_bit_exact_whatever_the_other_traffic(self, busy):
        frames, sizes = stacks(40), [16, 1, 3, 17, 1, 1, 40, 7] * 6
        with RewardClient(busy[0].url) as client, ThreadPoolExecutor(8) as threads:
            alone = {size: client.rewards(frames[:size]).values for size in set(sizes)}
            together = threads.map(lambda size: client.rewards(frames[:size]).values, sizes)
            for size, values in zip(sizes, together, strict=True):
                np.testing.assert_allclose(values, alone[size], rtol=0, atol=0 if size >= 16 else 1e-6)

    def test_a_large_request_lets_small_ones_pass_and_a_full_queue_answers_429(self, busy):
        server, http = busy
        body = npy(stacks(1024))
        with connect(server) as large:
            begin(large, len(body), body)
            deadline = time.monotonic() + 10
            while metric(http, "auxreward_queue_depth") < 1024:
                assert time.monotonic() < deadline
            assert http.get("/healthz").is_success
            assert http.post(REWARD, content=npy(ONE), headers=NPY).is_success
            refused = http.post(REWARD, content=npy(stacks(8)), headers=NPY)
            assert metric(http, "auxreward_queue_depth") == 1024
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            assert reply_on(large).status == 200
        assert http.post(REWARD, content=npy(stacks(8)), headers=NPY).is_success
