import asyncio

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from auxreward.errors import AuxRewardError
from auxreward.runtime import CUDA_BATCH_SIZES, Session, pick_device, run_padded
from auxreward.server.batcher import ALONE_FROM, Batcher

from .models import model_file, stacks

POISON = -1
needs_gpu = pytest.mark.skipif(pick_device("auto") != "cuda", reason="needs a GPU and onnxruntime-gpu")


def play(sizes, batch_size, in_thread=False, poisoned=(), cancelled=()):
    """Each row is (request, position), and the model negates it. Gives the requests, outcomes and batches."""
    requests = [np.array([(number, row) for row in range(size)]) for number, size in enumerate(sizes)]
    for number in poisoned:
        requests[number][-1, 1] = POISON
    batches = []

    def model(batch):
        batches.append(batch[:, 0].tolist())
        if (batch == POISON).any():
            raise AuxRewardError("poisoned")
        return -batch

    async def call_all():
        batcher = Batcher(model, batch_size, lambda _: None, in_thread=in_thread)
        calls = [asyncio.create_task(batcher.run(request)) for request in requests]
        await asyncio.sleep(0)
        for number in cancelled:
            calls[number].cancel()
        return await asyncio.gather(*calls, return_exceptions=True)

    return requests, asyncio.run(call_all()), batches


@given(st.lists(st.integers(1, 5) | st.integers(1, 70), min_size=1, max_size=20), st.booleans(), st.data())
def test_each_request_gets_its_own_rows_whatever_becomes_of_its_mates(sizes, in_thread, data):
    some = st.sets(st.integers(0, len(sizes) - 1), max_size=2)
    poisoned, cancelled, batch_size = data.draw(some), data.draw(some), data.draw(st.sampled_from([16, 64]))
    requests, outcomes, batches = play(sizes, batch_size, in_thread, poisoned, cancelled)
    for number, (request, outcome) in enumerate(zip(requests, outcomes, strict=True)):
        if number in cancelled | poisoned:
            assert isinstance(outcome, asyncio.CancelledError if number in cancelled else AuxRewardError)
        else:
            np.testing.assert_array_equal(outcome, -request)
    for batch in batches:
        assert len(batch) <= batch_size
        assert len(set(batch)) == 1 or all(sizes[number] < ALONE_FROM for number in batch)


def test_small_requests_share_a_batch_and_take_turns_with_a_large_one():
    _, _, batches = play([40, 1, 2, 15], batch_size=16)
    assert batches == [[1, 2, 2], [0] * 16, [3] * 15, [0] * 16, [0] * 8]


@pytest.mark.parametrize(("count", "padded"), [(1, 1), (2, 4), (16, 16), (17, 64), (65, 128)])
def test_padding_reaches_the_next_warmed_size_and_changes_no_value(count, padded):
    session, frames, seen = Session(model_file(1)), stacks(count), []
    values = run_padded(lambda batch: seen.append(batch.shape) or session.run(batch), frames, CUDA_BATCH_SIZES)
    assert seen == [(padded, 4, 84, 84)]
    np.testing.assert_allclose(values, session.run(frames), atol=1e-6, strict=True)


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="needs the CPU build")
def test_asking_for_cuda_without_it_is_an_error_and_auto_takes_the_cpu():
    with pytest.raises(AuxRewardError, match="`gpu` extra"):
        Session(model_file(1), device="cuda")
    assert Session(model_file(1), device="auto").device == "cpu"


@needs_gpu
@pytest.mark.parametrize("count", [1, 9, 600])
def test_the_gpu_gives_the_cpus_values(count):
    data, frames = model_file(1, full_size=True), stacks(count)
    np.testing.assert_allclose(Session(data, device="cuda").run(frames), Session(data).run(frames), atol=1e-5)
