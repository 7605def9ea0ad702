"""The trainer beside Stable-Baselines3's DQN. Run it on a quiet machine: python benchmarks/training/compare.py"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Literal

import psutil
import tyro
from delay import delayed

from agent.emulator.games import minimal_actions
from agent.learning.export import from_onnx, to_onnx
from agent.learning.network import new_network
from agent.learning.sources import load_model_file
from agent.runs.metrics import read_metrics
from auxreward.launch import local_server
from auxreward.manifest import Manifest

HERE = Path(__file__).parent
WARM_STEPS = 1_000
BUSY_GAME = "ms_pacman"
Part = Literal["peer", "service", "methods", "busy", "memory", "offline"]


def python(*arguments: object) -> str:
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def show(measure: str, value: str) -> None:
    print(f"{measure:<62}{value}", flush=True)


class Bench:
    def __init__(self, folder: Path, url: str, models: Path, steps: int, device: str) -> None:
        self.folder, self.url, self.steps, self.device = folder, url, steps, device
        self.runs = (folder / f"run-{number}" for number in itertools.count())
        self.starter = load_model_file(models / "breakout.onnx")
        self.demos = folder / "demos"
        python("-m", "agent.demos", "generate", "--game", "breakout", "--out", self.demos, "--steps", 20_000)

    def rate(self, verb: str, *flags: object) -> float:
        """Steps per second after the first line of the log, checkpoint included."""
        out = next(self.runs)
        python("-m", f"agent.{verb}", "--out", out, "--device", self.device, *flags)
        first, *_, last = read_metrics(out)
        return (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])

    def interact(self, method: str, *flags: object) -> float:
        # Speed depends on how varied the pictures are, so every method plays as the starter reward model does.
        game, actions = self.starter.manifest.game, self.starter.manifest.actions
        network = new_network("dqn", len(actions), dueling=True, seed=0)
        network.load_state_dict(from_onnx(self.starter.data, self.starter.manifest, "").state_dict(), strict=False)
        init = self.folder / "init.onnx"
        init.write_bytes(to_onnx(network, Manifest(kind="q", game=game, actions=actions, method=method)))
        playing = ["--init", init, "--dueling", "--fire-help", "--learning-rate", 1e-6, "--reward-model", "breakout"]
        return self.timed_interact("--method", method, *playing, *flags)

    def timed_interact(self, *flags: object) -> float:
        length = ["--steps", WARM_STEPS + self.steps, "--learning-starts", WARM_STEPS // 2, "--log-every", WARM_STEPS]
        return self.rate("interact", "--reward-url", self.url, *length, *flags)

    def peer(self, game: str, envs: int, where: str) -> float:
        rate = float(python(HERE / "peers.py", "dqn", game, self.steps // 2, envs, where, self.device).split()[-1])
        show(f"Stable-Baselines3, {game}, {envs} games in {where}", f"{rate:.0f} steps/s")
        return rate

    def memory_and_start(self) -> None:
        out, steps = next(self.runs), 60_000
        flags = ["--out", out, "--steps", steps + 2 * WARM_STEPS, "--log-every", 16, "--learning-starts", 2 * steps]
        command = ["-m", "agent.interact", "--reward-url", self.url, "--reward-model", "breakout", *flags]
        began = time.perf_counter()
        process = psutil.Popen(
            [sys.executable, *map(str, command), "--checkpoint-every", "99999"],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

        def memory_at(step: int) -> int:
            log = out / "metrics.jsonl"
            while process.poll() is None and not (log.exists() and log.read_bytes().count(b"\n") >= step // 16):
                time.sleep(0.02)
            return process.memory_info().rss

        memory_at(16)
        show("Start to first step", f"{time.perf_counter() - began:.1f} s")
        before = memory_at(WARM_STEPS)
        show("Replay memory", f"{(memory_at(WARM_STEPS + steps) - before) / steps / 1000:.2f} KB a transition")
        process.communicate()
        saving = (out / "q.onnx").stat().st_mtime - (out / "metrics.jsonl").stat().st_mtime
        show(f"A checkpoint with {steps:,} new frames, and the export", f"{saving:.2f} s")
        frames = sum(path.stat().st_size for path in out.glob("checkpoint/frames-*"))
        show("Checkpointed frames", f"{frames / (steps + 2 * WARM_STEPS):.0f} bytes a transition")


def main(
    parts: tuple[Part, ...] = ("peer", "service", "methods", "busy", "memory", "offline"),
    steps: int = 4_000,
    device: Literal["cpu", "cuda"] = "cpu",
    models: Path = HERE.parents[1] / "models",
) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "busy").mkdir()
        busy = Manifest(kind="reward", game=BUSY_GAME, actions=minimal_actions(BUSY_GAME))
        network = new_network("dqn", len(busy.actions), dueling=False, seed=0)
        (folder / "busy" / "busy.onnx").write_bytes(to_onnx(network, busy))
        with local_server(folder / "store", "--preload", str(models)) as server:
            measure(Bench(folder, server.url, models, steps, device), parts)


def measure(bench: Bench, parts: tuple[Part, ...]) -> None:
    if "peer" in parts:
        paper = bench.interact("paper")
        show("paper, breakout", f"{paper:.0f} steps/s")
        settings = [(4, "one process"), (16, "one process"), (8, "processes")]
        show("Ratio to the best", f"{paper / max(bench.peer('breakout', *each) for each in settings):.2f}")
    if "service" in parts:
        # One run's noise is as large as these differences, so the three take turns, three times.
        with delayed(bench.url, 0.020) as slow_url:
            ways = [("--aux", "none"), (), ("--reward-url", slow_url)]
            rounds = [[bench.interact("paper", *flags) for flags in ways] for _ in range(3)]
        show("Steps/s with no service, with it, and 20 ms away", str([[round(rate) for rate in r] for r in rounds]))
        without, near, far = map(median, zip(*rounds, strict=True))
        show("Time added by the reward service", f"{without / near - 1:.1%}")
        show("Time added by 20 ms more of round trip", f"{near / far - 1:.1%}")
    if "methods" in parts:
        for init, label in [("breakout-q", "the starter network's points"), ("none", "compact from random weights")]:
            guided = bench.timed_interact("--init", init, "--reward-model", "breakout", "--demos", bench.demos)
            show(f"guided, breakout, {label}", f"{guided:.0f} steps/s")
        show("dqfd, breakout", f"{bench.interact('dqfd', '--demos', bench.demos):.0f} steps/s")
    if "busy" in parts:
        with local_server(bench.folder / "busy-store", "--preload", str(bench.folder / "busy")) as server:
            ours = bench.timed_interact(
                "--method", "paper", "--init", "none", "--epsilon", 1, "--reward-url", server.url
            )
        show(f"paper, {BUSY_GAME}, random play", f"{ours:.0f} steps/s")
        show("Ratio", f"{ours / bench.peer(BUSY_GAME, 16, 'one process'):.2f}")
    if "memory" in parts:
        bench.memory_and_start()
    if "offline" in parts:
        flags = ["--demos", bench.demos, "--updates", bench.steps // 4, "--log-every", 100]
        show("pretrain, guided", f"{bench.rate('pretrain', *flags):.0f} updates/s")
        ours = bench.rate("fit_reward", *flags)
        plain = float(python(HERE / "peers.py", "fit", bench.steps // 10, bench.device).split()[-1])
        show("fit_reward, both fits, 20,000 updates at this rate", f"{20_000 / ours:.0f} s")
        show("Plain torch, the same two fits", f"{40_000 / plain:.0f} s, {2 * ours / plain:.2f} times as long")


if __name__ == "__main__":
    tyro.cli(main)
