"""Each command, route and client call, on a small input and on one ten times as large. Run it on a quiet machine."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import numpy as np

from auxreward import RewardClient, wire
from auxreward.launch import local_server

MODELS = Path(__file__).parents[1] / "models"
# In turn, at a scale n of 1 and of 10.
COMMANDS = {
    "demos generate, 1,000 steps": "agent.demos generate --game breakout --out d{n} --steps {n}000",
    "demos info": "agent.demos info d{n}",
    "demos export to CSV": "agent.demos export d{n} --out csv{n} --format csv",
    "demos export, 100 stacks": "agent.demos export d{n} --out x{n}.npy --stacks {n}00",
    "fit_reward, 25 updates": "agent.fit_reward --demos d{n} --out r{n}/reward --updates {quarter}",
    "pretrain, 100 updates of compact": "agent.pretrain --demos d{n} --out r{n}/one --updates {n}00 --network compact",
    "interact, 1,000 steps": "agent.interact --reward-url {url} --reward-model breakout --init r{n}/one --demos d{n} "
    "--out r{n}/two --steps {n}000 --learning-starts 0",
    "evaluate, 3 episodes": "agent.evaluate r{n}/two --episodes {triple}",
    "report": "agent.report r{n} --out r{n}.html",
    "auxreward score, 100 stacks": "auxreward score x{n}.npy --out y{n}.npy --model breakout --url {url}",
    "auxreward diff": "auxreward diff breakout breakout@1 --frames x{n}.npy --url {url}",
    "auxreward quantize": "auxreward quantize breakout --frames x{n}.npy --url {url}",
}


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return median(times)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        local_server(Path(folder, "store"), "--preload", str(MODELS)) as server,
    ):

        def run(command: str, n: int = 1) -> None:
            words = command.format(n=n, quarter=25 * n, triple=3 * n, url=server.url).split()
            environment = os.environ | {"AUXREWARD_TOKEN": server.token}
            subprocess.run([sys.executable, "-m", *words], cwd=folder, env=environment, check=True, capture_output=True)

        for name, command in COMMANDS.items():
            print(f"| `{name}` |", *(f"{seconds(partial(run, command, n)):.1f} s |" for n in (1, 10)), flush=True)
        for command in (
            "auxreward list --url {url}",
            "auxreward --help",
            "agent.demos --help",
            "agent.interact --help",
        ):
            print(f"| `{command.split(' --url')[0]}` | {seconds(partial(run, command), 3):.2f} s | |", flush=True)

        client, http = RewardClient(server.url, token=server.token), httpx.Client(base_url=server.url)
        frames, npy = np.load(Path(folder, "x10.npy")), {"content-type": wire.NPY}
        by_size = {
            "`rewards`, 100 stacks": lambda n: client.rewards(frames[: 100 * n], "breakout"),
            "`q_values`, 100 stacks": lambda n: client.q_values(frames[: 100 * n], "breakout-q"),
            "`POST /reward`, JSON out": lambda n: http.post(
                "/reward", content=wire.to_npy(frames[: 100 * n]), headers=npy
            ),
        }
        for name, call in by_size.items():
            print(f"| {name} |", *(f"{1e3 * seconds(partial(call, n), 3):.0f} ms |" for n in (1, 10)), flush=True)
        others = {
            "`push`": partial(client.push, Path(folder, "r1/reward/reward.onnx"), "other"),
            "`download`": partial(client.download, "breakout"),
            "`promote`": partial(client.promote, "breakout@2"),
            "`rollback`": partial(client.rollback, "breakout"),
            "`delete`": partial(client.delete, "breakout@2"),
            "`models`": client.models,
            **{f"`GET {path}`": partial(http.get, path) for path in ("/", "/readyz", "/metrics", "/openapi.json")},
        }
        for name, call in others.items():
            print(f"| {name} | {1e3 * seconds(call):.0f} ms | |", flush=True)


if __name__ == "__main__":
    main()
