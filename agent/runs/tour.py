"""The main job, from no data to a scored agent, small enough for a laptop."""

import shlex
from statistics import fmean
from typing import Any

from agent.demonstrations.scripted import generate_demonstrations
from agent.evaluation.evaluator import evaluate
from agent.evaluation.settings import EvaluateSettings
from agent.runs.flags import build_settings
from agent.runs.folder import new_folder, require_empty
from agent.runs.phase_one import pretrain
from agent.runs.phase_two import interact
from agent.runs.reward_fit import fit_reward
from agent.runs.settings import FitRewardSettings, InteractSettings, PretrainSettings, QuickstartSettings
from auxreward import RewardClient
from auxreward.launch import local_server

_GAME = "breakout"


def run_quickstart(settings: QuickstartSettings) -> None:
    out = settings.out or new_folder("quickstart")
    require_empty(out)
    demos, store, video = out / "demos", out / "store", out / "phase-two.mp4"
    shared: dict[str, Any] = {"demos": demos, "seed": settings.seed, "device": settings.device}

    _announce(1, f"A scripted player demonstrates {settings.demo_steps:,} steps")
    scripted_scores = generate_demonstrations(_GAME, demos, settings.demo_steps, settings.seed)

    _announce(2, "Fit the reward model")
    # Shifts guard against overfitting, and only slow a fit this short.
    reward_values = {"out": out / "reward", "updates": settings.reward_updates, "shift": 0}
    reward = fit_reward(build_settings(FitRewardSettings, shared | reward_values))

    _announce(3, "Phase one: learn from the demonstrations")
    phase_one_values = {"out": out / "phase-one", "updates": settings.pretrain_updates}
    phase_one_values["tracker_updates"] = settings.tracker_updates
    phase_one = pretrain(build_settings(PretrainSettings, shared | phase_one_values))

    _announce(4, "Start a server, and push both models")
    with local_server(store) as server, RewardClient(server.url, token=server.token) as client:
        for path, name in ((reward, _GAME), (phase_one, f"{_GAME}-q")):
            print(f"Pushed {path} as {client.push(path, name).ref} at {server.url}")
        _announce(5, "Phase two: play, with rewards over HTTP")
        phase_two_values = {
            "out": out / "phase-two",
            "reward_url": server.url,
            "steps": settings.steps,
            "replay_size": 100_000,
        }
        phase_two = interact(build_settings(InteractSettings, shared | phase_two_values))

    _announce(6, "Evaluate both phases")
    first = evaluate(EvaluateSettings(network=phase_one.parent, episodes=settings.episodes))
    second = evaluate(EvaluateSettings(network=phase_two.parent, episodes=settings.episodes, video=video))

    print(f"\nBreakout, mean score (the networks: {settings.episodes} episodes with no-op starts, 95% interval)")
    if scripted_scores:
        print(f"  scripted player {fmean(scripted_scores):6.1f}  ({len(scripted_scores)} games)")
    for name, result in (("phase one", first), ("phase two", second)):
        print(f"  {name:<15} {result.mean:6.1f}  ({result.interval[0]:.1f} to {result.interval[1]:.1f})")
    print(f"\nWatch a typical game: {video}\n\nWhat to try next, with this Python environment active:")
    for purpose, command in {
        "Score with sticky actions, where one lucky route counts for less": "python -m agent.evaluate "
        f"{shlex.quote(str(phase_two.parent))} --protocol sticky",
        "Serve these models (in a terminal of its own)": f"auxreward serve --store {shlex.quote(str(store))}",
        "Train for longer": f"python -m agent.interact --out {shlex.quote(str(phase_two.parent))} --resume "
        f"--steps {5 * settings.steps} --reward-url http://127.0.0.1:8000",
        "See the curves and scores on one page": f"python -m agent.report {shlex.quote(str(out))} --out report.html",
        "Demonstrate a game yourself": "python -m agent.demos record --game pong --out demos/pong",
    }.items():
        print(f"  {purpose}:\n    {command}")


def _announce(number: int, title: str) -> None:
    print(f"\n[{number}/6] {title}", flush=True)
