"""auxreward, mosec, LitServe and plain FastAPI on one model, the server on one core and wrk on another.

Needs Linux and wrk. The peers are installed into an environment of their own on the first run.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import httpx
import numpy as np
import platformdirs
import psutil
import tyro
from workload import STARTER_MODEL, make_frames, make_variant

from auxreward import RewardClient, wire
from auxreward.errors import AuxRewardError
from auxreward.launch import local_server
from auxreward.quantization import quantize_version
from auxreward.runtime import Session
from auxreward.terminal import clear_errors

HERE = Path(__file__).parent
RAW = "application/octet-stream"
SERVER_CORE, *_, LOAD_CORE = sorted(os.sched_getaffinity(0))
# Name: (stacks a request, connections).
LOADS = {"latency": (1, 1), "requests": (1, 32), "stacks": (16, 8), "json": (1, 8)}
# (server, batch size, wait in ms, the loads that this setting could win).
PEER_SETTINGS = [
    ("fastapi", 1, 0, ("latency", "requests", "stacks", "json")),
    ("mosec", 1, 0, ("latency", "stacks")),
    ("mosec", 2, 1, ("stacks",)),
    ("mosec", 8, 1, ("requests",)),
    ("mosec", 16, 1, ("requests",)),
    ("mosec", 32, 1, ("requests",)),
    ("litserve", 1, 0, ("latency", "stacks")),
    ("litserve", 16, 2, ("requests",)),
    ("litserve-zmq", 1, 0, ("latency", "stacks")),
    ("litserve-zmq", 16, 2, ("requests",)),
]


@dataclass(frozen=True)
class Result:
    requests: int
    seconds: float
    errors: int
    median_ms: float
    p99_ms: float
    max_ms: float

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


class Bench:
    def __init__(self, folder: Path, model: Path, seconds: int) -> None:
        self.folder, self.model, self.seconds = folder, model, seconds
        self.frames = make_frames(1024)
        self.expected = Session(model.read_bytes()).run(self.frames[:16])
        self.results: dict[tuple[str, str], list[Result]] = {}

    def body(self, stacks: int, media_type: str) -> bytes:
        frames = self.frames[:stacks]
        if media_type == wire.JSON:
            return json.dumps({"frames": frames.tolist()}).encode()
        return wire.to_npy(frames) if media_type == wire.NPY else frames.tobytes()

    def load(self, url: str, media_type: str, stacks: int, connections: int, seconds: int) -> Result:
        (file := self.folder / "body").write_bytes(self.body(stacks, media_type))
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout", "10", "-s", HERE / "load.lua", url]
        output = subprocess.run([*command, "--", file, media_type], capture_output=True, check=True, text=True).stdout
        result = Result(**json.loads(output.splitlines()[-1]))
        if result.errors or not result.requests:
            raise AuxRewardError(f"{url} failed under load: {result}")
        return result

    def measure(self, server: str, setting: str, url: str, pid: int, loads: tuple[str, ...]) -> None:
        for name in loads:
            stacks, connections = LOADS[name]
            media_type = wire.JSON if name == "json" else wire.NPY if server.startswith("auxreward") else RAW
            if "int8" not in server:
                self._check_answer(url, stacks, media_type)
            self.load(url, media_type, stacks, connections, 1)
            before = _cpu_seconds(pid)
            result = self.load(url, media_type, stacks, connections, self.seconds)
            cpu = (_cpu_seconds(pid) - before) / result.requests
            self.results.setdefault((server, name), []).append(result)
            print(
                f"{server:15}{setting:32}{name:9}{result.rate:7.0f}/s  median {result.median_ms:7.3f} ms  "
                f"server CPU {cpu * 1e6:5.0f} µs a request",
                file=sys.stderr,
            )

    def _check_answer(self, url: str, stacks: int, media_type: str) -> None:
        headers = {"content-type": media_type, "accept": media_type}
        reply = httpx.post(url, content=self.body(stacks, media_type), headers=headers, trust_env=False)
        expected = self.expected[:stacks]
        if media_type == wire.JSON:
            values = np.array(reply.raise_for_status().json()["rewards"])
        else:
            values = np.frombuffer(reply.raise_for_status().content[-expected.nbytes :], np.float32)
        np.testing.assert_allclose(values.reshape(expected.shape), expected, atol=1e-5)

    def bare_seconds(self, stacks: int) -> float:
        session, runs = Session(self.model.read_bytes()), 0
        session.warm()
        with _on_server_core():
            started = time.perf_counter()
            while (elapsed := time.perf_counter() - started) < self.seconds:
                session.run(self.frames[:stacks])
                runs += 1
        return elapsed / runs


def measure_ours(bench: Bench) -> list[str]:
    """Runs the common loads, and gives the lines about swaps and pauses."""
    store = bench.folder / "store"
    with local_server(store, "--device", "cpu") as server, RewardClient(server.url, token=server.token) as client:
        process = psutil.Process(server.process.pid)
        for thread in process.threads():
            os.sched_setaffinity(thread.id, {SERVER_CORE})
        data, url = bench.model.read_bytes(), f"{server.url}/reward?model=bench"
        first, second = client.push(data, "bench"), client.push(make_variant(data, 1), "bench")
        np.save(bench.folder / "frames.npy", bench.frames[:256])
        int8 = client.push(quantize_version(data, first, bench.folder / "frames.npy")[0], "bench")
        for model in (second, int8):
            client.rewards(bench.frames[0], model)
        bench.measure("auxreward", "", url, process.pid, tuple(LOADS))
        bench.measure("auxreward int8", "", f"{url}@{int8.version}", process.pid, ("latency", "requests", "stacks"))

        def beside(action: Callable[[int], object], connections: int, seconds: int) -> Result:
            """The load's result while `action` happens once a second."""
            with ThreadPoolExecutor(1) as thread:
                load = thread.submit(bench.load, url, wire.NPY, 1, connections, seconds)
                started = time.monotonic()
                for count in range(seconds):
                    time.sleep(max(0, started + count + 0.5 - time.monotonic()))
                    if not load.done():
                        action(count)
                return load.result()

        variants = [make_variant(data, seed) for seed in range(2, 2 + bench.seconds)]
        large = bench.body(1024, wire.NPY)
        steady = beside(lambda _: None, 32, 2 * bench.seconds)
        swapping = beside(lambda count: client.promote((second, first)[count % 2]), 32, 2 * bench.seconds)
        quiet = beside(lambda _: None, 1, bench.seconds)
        pushing = beside(lambda count: client.push(variants[count], "bench", promote=True), 1, bench.seconds)
        with httpx.Client(trust_env=False) as http:
            crowded = beside(lambda _: http.post(url, content=large).raise_for_status(), 1, bench.seconds)
    return [
        f"99th percentile, 32 connections: {steady.p99_ms:.1f} ms steady, {swapping.p99_ms:.1f} ms at one swap a "
        f"second ({swapping.p99_ms / steady.p99_ms:.2f}×)",
        f"Longest 1-stack request, 1 connection: {quiet.max_ms:.1f} ms alone, {pushing.max_ms:.1f} ms while versions "
        f"are pushed and promoted, {crowded.max_ms:.1f} ms beside 1,024-stack requests",
    ]


@contextmanager
def peer(python: Path, model: Path, server: str, batch: int, wait_ms: int) -> Iterator[tuple[str, int]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}/reward"
    with tempfile.TemporaryFile("w+") as log:
        with _on_server_core():
            command = [python, HERE / "peers.py", server, str(port), model, str(batch), str(wait_ms)]
            process = psutil.Popen(command, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 60
            while not _answers(url):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise AuxRewardError(f"{server} did not start:\n{log.read()}")
                time.sleep(0.2)
            yield url, process.pid
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in [process, *process.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()


def _answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        body = make_frames(1).tobytes()
        return httpx.post(url, content=body, headers={"content-type": RAW}, trust_env=False).is_success
    return False


@contextmanager
def _on_server_core() -> Iterator[None]:
    os.sched_setaffinity(0, {SERVER_CORE})
    try:
        yield
    finally:
        os.sched_setaffinity(0, {LOAD_CORE})


def _cpu_seconds(pid: int) -> float:
    process = psutil.Process(pid)
    return sum(sum(member.cpu_times()[:2]) for member in [process, *process.children(recursive=True)])


def _install_peers(folder: Path) -> Path:
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    same_runtime = f"onnxruntime=={version('onnxruntime')}"
    subprocess.run([python, "-m", "pip", "install", "-q", "-r", HERE / "requirements.txt", same_runtime], check=True)
    return python


def print_table(results: dict[tuple[str, str], list[Result]]) -> None:
    servers = list(dict.fromkeys(server for server, _ in results))
    rows: dict[str, tuple[str, Callable[[list[Result]], str]]] = {
        "Median latency, 1 stack, 1 connection": ("latency", lambda runs: f"{min(r.median_ms for r in runs):.3f} ms"),
        "Requests/s, 1 stack, 32 connections": ("requests", lambda runs: f"{max(r.rate for r in runs):,.0f}"),
        "Stacks/s, 16 a request, 8 connections": ("stacks", lambda runs: f"{16 * max(r.rate for r in runs):,.0f}"),
        "Requests/s, JSON, 1 stack, 8 connections": ("json", lambda runs: f"{max(r.rate for r in runs):,.0f}"),
    }
    print(f"| Measure | {' | '.join(servers)} |\n|---|{'---|' * len(servers)}")
    for title, (load, best) in rows.items():
        cells = [best(results[server, load]) if (server, load) in results else "" for server in servers]
        print(f"| {title} | {' | '.join(cells)} |")


def main(
    model: Path = STARTER_MODEL,
    seconds: int = 4,
    peers: tuple[str, ...] = ("mosec", "litserve", "fastapi"),
    peers_venv: Path = platformdirs.user_cache_path("auxreward") / "benchmark-peers",  # noqa: B008
) -> None:
    """Print each run to standard error, then a table of each server's best setting.

    Args:
        model: A float32 reward model.
        seconds: The length of each run, after one second of warming.
        peers: The servers to compare with.
        peers_venv: Where the peers are installed.
    """
    if not shutil.which("wrk"):
        raise AuxRewardError("this benchmark needs wrk on the PATH")
    python = _install_peers(peers_venv) if peers else Path()
    os.sched_setaffinity(0, {LOAD_CORE})
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), model.absolute(), seconds)
        bare_one, bare_sixteen = bench.bare_seconds(1), bench.bare_seconds(16)
        notes = measure_ours(bench)
        for server, batch, wait_ms, loads in PEER_SETTINGS:
            if (family := server.partition("-")[0]) in peers:
                with peer(python, bench.model, server, batch, wait_ms) as (url, pid):
                    bench.measure(family, f"{server} batch {batch} wait {wait_ms}", url, pid, loads)
    print_table(bench.results)
    print(f"\nBare onnxruntime: {bare_one * 1e3:.3f} ms for 1 stack, {16 / bare_sixteen:,.0f} stacks/s at 16 a run")
    print(*notes, sep="\n")


if __name__ == "__main__":
    with clear_errors():
        tyro.cli(main)
