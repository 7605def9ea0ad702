import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from auxreward import AsyncRewardClient, RewardClient
from auxreward.errors import AuxRewardError, RefusedError, ServiceUnavailableError
from auxreward.launch import local_server

from .models import model_file, stacks, stock, values_of
from .probes import free_port

FRAMES = stacks(2)


def test_importing_the_client_pulls_in_no_server_or_training_library():
    script = "from auxreward import RewardClient, AsyncRewardClient; import sys; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "httpx" in modules
    assert not {"onnx", "onnxruntime", "fastapi", "torch", "gymnasium"} & set(modules)


def test_a_batch_past_the_servers_limit_is_split_and_never_mixes_versions(server, client, three_versions):
    class SwapsAfterEachRequest(httpx.HTTPTransport):
        def handle_request(self, request):
            reply = super().handle_request(request)
            client.promote(f"{three_versions}@2")
            return reply

    frames = stacks(1030)
    with RewardClient(server.url, model=three_versions, transport=SwapsAfterEachRequest()) as splitter:
        prediction = splitter.rewards(frames)
    assert prediction.ref == f"{three_versions}@1"
    np.testing.assert_allclose(prediction.values, values_of(model_file(1), frames), atol=1e-6, strict=True)


def test_a_pinned_client_ignores_swaps(client, three_versions):
    pinned = client.pin(three_versions)
    client.promote(f"{three_versions}@2")
    assert (client.rewards(FRAMES).ref, client.rewards(FRAMES).digest) == (pinned.ref, pinned.digest)


def test_other_bytes_under_a_pinned_number_are_an_error(client):
    from_another_store = client.resolve("breakout").model_copy(update={"digest": "0" * 64})
    for call in (lambda model: client.rewards(FRAMES, model), client.download, client.promote):
        with pytest.raises(AuxRewardError, match="another file"):
            call(from_another_store)


def test_resolve_picks_the_only_name_of_a_kind_and_checks_the_kind(client):
    assert client.resolve(kind="q").ref == "agent@1"
    with pytest.raises(AuxRewardError, match="agent, breakout"):
        client.resolve()
    with pytest.raises(AuxRewardError, match="is a reward model, not a Q-network"):
        client.resolve("breakout", "q")


def test_the_async_client_makes_each_call(server, three_versions):
    name = three_versions

    async def work():
        async with AsyncRewardClient(server.url, token=server.token) as client:
            assert (await client.push(model_file(2), name, promote=True)).version == 2
            assert (await client.promote(f"{name}@3")).version == 3
            assert (await client.rollback(name)).version == (await client.pin(name)).version == 2
            assert (await client.delete(f"{name}@3")).version == 3
            assert await client.download(await client.resolve(f"{name}@1")) == model_file(1)
            assert name in [info.name for info in await client.models()]
            return await asyncio.gather(client.rewards(FRAMES), client.q_values(FRAMES, "agent"))

    for prediction, data in zip(asyncio.run(work()), [model_file(2), model_file(3, "q")], strict=True):
        np.testing.assert_allclose(prediction.values, values_of(data, FRAMES), atol=1e-6)


def test_a_client_waits_for_a_server_that_is_not_up_yet(tmp_path):
    stock(tmp_path, breakout=[model_file(1)])
    url = f"http://127.0.0.1:{(port := free_port())}"
    with RewardClient(url, retry_for=0) as client, pytest.raises(ServiceUnavailableError, match=f"cannot reach.*{url}"):
        client.models()
    with RewardClient(url, retry_for=30) as client, ThreadPoolExecutor(1) as thread:
        call = thread.submit(client.rewards, FRAMES)
        with local_server(tmp_path, port=port):
            assert call.result().ref == "breakout@1"


@pytest.mark.parametrize(
    ("failure", "read_tries", "rollback_tries"),
    [
        (httpx.ConnectError("no"), 2, 2),
        (429, 2, 2),
        (503, 2, 2),
        (httpx.ReadError("lost"), 2, 1),
        (502, 2, 1),
        (409, 1, 1),
    ],
)
def test_only_what_is_safe_is_sent_again(failure, read_tries, rollback_tries):
    def tries(call):
        sent = []

        def fail_once(request):
            sent.append(request)
            if len(sent) == 1 and isinstance(failure, Exception):
                raise failure
            return httpx.Response(failure if len(sent) == 1 else 404, json={"error": "no"})

        with (
            RewardClient(transport=httpx.MockTransport(fail_once)) as client,
            pytest.raises((RefusedError, ServiceUnavailableError)),
        ):
            call(client)
        return len(sent)

    assert tries(lambda client: client.rewards(FRAMES)) == read_tries
    assert tries(lambda client: client.rollback("breakout")) == rollback_tries


@pytest.mark.parametrize("status", [200, 404])
def test_another_program_at_the_url_is_one_clear_error(status):
    with RewardClient(transport=httpx.MockTransport(lambda _: httpx.Response(status, html="<p>"))) as client:
        for call in (client.models, lambda: client.rewards(FRAMES)):
            with pytest.raises(AuxRewardError, match=r"127\.0\.0\.1:8000"):
                call()
