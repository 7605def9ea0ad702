"""Small made-up data, and real commands in child processes."""

import json
import subprocess
import sys
import time

import numpy as np

from agent.demonstrations.dataset import Demonstrations, EpisodeSteps
from agent.emulator.atari import Atari
from agent.learning.export import from_onnx, to_onnx
from agent.learning.network import new_network
from agent.learning.waypoints import class_centres
from agent.runs.flags import build_settings
from agent.runs.phase_one import pretrain
from agent.runs.settings import PretrainSettings
from auxreward.manifest import Manifest
from auxreward.modelfile import read_manifest

ACTIONS = ("NOOP", "FIRE", "RIGHT", "LEFT")


def picture(number):
    """A frame that carries a number below 65,536 in its first two pixels."""
    frame = np.zeros((84, 84), np.uint8)
    frame[0, :2] = divmod(number, 256)
    return frame


def numbers_in(frames):
    return (frames[..., 0, 0].astype(int) * 256 + frames[..., 0, 1]).tolist()


def made_up_demonstrations(episodes, actions=ACTIONS):
    """Each episode is its frames, its actions and its rewards, and ends the game."""
    starts = np.cumsum([0, *(len(frames) for frames, _, _ in episodes)])
    steps = [
        EpisodeSteps(int(start), np.array(played), np.array(rewards, np.float32), np.zeros(len(played), bool), True)
        for start, (_, played, rewards) in zip(starts, episodes, strict=False)
    ]
    return Demonstrations("breakout", actions, "0" * 64, np.concatenate([frames for frames, _, _ in episodes]), steps)


def played_stacks(game, count):
    atari = Atari(game)
    stacks = []
    for action in np.random.default_rng(0).integers(6, size=3 * count):
        atari.step(action)
        stacks.append(atari.stack)
    return np.stack(stacks[::3])


def write_model(path, kind, *, seed=0, game="breakout", actions=ACTIONS, method="guided", architecture="compact"):
    """An untrained network, exported."""
    architecture = architecture if (kind, method) == ("q", "guided") else "dqn"
    network = new_network(architecture, len(actions), dueling=kind == "q" and method in ("guided", "dqfd"), seed=seed)
    training = {"method": method, "discount": 0.99} if kind == "q" else {}
    path.write_bytes(to_onnx(network, Manifest(kind=kind, game=game, actions=actions, **training)))
    return path


def write_progress_model(path, *, seed=0, game="breakout", actions=ACTIONS, route_length=400):
    """An untrained reward model whose progress, though meaningless, varies with the picture within the first 40."""
    progress = new_network("compact", len(class_centres(route_length)), dueling=False, seed=seed)
    progress.head.weight.data *= 30
    progress.head.bias.data[10:] = -1000
    manifest = Manifest(kind="reward", game=game, actions=actions, route_length=route_length)
    path.write_bytes(to_onnx(new_network("dqn", len(actions), dueling=False, seed=seed), manifest, progress))
    return path


def network_in(run):
    data = (run / "q.onnx").read_bytes()
    return from_onnx(data, read_manifest(data), "")


def pretrained(demos, out, **values):
    pretrain(build_settings(PretrainSettings, {"demos": demos, "out": out, "updates": 1} | values))
    return network_in(out)


def start(verb, *arguments, **options):
    command = [sys.executable, "-m", f"agent.{verb}", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def finish(process, *, succeeds=True):
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        process.kill()
    assert (process.returncode == 0) == succeeds, output
    assert "Traceback" not in output
    return output


def metrics(run):
    path = run / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.02)


def wait_for_step(run, step, process):
    wait_until(lambda: any(line["step"] >= step for line in metrics(run)), process)
