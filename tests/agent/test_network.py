import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from agent.learning.adam import Adam
from agent.learning.backend import Backend
from agent.learning.distinct import find_distinct
from agent.learning.export import from_onnx, to_onnx
from agent.learning.network import new_network
from auxreward import RewardClient
from auxreward.launch import local_server
from auxreward.manifest import Manifest
from auxreward.modelfile import read_manifest
from tests.agent.support import ACTIONS, played_stacks


def noise():
    return np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)


def near_twins():
    stacks = np.repeat(noise()[:1], 9, axis=0)
    for index, stack in enumerate(stacks):
        stack[index % 4, 9 * index, 10 * index + 3] ^= 128
    return stacks


@pytest.mark.parametrize("architecture", ["dqn", "compact"])
@pytest.mark.parametrize("make", [noise, near_twins, lambda: played_stacks("montezuma_revenge", 16)])
def test_distinct_windows_give_the_values_and_gradients_of_plain_convolution(make, architecture):
    stacks, network = make(), new_network(architecture, 4, dueling=True, seed=0).double()
    for layer in filter(None, (network.second, network.head, network.value)):
        layer.float()
    distinct = find_distinct(stacks, len(network.convolutions))
    distinct = type(distinct)(distinct.tiles.double(), distinct.windows, distinct.layout)
    results = []
    for pixels in (distinct, torch.from_numpy(stacks).double()):
        values = network(pixels)
        results.append([values, *torch.autograd.grad(values.square().sum(), network.parameters())])
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-7)


def test_blank_stacks_have_one_distinct_window_in_each_layer():
    assert [len(windows) for windows in find_distinct(np.zeros((5, 4, 84, 84), np.uint8), 3).windows] == [1, 1, 1]


def test_adam_moves_the_weights_as_torchs_own_does():
    backend, stacks = Backend("dqn", "cpu", "float32", 1), torch.from_numpy(played_stacks("breakout", 4))
    theirs = new_network("dqn", 4, dueling=False, seed=0)
    ours = backend.place(copy.deepcopy(theirs))
    adam, reference = (
        Adam(ours, epsilon=1e-3, l2=0.01),
        torch.optim.Adam(theirs.parameters(), 1e-3, eps=1e-3, weight_decay=0.01),
    )
    for _ in range(3):
        adam.take_gradient(ours(backend.pixels(ours, stacks)).square().mean())
        adam.descend(1e-3)
        reference.zero_grad()
        theirs(stacks.float()).square().mean().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-4)


def with_its_own_sight(network):
    if network.architecture == "fovea":
        with_its_own_sight(network.fovea.trunk)
        network.fovea.pointer.background.fill_(50)
        network.fovea.adapt(played_stacks("montezuma_revenge", 20))
    elif network.architecture == "points":
        network.tracker.background.copy_(torch.from_numpy(played_stacks("breakout", 1)[0, 0]))
        network.tracker.row_bids.normal_()
        network.tracker.column_bids.normal_()
    else:
        network.see_only(np.arange(84 * 84).reshape(84, 84) >= 84 * 20)
    return network


@pytest.mark.parametrize("architecture", ["dqn", "compact", "points", "fovea"])
def test_weights_and_manifest_come_back_from_the_file(architecture):
    network = with_its_own_sight(new_network(architecture, 4, dueling=True, seed=3))
    manifest = Manifest(kind="q", game="breakout", actions=ACTIONS, method="guided", discount=0.9)
    data = to_onnx(network, manifest)
    assert read_manifest(data) == manifest
    loaded = from_onnx(data, manifest, "q")
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=0, atol=1e-6)
    torch.testing.assert_close(list(loaded.buffers()), list(network.buffers()), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("kind", "architecture", "dueling"),
    [("reward", "dqn", False), ("q", "dqn", False), *(("q", each, True) for each in ("compact", "points", "fovea"))],
)
def test_served_values_equal_torchs_alone_or_batched(tmp_path, kind, architecture, dueling):
    stacks = played_stacks("montezuma_revenge" if architecture == "fovea" else "breakout", 40)
    network = new_network(architecture, 4, dueling=dueling, seed=1)
    network = with_its_own_sight(network) if architecture != "dqn" else network
    with torch.no_grad():
        if kind == "q":
            (network.value if dueling else network.head).bias += 20
        seen = network.eye(torch.from_numpy(stacks)) if network.eye else torch.from_numpy(stacks)
        expected = network(Backend(architecture, "cpu", "float32", 1).pixels(network, seen))
    expected, tolerance = (expected.softmax(1), {"atol": 1e-5}) if kind == "reward" else (expected, {"rtol": 1e-5})
    with local_server(tmp_path) as server, RewardClient(server.url, token=server.token) as client:
        client.push(to_onnx(network, Manifest(kind=kind, game="breakout", actions=ACTIONS)), "model")
        ask = client.rewards if kind == "reward" else client.q_values
        with ThreadPoolExecutor(8) as pool:
            among_others = np.concatenate([reply.values for reply in pool.map(ask, stacks)])
        alone = np.concatenate([ask(stack).values for stack in stacks])
        for values in (alone, among_others, ask(stacks).values):
            np.testing.assert_allclose(values, expected, **{"rtol": 0} | tolerance)
