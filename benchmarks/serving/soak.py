"""Many requests through many swaps. Each reply is checked against the version that it names."""

import http.client
import io
import itertools
import json
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import tyro
from workload import STARTER_MODEL, make_frames, make_variant

from auxreward import RewardClient, wire
from auxreward.errors import AuxRewardError
from auxreward.launch import local_server
from auxreward.runtime import Session
from auxreward.terminal import clear_errors, progress_bar

VERSIONS = 4
TOLERANCE = 1e-5
FLAT_MEGABYTES = 16
"""The most that memory may grow once the first fifth of the run has warmed every path."""
# (first stack, stacks, media type): mostly single stacks, with some of each other path through the server.
MIX = [(at, 1, wire.NPY) for at in range(57)] + [(1, 3, wire.NPY), (5, 16, wire.NPY), (9, 20, wire.NPY)]
MIX += [(30, 1, wire.JSON)]


class Soak:
    def __init__(self, url: str, models: list[bytes], requests: int) -> None:
        frames = make_frames(64)
        self.expected = {f"soak@{number}": Session(data).run(frames) for number, data in enumerate(models, 1)}
        for first, second in itertools.combinations(self.expected.values(), 2):
            if np.abs(first - second).max(axis=1).min() < 2 * TOLERANCE:
                raise AuxRewardError("this model's variants agree on some frames, so a wrong version would pass")
        self.bodies = [
            wire.to_npy(part) if media_type == wire.NPY else json.dumps({"frames": part.tolist()}).encode()
            for part, media_type in ((frames[at : at + count], media_type) for at, count, media_type in MIX)
        ]
        self.address = url.removeprefix("http://")
        self.requests = requests
        self.tickets = itertools.count()
        self.sent = self.swaps_begun = self.swaps_done = 0

    def call_until_done(self) -> Counter[str]:
        outcomes: Counter[str] = Counter()
        connection = http.client.HTTPConnection(self.address, timeout=30)
        while (ticket := next(self.tickets)) < self.requests:
            self.sent = ticket
            try:
                outcomes[self._call(connection, ticket % len(MIX))] += 1
            except (OSError, http.client.HTTPException):
                outcomes["failed"] += 1
                connection.close()
        connection.close()
        return outcomes

    def _call(self, connection: http.client.HTTPConnection, choice: int) -> str:
        at, count, media_type = MIX[choice]
        earliest = self.swaps_done
        headers = {"content-type": media_type, "accept": media_type}
        connection.request("POST", "/reward?model=soak", self.bodies[choice], headers)
        reply = connection.getresponse()
        body, ref = reply.read(), reply.headers["x-model"]
        if reply.status != 200:
            return "failed"
        if ref not in map(live_after, range(earliest, self.swaps_begun + 1)):
            return "stale"
        values = np.load(io.BytesIO(body)) if media_type == wire.NPY else np.array(json.loads(body)["rewards"])
        expected = self.expected[ref][at : at + count]
        return "right" if values.shape == expected.shape and np.abs(values - expected).max() <= TOLERANCE else "wrong"


def live_after(swaps: int) -> str:
    return f"soak@{swaps % VERSIONS + 1}"


def main(model: Path = STARTER_MODEL, requests: int = 1_000_000, swaps: int = 200, connections: int = 16) -> None:
    """Print the outcome as JSON. Exit with 1 on any failure, wrong value, stale version or growth of memory.

    Args:
        model: A float32 reward model.
        requests: How many to send.
        swaps: How many times `live` moves, evenly through the run.
        connections: Callers at once.
    """
    models = [make_variant(model.read_bytes(), seed) for seed in range(VERSIONS)]
    with (
        tempfile.TemporaryDirectory() as store,
        local_server(Path(store)) as server,
        RewardClient(server.url, token=server.token) as client,
        ThreadPoolExecutor(connections) as threads,
        progress_bar() as bar,
    ):
        for data in models:
            client.push(data, "soak")
        soak, process, memory = Soak(server.url, models, requests), psutil.Process(server.process.pid), []
        task, started = bar.add_task("soak", total=requests, status=""), time.monotonic()
        callers = [threads.submit(soak.call_until_done) for _ in range(connections)]
        try:
            for swap in range(1, swaps + 1):
                while soak.sent < swap * requests // (swaps + 1) and not all(caller.done() for caller in callers):
                    time.sleep(0.01)
                soak.swaps_begun = swap
                client.promote(live_after(swap))
                soak.swaps_done = swap
                memory.append(process.memory_info().rss / 2**20)
                bar.update(task, completed=soak.sent, status=f"{swap} swaps, {memory[-1]:.0f} MB")
            outcomes = sum((caller.result() for caller in callers), Counter[str]())
        finally:
            soak.requests = 0
        memory.append(process.memory_info().rss / 2**20)
        bar.update(task, completed=requests)
    warm = memory[len(memory) // 5]
    report = {key: outcomes[key] for key in ("right", "failed", "wrong", "stale")}
    report |= {"swaps": soak.swaps_done, "seconds": round(time.monotonic() - started)}
    print(json.dumps(report | {"megabytes_warm": round(warm), "megabytes_end": round(memory[-1])}))
    sys.exit(outcomes["right"] != requests or memory[-1] - warm > FLAT_MEGABYTES)


if __name__ == "__main__":
    with clear_errors():
        tyro.cli(main)
