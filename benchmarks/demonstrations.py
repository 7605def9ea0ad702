"""Measure importing, re-timing and opening demonstrations, through the commands that users run.

python benchmarks/demonstrations.py DEMOS [--parts import retime scale] [--games pong ...]

DEMOS holds `logs/index.csv`, the logs that it lists, and optionally `atari-reset/*.demo`.
"""

import csv
import json
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import psutil
import tyro

from agent.demonstrations.dataset import load_demonstrations
from agent.demonstrations.fetch import DOWNLOADS
from agent.demonstrations.readers.csv_log import read_csv_log
from agent.emulator.atari import Atari
from agent.emulator.games import ALE_ACTIONS, action_ids, power_on

COPIES = 10
OPEN = """
import sys, time
from pathlib import Path
start = time.perf_counter()
from agent.demonstrations.dataset import load_demonstrations
load_demonstrations(Path(sys.argv[1]))
print(time.perf_counter() - start)
"""


def python(*arguments: object) -> str:
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def timed_import(game: str, files: list[Path], folder: Path, *flags: str) -> tuple[float, list[dict]]:
    """Seconds for the whole command, Python's start included, and the folder's episodes."""
    start = time.perf_counter()
    python("-m", "agent.demos", "import", *files, "--game", game, "--out", folder, *flags)
    seconds = time.perf_counter() - start
    return seconds, json.loads(python("-m", "agent.demos", "info", folder, "--json"))["episodes"]


def log_actions(game: str, file: Path) -> list[int]:
    return read_csv_log(file.name, file.read_bytes(), game).actions.tolist()


def bare_seconds(game: str, files: list[Path]) -> float:
    """One core doing nothing but `act` on the same frames."""
    seconds = 0.0
    for file in files:
        actions, act = [ALE_ACTIONS[action] for action in log_actions(game, file)], power_on(game).act
        start = time.perf_counter()
        for action in actions:
            act(action)
        seconds += time.perf_counter() - start
    return seconds


def measure_import(game: str, scores: dict[Path, float], demos: Path, scratch: Path) -> None:
    seconds, episodes = timed_import(game, list(scores), scratch / "logs", "--no-retime")
    right = sum(episode["score"] == score for episode, score in zip(episodes, scores.values(), strict=True))
    bare = bare_seconds(game, list(scores))
    (scratch / "idle.csv").write_text("action\n0\n")
    start_up, _ = timed_import(game, [scratch / "idle.csv"], scratch / "idle", "--actions", "full")
    first, second = (float(python("-c", OPEN, scratch / "logs")) for _ in range(2))
    print(f"{game}: {right} of {len(scores)} logs have the listed score")
    print(f"  import {seconds:.1f} s, {bare / seconds:.0%} of one bare emulator's speed")
    print(f"  without the {start_up:.1f} s that a log of one frame takes, {bare / (seconds - start_up):.0%}")
    print(f"  first open {first:.1f} s, second {second:.2f} s, with imports")
    if game in DOWNLOADS and (demo := demos / "atari-reset" / DOWNLOADS[game].name).exists():
        seconds, (episode,) = timed_import(game, [demo], scratch / "demo", "--no-retime")
        listed = scores[demos / "logs" / game / "expert.csv"]
        print(f"  {demo.name}: {seconds:.1f} s, score {episode['score']:g}, listed {listed:g}")


def measure_retiming(game: str, files: list[Path], scratch: Path) -> None:
    groups = defaultdict(list)
    for file in files:
        groups[file.stem.partition("-")[0]].append(file)
    for group, members in groups.items():
        seconds, episodes = timed_import(game, members, scratch / group)
        print(f"{game}, {group}: import with re-timing {seconds:.0f} s")
        demos = load_demonstrations(scratch / group)
        for episode, steps in zip(episodes, demos.episodes, strict=True):
            line = f"  {episode['source']}: {episode['form']}, original {episode['original_score']:g}"
            if episode["retimed_score"] is not None:
                line += f", re-timed {episode['retimed_score']:g} in {episode['retiming_steps']:,} emulator steps"
            if episode["form"] == "replayable":
                atari, ids = Atari(game), action_ids(demos.actions)
                atari.reset(steps.noops)
                score = sum(atari.step(ids[column]).reward for column in steps.actions)
                line += f"; an agent that plays its labels scores {score:g}"
            print(line)


def distinct_copies(files: list[Path], folder: Path) -> list[Path]:
    """Each copy lacks a few more frames at its end, because the same log is never imported twice."""
    folder.mkdir()
    for file in files:
        lines = file.read_text().splitlines(keepends=True)
        for copy in range(COPIES):
            (folder / f"{file.stem}-{copy}.csv").write_text("".join(lines[: len(lines) - 4 * copy]))
    return sorted(folder.iterdir())


def fit_memory(folder: Path, run: Path) -> float:
    """The peak, in GB, of resident memory that no file backs. Where the system does not tell them apart, of all."""
    arguments = ["-m", "agent.fit_reward", "--demos", folder, "--out", run, "--updates", 200]
    with psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        peaks = []
        while process.poll() is None:
            memory = process.memory_info()
            peaks.append(memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.05)
    if process.returncode:
        sys.exit("fit_reward failed")
    return max(peaks) / 1e9


def measure_scale(game: str, files: list[Path], scratch: Path) -> None:
    for name, inputs in [("once", files), (f"{COPIES} times", distinct_copies(files, scratch / "copies"))]:
        folder = scratch / name
        seconds, episodes = timed_import(game, inputs, folder, "--no-retime")
        first, second = (float(python("-c", OPEN, folder)) for _ in range(2))
        print(
            f"{game}, {name}: {sum(episode['steps'] for episode in episodes):,} steps, import {seconds:.1f} s, "
            f"first open {first:.1f} s, second {second:.2f} s, "
            f"fit_reward's own memory {fit_memory(folder, scratch / f'{name} run'):.2f} GB"
        )


def main(
    demos: tyro.conf.Positional[Path],
    parts: tuple[Literal["import", "retime", "scale"], ...] = ("import", "retime", "scale"),
    games: tuple[str, ...] = (),
) -> None:
    """`games` limits the run to these ROM ids."""
    sys.stdout.reconfigure(line_buffering=True)
    scores = defaultdict(dict)
    with (demos / "logs" / "index.csv").open() as index:
        for row in csv.DictReader(index):
            scores[row["game"]][demos / "logs" / row["file"]] = float(row["score"])
    for part in parts:
        for game in games or scores:
            with TemporaryDirectory() as scratch:
                if part == "import":
                    measure_import(game, scores[game], demos, Path(scratch))
                elif part == "retime":
                    measure_retiming(game, list(scores[game]), Path(scratch))
                else:
                    measure_scale(game, list(scores[game]), Path(scratch))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
