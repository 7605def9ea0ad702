import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest

from auxreward import RewardClient
from auxreward.errors import AuxRewardError, RefusedError, ServiceUnavailableError
from auxreward.launch import local_server
from auxreward.manifest import Manifest, Preprocessing
from auxreward.modelfile import embed_manifest
from auxreward.server.store import Store

from .models import ACTIONS, model_file, network, npy, stacks, stock, values_of
from .probes import begin, connect, metric, reply_on

FRAMES = stacks(2)


def test_the_first_version_is_live_and_a_second_waits_for_promotion(client, name):
    first, second = client.push(model_file(1), name), client.push(model_file(2), name)
    assert (first.ref, second.ref, client.rewards(FRAMES, name).ref) == (f"{name}@1", f"{name}@2", f"{name}@1")
    client.promote(second.ref)
    np.testing.assert_array_equal(client.rewards(FRAMES, name).values, values_of(model_file(2), FRAMES))
    assert client.push(model_file(1), name) == first
    assert client.resolve(name) == second
    assert client.download(first.ref) == model_file(1)


def test_the_same_bytes_pushed_at_once_make_one_version(client, name):
    with ThreadPoolExecutor(2) as threads:
        versions = threads.map(lambda _: client.push(model_file(1), name), range(2))
    assert [version.version for version in versions] == [1, 1]


def test_each_rollback_undoes_one_more_swap(client, three_versions):
    name = three_versions
    for number in (2, 3, 3):
        client.promote(f"{name}@{number}")
    client.promote(f"{name}@2", "candidate")
    assert [client.rollback(name).version for _ in range(2)] == [2, 1]
    with pytest.raises(RefusedError, match="no earlier version"):
        client.rollback(name)
    info = next(info for info in client.models() if info.name == name)
    assert info.aliases == {"live": 1, "candidate": 2}
    assert [move.version for move in info.history if move.alias == "live"] == [1, 2, 3, 2, 1]
    assert client.rewards(FRAMES, f"{name}@candidate").ref == f"{name}@2"


def test_a_deleted_version_keeps_its_number_and_comes_back_with_its_bytes(client, store_folder, three_versions):
    name = three_versions
    with pytest.raises(RefusedError, match="is live"):
        client.delete(f"{name}@1")
    client.rewards(FRAMES, f"{name}@3")
    client.delete(f"{name}@3")
    assert [file.read_bytes() for file in (store_folder / "trash" / name).iterdir()] == [model_file(3)]
    with pytest.raises(RefusedError, match="was deleted"):
        client.rewards(FRAMES, f"{name}@3")
    assert client.push(model_file(4), name).version == 4
    assert client.push(model_file(3), name).version == 3
    assert client.rewards(FRAMES, f"{name}@3").ref == f"{name}@3"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"kind": "q"}, "kind is q, not reward. Push it under another name"),
        ({"game": "pong"}, "game is pong, not breakout"),
        ({"actions": ACTIONS[::-1]}, "actions is .*--like breakout"),
        ({"preprocessing": Preprocessing(frame_skip=2)}, "'frame_skip': 2"),
    ],
)
def test_a_version_cannot_change_what_a_column_means(tmp_path, change, words):
    model = network(2)
    embed_manifest(model, Manifest(**{"kind": "reward", "game": "breakout", "actions": ACTIONS} | change))
    with pytest.raises(RefusedError, match=words):
        stock(tmp_path, breakout=[model_file(1), model.SerializeToString()])
    assert len(Store(tmp_path).info("breakout").versions) == 1


@pytest.mark.parametrize("name", ["..", "../up", "a/b", "a\\b", ".hidden", "a@1", "a\n", "x" * 65, "Breakout"])
def test_a_name_cannot_leave_the_store_or_shadow_another(tmp_path, name):
    with pytest.raises(RefusedError):
        stock(tmp_path / "store", **{"breakout": [model_file(1)], name: [model_file(2)]})
    assert len(list(tmp_path.rglob("*.onnx"))) == 1


def test_a_request_in_flight_finishes_on_the_version_that_it_began_with(server, client, three_versions):
    body = npy(FRAMES)
    with connect(server) as connection:
        begin(connection, len(body), target=f"/reward?model={three_versions}", more="Expect: 100-continue\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        client.promote(f"{three_versions}@2")
        client.delete(f"{three_versions}@1")
        connection.sendall(body)
        document = json.load(reply_on(connection))
    assert document["version"] == 1
    np.testing.assert_array_equal(np.float32(document["rewards"]), values_of(model_file(1), FRAMES))


@pytest.mark.parametrize("loaded", [False, True])
def test_a_swap_to_a_damaged_file_fails_and_the_old_version_serves_on(client, store_folder, name, loaded):
    second = model_file(50 + loaded)
    store = stock(store_folder, **{name: [model_file(1), second]})
    if loaded:
        client.rewards(FRAMES, f"{name}@2")
    store.path(store.info(name).select(2)).write_bytes(model_file(3))
    with pytest.raises(RefusedError, match=r"was not moved.*damaged"):
        client.promote(f"{name}@2")
    assert client.rewards(FRAMES, name).ref == f"{name}@1"
    assert client.push(second, name, promote=True).version == 2


def test_damaged_files_stop_only_their_own_models(tmp_path):
    store = stock(tmp_path, sound=[model_file(1)], flipped=[model_file(2)], unindexed=[model_file(3)])
    store.path(store.info("flipped").select()).write_bytes(model_file(4))
    (tmp_path / "names" / "unindexed.json").write_text("{")
    with local_server(tmp_path) as server, RewardClient(server.url, token=server.token, retry_for=0) as client:
        assert client.rewards(FRAMES, "sound").ref == "sound@1"
        assert list(client.catalog().damaged) == ["unindexed"]
        for name in ("flipped", "unindexed"):
            with pytest.raises(ServiceUnavailableError, match="damaged"):
                client.rewards(FRAMES, name)
        with pytest.raises(ServiceUnavailableError, match="damaged"):
            client.push(model_file(4), "unindexed")


def test_a_newer_store_is_refused(tmp_path):
    (tmp_path / "store.json").write_text('{"format_version": 2}')
    with pytest.raises(AuxRewardError, match="newer format"):
        Store(tmp_path)


def test_preload_adds_new_files_but_undoes_no_swap_and_no_deletion(tmp_path):
    store = stock(tmp_path / "store", swapped=[model_file(1), model_file(2)], updated=[model_file(1)])
    store.move_alias("live", store.info("swapped").select(2))
    store.delete("swapped", 1)
    files = {"swapped": model_file(1), "updated": model_file(2), "fresh": model_file(3), "broken": b"text"}
    for name, data in files.items():
        (tmp_path / f"{name}.onnx").write_bytes(data)
    with local_server(store.folder, "--preload", str(tmp_path)) as server, RewardClient(server.url) as client:
        found = {info.name: (info.aliases["live"], [v.version for v in info.versions]) for info in client.models()}
        assert "cannot preload" in server.log.read_text()
    assert found == {"swapped": (2, [2]), "updated": (1, [1, 2]), "fresh": (1, [1])}


def test_a_hundred_versions_fit_in_a_gigabyte_and_idle_ones_unload(tmp_path):
    model = network(full_size=True)

    def versions():
        for number in range(100):
            model.doc_string = str(number)
            yield model.SerializeToString()

    store = stock(tmp_path, breakout=versions())
    with (
        local_server(tmp_path, "--idle-seconds", "2") as server,
        RewardClient(server.url) as client,
        httpx.Client(base_url=server.url, trust_env=False) as http,
    ):
        process, peak = psutil.Process(server.process.pid), 0
        for number in range(100, 0, -1):
            assert client.rewards(FRAMES, f"breakout@{number}").ref == f"breakout@{number}"
            peak = max(peak, process.memory_info().rss)
        assert peak < 1e9
        deadline = time.monotonic() + 20
        while metric(http, "auxreward_loaded_versions") != 1:
            assert time.monotonic() < deadline
            time.sleep(0.2)
    for version in store.info("breakout").versions:  # pytest would keep these 700 MB.
        store.path(version).unlink()
