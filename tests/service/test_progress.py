"""A model's further output, through every interface."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from auxreward.catalog import ModelVersion
from auxreward.errors import AuxRewardError
from auxreward.manifest import Manifest
from auxreward.modelfile import embed_manifest
from auxreward.progress import OFF_ROUTE, Track, progress_gain
from auxreward.quantization import quantize_version
from auxreward.runtime import Session
from auxreward.scoring import score_file
from auxreward.server.trial import check_file
from auxreward.wrappers import ServedReward, VectorServedReward

from .models import ACTIONS, NPY, SCREENS, Corridor, model_file, network, node, npy, stacks, stock, values_of


def with_progress(model, output="progress"):
    """Progress is a twenty-fifth of the first pixel."""
    picker = np.zeros(4 * 84 * 84, np.float32)
    picker[0] = 1 / 25
    model.graph.initializer.append(numpy_helper.from_array(picker, "picker"))
    model.graph.node.extend([node("Flatten", ["floats"], ["row"]), node("MatMul", ["row", "picker"], [output])])
    model.graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, ["batch"]))
    embed_manifest(model, Manifest(kind="reward", game="breakout", actions=ACTIONS, route_length=11))
    return model.SerializeToString()


def progress_of(frames):
    return frames[:, 0, 0, 0] / 25


@pytest.fixture(scope="module")
def route(store_folder):
    stock(store_folder, route=[with_progress(network(1))])
    return "route"


def test_gains_of_hand_worked_steps():
    before, after = np.float32([[5, 7], [7, 5], [5, 500], [5, OFF_ROUTE], [OFF_ROUTE, 9], [OFF_ROUTE, OFF_ROUTE]]).T
    assert progress_gain(before, after).tolist() == [2, -2, -1, -4, 2, 0]


@given(st.lists(st.integers(0, 12), min_size=1))
def test_a_round_trip_earns_nothing(places):
    places = np.float32(places)
    assert progress_gain(places, np.roll(places, -1)).sum() == 0


def followed(readings, death_at=None):
    track, believed = Track(), []
    for step, reading in enumerate(readings):
        progress, track = track.follow(reading, life_lost=step == death_at)
        believed.append(progress)
    return believed


def test_a_far_reading_is_believed_only_first_or_after_a_death_or_a_long_absence():
    assert followed([900, 901, 300, 299, 903]) == [900, 901, OFF_ROUTE, OFF_ROUTE, 903]
    assert followed([900, 901, 901, 800], death_at=1) == [900, 901, 901, 800]
    assert followed([900, *[800] * 60])[50:] == [OFF_ROUTE] * 3 + [800] * 8


@pytest.mark.parametrize("look_alike", [300, 1000])
def test_a_death_leads_neither_ahead_nor_far_back(look_alike):
    assert followed([900, 901, 901, look_alike], death_at=1)[-1] == OFF_ROUTE


def test_the_setback_of_a_death_lasts_through_the_dying_and_no_longer():
    assert followed([900, *[901] * 30, 810], death_at=1)[-1] == 810
    assert followed([900, *[901] * 70, 810], death_at=1)[-1] == OFF_ROUTE


def test_rewards_are_as_they_were_and_progress_comes_beside_them(client, http, route):
    frames = stacks(130)
    plain, both = client.rewards(frames, route), client.rewards(frames, route, progress=True)
    assert plain.progress is None
    np.testing.assert_array_equal(plain.values, both.values)
    np.testing.assert_allclose(plain.values, values_of(model_file(1), frames), atol=1e-6)
    np.testing.assert_allclose(both.progress, progress_of(frames), atol=1e-5)
    reply = http.post(f"/reward?model={route}", content=npy(frames[:2]), headers=NPY).json()
    assert np.shape(reply["rewards"]) == (2, 4)
    assert reply["progress"] == pytest.approx(progress_of(frames[:2]))


def test_a_file_is_labelled_with_progress(client, route, tmp_path):
    np.save(tmp_path / "x.npy", frames := stacks(5))
    score_file(client, client.resolve(route), tmp_path / "x.npy", tmp_path / "y.npy", progress=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), progress_of(frames), atol=1e-5)


def test_tritonclient_gets_both_outputs(server, route):
    triton, frames = pytest.importorskip("tritonclient.http"), stacks(3)
    inputs = [triton.InferInput("frames", list(frames.shape), "UINT8").set_data_from_numpy(frames)]
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as caller:
        assert [each["shape"] for each in caller.get_model_metadata(route)["outputs"]] == [[-1, 4], [-1]]
        result = caller.infer(route, inputs)
    np.testing.assert_allclose(result.as_numpy("progress"), progress_of(frames), atol=1e-5)
    np.testing.assert_allclose(result.as_numpy("rewards"), values_of(model_file(1), frames), atol=1e-6)


def test_a_model_without_progress_says_so(client, server):
    with pytest.raises(AuxRewardError, match="breakout@1 has no progress"):
        client.rewards(stacks(1), "breakout", progress=True)
    with pytest.raises(AuxRewardError, match="breakout@1 has no progress"):
        ServedReward(Corridor(3), server.url, model="breakout", progress_weight=1)


def test_an_upload_that_promises_progress_must_have_it():
    assert check_file(with_progress(network(1))).route_length == 11
    with pytest.raises(AuxRewardError, match="named progress"):
        check_file(with_progress(network(1), output="other"))


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_wrappers_pay_for_gains_and_nothing_across_an_episodes_end(server, route, mode):
    options = {"model": route, "weight": 0, "progress_weight": 2}
    paid = [10 + 2 * gain for gain in np.diff(progress_of(SCREENS[:3]))] + [10]
    with ServedReward(Corridor(3), server.url, **options) as env:
        env.reset()
        assert [env.step(0)[1] for _ in range(3)] == pytest.approx(paid)
    envs = VectorServedReward(SyncVectorEnv([lambda: Corridor(3)], autoreset_mode=mode), server.url, **options)
    envs.reset()
    expected = paid + [0] * (mode is AutoresetMode.NEXT_STEP) + paid
    assert [envs.step([0])[1].item() for _ in expected] == pytest.approx(expected)
    envs.close()


def test_int8_leaves_progress_exact(tmp_path):
    data = with_progress(network(1))
    np.save(tmp_path / "x.npy", frames := stacks(32))
    version = ModelVersion(name="m", version=1, digest="0" * 64, size=1, pushed_at=0, manifest=check_file(data))
    quantized, difference = quantize_version(data, version, tmp_path / "x.npy")
    assert 0 < difference.mean_absolute < 0.05
    assert check_file(quantized).route_length == 11
    np.testing.assert_allclose(Session(quantized, progress=True).run(frames)[:, -1], progress_of(frames), atol=1e-5)
