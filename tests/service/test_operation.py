"""Kills, full disks, signals, replicas and the soak."""

import itertools
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

from auxreward import RewardClient
from auxreward.errors import AuxRewardError, RefusedError, ServiceUnavailableError
from auxreward.launch import local_server
from auxreward.server.store import Store

from .models import model_file, npy, stacks, stock, values_of
from .probes import begin, connect, free_port, metric, reply_on

ROOT = Path(__file__).parents[2]
FRAMES = stacks(2)


def assert_whole(folder):
    store = Store(folder)
    assert not store.catalog().damaged
    for info in store.catalog().models:
        assert all(store.is_intact(version) for version in [*info.versions, *info.deleted])
        assert info.select() in info.versions


def test_after_a_kill_every_acknowledged_change_is_there(tmp_path):
    stock(tmp_path, breakout=[model_file(1), model_file(2), model_file(3)])
    pushed, seeds = {}, itertools.count(10)

    def keep_pushing(client):
        with suppress(ServiceUnavailableError):
            for seed in seeds:
                pushed[client.push(model_file(seed), "breakout").ref] = model_file(seed)

    def keep_swapping(client, live):
        try:
            while True:
                live = client.promote(f"breakout@{live % 3 + 1}").version
        except ServiceUnavailableError:
            return {live, live % 3 + 1}  # The swap that was cut short may have been made.

    possible = {1}
    for delay in (0.0, 0.21, 0.43, None):
        with local_server(tmp_path) as server, RewardClient(server.url, token=server.token, retry_for=0) as client:
            live = client.resolve("breakout").version
            assert live in possible
            assert all(client.download(ref) == data for ref, data in pushed.items())
            if delay is None:
                break
            with ThreadPoolExecutor(2) as threads:
                count, pusher = len(pushed), threads.submit(keep_pushing, client)
                swapper = threads.submit(keep_swapping, client, live)
                while len(pushed) == count and not pusher.done():
                    time.sleep(0.001)
                time.sleep(delay)
                server.process.kill()
            pusher.result()
            possible = swapper.result()
        assert_whole(tmp_path)
    assert len(pushed) >= 3


class Crash(BaseException):
    pass


def test_a_crash_between_any_two_steps_of_a_change_leaves_the_store_whole(tmp_path, monkeypatch):
    def changes(folder):
        store = stock(folder, breakout=[model_file(1), model_file(2)])
        store.move_alias("live", store.info("breakout").select(2))
        store.delete("breakout", 1)
        stock(folder, breakout=[model_file(1)])

    replace = Path.replace
    for crash_at in itertools.count():
        steps, folder = itertools.count(), tmp_path / str(crash_at)

        def replace_or_crash(source, target, steps=steps, crash_at=crash_at):
            if next(steps) == crash_at:
                raise Crash
            return replace(source, target)

        with monkeypatch.context() as patch, suppress(Crash):
            patch.setattr(Path, "replace", replace_or_crash)
            changes(folder)
            break
        assert_whole(folder)
        changes(folder)
        assert [version.version for version in Store(folder).info("breakout").versions] == [1, 2]
    assert crash_at == 10


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs a limit on another process's file sizes")
def test_a_full_disk_refuses_changes_and_loses_nothing(tmp_path):
    store = stock(tmp_path, breakout=[model_file(1), model_file(2)])
    before = store.catalog()
    with local_server(tmp_path) as server, RewardClient(server.url, token=server.token) as client:
        process = psutil.Process(server.process.pid)
        limits = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (500, limits[1]))
        for change in (
            lambda: client.push(model_file(3), "breakout"),
            lambda: client.promote("breakout@2"),
            lambda: client.delete("breakout@2"),
        ):
            with pytest.raises(RefusedError, match="cannot be written") as caught:
                change()
            assert caught.value.status == 507
        assert client.rewards(FRAMES).ref == "breakout@1"
        assert (store.catalog(), list((tmp_path / "incoming").iterdir())) == (before, [])
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
        assert client.promote("breakout@2").version == 2


def test_sigterm_finishes_the_requests_in_flight(tmp_path):
    stock(tmp_path, breakout=[model_file(1)])
    with local_server(tmp_path) as server, connect(server) as connection:
        begin(connection, len(npy(FRAMES)), more="Expect: 100-continue\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        server.process.terminate()
        with pytest.raises(ConnectionError):
            for _ in range(200):
                connect(server).close()
                time.sleep(0.05)
        connection.sendall(npy(FRAMES))
        values = np.float32(json.load(reply_on(connection))["rewards"])
        assert server.process.wait(timeout=10) == 0
    np.testing.assert_array_equal(values, values_of(model_file(1), FRAMES))


def test_a_local_server_does_not_outlive_a_killed_parent(tmp_path):
    script = "from auxreward.launch import *\nwith local_server(sys.argv[1]) as s: print(s.process.pid); input()"
    command = [sys.executable, "-uc", script, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    deadline = time.monotonic() + 10
    with suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_a_taken_port_is_one_clear_error(server, tmp_path):
    port = httpx.URL(server.url).port
    with pytest.raises(AuxRewardError, match=f"cannot listen on 127.0.0.1:{port}"), local_server(tmp_path, port=port):
        pass


@contextmanager
def nginx(folder, replicas):
    """Runs docker/nginx.conf, with loopback addresses in place of Compose's."""
    port = free_port()
    site = (ROOT / "docker" / "nginx.conf").read_text().replace("listen 8000", f"listen 127.0.0.1:{port}")
    site = site.replace("server reward:8000;", "".join(f"server {r.url.removeprefix('http://')};" for r in replicas))
    paths = "".join(f"{use}_temp_path {folder};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = folder / "nginx.conf"
    config.write_text(f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ {paths}\n{site} }}")
    with subprocess.Popen(["nginx", "-e", "stderr", "-c", config]) as process:
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.mark.skipif(not shutil.which("nginx"), reason="needs nginx")
def test_two_servers_behind_nginx_keep_the_promise_about_swaps(tmp_path):
    folder = stock(tmp_path / "store", breakout=[model_file(1), model_file(2)]).folder
    expected = {number: values_of(model_file(number), FRAMES) for number in (1, 2, 3)}
    with (
        local_server(folder) as first,
        local_server(folder, token=first.token) as second,
        nginx(tmp_path, [first, second]) as url,
        RewardClient(url, token=first.token, retry_for=10) as client,
    ):
        assert client.push(model_file(3), "breakout").version == 3
        for number in [2, 3, 1] * 8:
            client.promote(f"breakout@{number}")
            for _ in range(3):
                prediction = client.rewards(FRAMES)
                assert prediction.ref == f"breakout@{number}"
                np.testing.assert_array_equal(prediction.values, expected[number])
        for replica in (first, second):
            with httpx.Client(base_url=replica.url, trust_env=False) as http:
                assert metric(http, "auxreward_requests_total", route="/reward") >= 24
        assert httpx.get(f"{url}/models", headers={"origin": url}, trust_env=False).is_success
        assert httpx.get(f"{url}/models", headers={"host": "rebound.example"}, trust_env=False).status_code == 403
        first.process.kill()
        assert [len(client.rewards(stacks(128)).values) for _ in range(3)] == [128] * 3


def test_writers_that_share_a_store_never_give_one_number_twice(tmp_path):
    Store(tmp_path)
    files = [model_file(seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda data: stock(tmp_path, breakout=[data]), files))
    store = Store(tmp_path)
    assert sorted(map(store.read, store.info("breakout").versions)) == sorted(files)


def test_a_short_soak_has_no_failure_and_no_wrong_value(tmp_path):
    (tmp_path / "model.onnx").write_bytes(model_file(1))
    script = ROOT / "benchmarks" / "serving" / "soak.py"
    command = [sys.executable, script, "--model", tmp_path / "model.onnx", "--requests", "5000", "--swaps", "20"]
    soak = subprocess.run(command, capture_output=True, text=True)
    assert soak.returncode == 0, soak.stdout + soak.stderr
    assert json.loads(soak.stdout).items() >= {"right": 5000, "swaps": 20}.items()
