"""From a sweep file to its trials, with every served model pinned."""

import json
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any, cast

from agent.emulator.games import resolve_game
from agent.learning.methods import PRESETS, MethodName
from agent.learning.sources import one_game
from agent.runs.flags import build_settings
from agent.runs.settings import InteractSettings, PretrainSettings
from agent.runs.start import served_network
from agent.sweeps.spec import GameSpec, SweepSpec, Variant
from agent.sweeps.trial import Trial
from auxreward import RewardClient
from auxreward.errors import AuxRewardError
from auxreward.files import write_atomically

_SET_BY_THE_SWEEP = {"out", "resume", "config", "seed", "method", "game", "demos", "reward_model", "reward_url"}


def plan_trials(spec: SweepSpec) -> list[Trial]:
    with RewardClient(spec.reward_url) as client:
        pins = _Pins(spec.out / "pins.json", client)
        trials = [
            trial
            for seed, (game, game_spec), name in product(spec.seeds, spec.games.items(), spec.methods)
            for trial in _trials_of(spec, resolve_game(game), game_spec, name.replace("-", "_"), seed, pins)
        ]
    pins.save()
    # Two references may name one version.
    return list({trial.folder: trial for trial in trials}.values())


class _Pins:
    """What each reference meant at the first launch, so that a later launch runs the same trials."""

    def __init__(self, path: Path, client: RewardClient) -> None:
        self.client = client
        self._path = path
        self._pins: dict[str, dict[str, str]] = json.loads(path.read_bytes())["pins"] if path.exists() else {}

    def pin(self, key: str, find: Callable[[], str], game: str) -> str:
        version = self.client.resolve(self._pins[key]["ref"] if key in self._pins else find())
        one_game({"the sweep": game, version.ref: version.manifest.game})
        if self._pins.setdefault(key, {"ref": version.ref, "digest": version.digest})["digest"] != version.digest:
            raise AuxRewardError(f"the service's {version.ref} has another digest than when this sweep began.")
        return version.ref

    def save(self) -> None:
        write_atomically(self._path, json.dumps({"format_version": 1, "pins": self._pins}, indent=2).encode())


def _trials_of(spec: SweepSpec, game: str, game_spec: GameSpec, name: str, seed: int, pins: _Pins) -> list[Trial]:
    if name not in spec.variants and name not in PRESETS:
        raise AuxRewardError(f"unknown method {name!r}. Choose from {', '.join([*PRESETS, *spec.variants])}.")
    variant = spec.variants.get(name) or Variant(method=cast(MethodName, name))
    first = spec.pretrain | game_spec.pretrain | variant.pretrain
    second = spec.interact | game_spec.interact | variant.interact
    if taken := _SET_BY_THE_SWEEP & (first.keys() | second.keys()):
        raise AuxRewardError(f"{min(taken)} cannot go in a pretrain or interact table: the sweep sets it for each run.")
    demos = game_spec.demos.absolute() if game_spec.demos else None
    shared: dict[str, Any] = {"method": variant.method, "seed": seed, "demos": demos, "threads": spec.threads}
    shared["resume"] = True
    second = shared | {"game": game, "reward_url": pins.client.url} | second
    settings = build_settings(InteractSettings, second)
    pretrains = demos is not None and variant.method != "pddqn" and settings.init is None
    if not pretrains:
        second["init"] = _pinned_init(settings, game, pins)

    trials = []
    home = spec.out.absolute() / game / name
    rewards: Sequence[str | None] = _pinned_rewards(game, game_spec, pins) if settings.aux != "none" else [None]
    for reward in rewards:
        pretrain = None
        if pretrains:
            # Only guided takes anything but the actions from its reward, so the others' trials share a phase one.
            trunk = reward if variant.method == "guided" else None
            folder = home / "-".join(filter(None, ["phase-one", trunk, f"seed-{seed}"]))
            values = {"out": folder, "url": pins.client.url, "like": trunk or rewards[0], "trunk": trunk}
            pretrain = build_settings(PretrainSettings, shared | values | first)
            second["init"] = str(folder / "q.onnx")
        values = {"out": home / "-".join(filter(None, [reward, f"seed-{seed}"])), "reward_model": reward}
        trials.append(Trial(pretrain, build_settings(InteractSettings, second | values), spec.evaluate))
    return trials


def _pinned_rewards(game: str, game_spec: GameSpec, pins: _Pins) -> list[str]:
    def only_reward() -> str:
        models = [model for model in pins.client.models() if model.kind == "reward"]
        names = [model.name for model in models if any(each.manifest.game == game for each in model.versions)]
        if len(names) != 1:
            raise AuxRewardError(f"the service holds {len(names)} reward models for {game}. Set its reward_models.")
        return names[0]

    named = [pins.pin(reference, reference.strip, game) for reference in game_spec.reward_models]
    return named or [pins.pin(f"the reward for {game}", only_reward, game)]


def _pinned_init(settings: InteractSettings, game: str, pins: _Pins) -> str:
    init = settings.init
    if init == "none" or (init is None and settings.method == "pddqn"):
        return "none"
    if init and Path(init).exists():
        return str(Path(init).absolute())
    key = init or f"the {settings.method} network for {game}"
    return pins.pin(key, lambda: init or served_network(settings, {"the sweep": game}), game)
