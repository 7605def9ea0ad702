"""From a sweep file to its trials, with every served model pinned."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote

from agent.runs.flags import build_settings
from agent.runs.folder import model_file
from agent.runs.settings import FitRewardSettings, InteractSettings, PretrainSettings
from agent.runs.start import served_network
from agent.sweeps.pins import Pins
from agent.sweeps.spec import Cell, EvaluationSpec, GameSpec, SweepSpec
from agent.sweeps.trial import Stage, Trial
from auxreward import RewardClient
from auxreward.errors import AuxRewardError

_SET_BY_THE_SWEEP = {"out", "resume", "config", "seed", "method", "game", "demos", "reward_model", "reward_url"}
_LONGEST_SPELLING = 100


def plan_fits(spec: SweepSpec, cells: Sequence[Cell]) -> dict[str, Trial]:
    """The sweep's own reward fits, by the game's label."""
    for cell in cells:
        _phase_two_values(spec, cell)  # A mistake there should not have to wait for the fits.
    return {cell.label: Trial((_fit(spec, cell),), EvaluationSpec(protocols=())) for cell in cells}


def plan_trials(spec: SweepSpec, cells: Sequence[Cell], fitted: Mapping[str, str]) -> list[Trial]:
    """`fitted` has the served reference of each of the sweep's own fits."""
    with RewardClient(spec.reward_url) as client:
        pins = Pins(spec.out / "pins.json", client)
        trials = [trial for cell in cells for trial in _trials_of(spec, cell, fitted.get(cell.label), pins)]
    pins.save()
    # Two references may name one version.
    return list({trial.folder: trial for trial in trials}.values())


def _fit(spec: SweepSpec, cell: Cell) -> FitRewardSettings:
    if spec.fit_reward is None:
        raise AuxRewardError(f"{cell.name} plays the sweep's own reward model. Add a [fit_reward] table.")
    if cell.game_spec.demos is None or cell.game_spec.reward_models:
        raise AuxRewardError(f"with a [fit_reward] table, games.{cell.label} needs demos and takes no reward_models.")
    values = _shared_values(spec, cell) | {"out": spec.out.absolute() / cell.label / "reward"}
    return build_settings(FitRewardSettings, values | _checked(spec.fit_reward))


def _shared_values(spec: SweepSpec, cell: Cell) -> dict[str, Any]:
    demos = cell.game_spec.demos
    return {"demos": demos and demos.absolute(), "threads": spec.threads, "resume": True}


def _checked(values: dict[str, Any]) -> dict[str, Any]:
    if taken := _SET_BY_THE_SWEEP & values.keys():
        raise AuxRewardError(f"{min(taken)} cannot go in a command's table: the sweep sets it for each run.")
    return values


def _phase_two_values(spec: SweepSpec, cell: Cell) -> dict[str, Any]:
    values = _shared_values(spec, cell) | {"method": cell.variant.method, "seed": cell.seed, "game": cell.game}
    values |= _checked(spec.interact | cell.game_spec.interact | cell.variant.interact)
    build_settings(InteractSettings, values)
    return values


def _trials_of(spec: SweepSpec, cell: Cell, fitted: str | None, pins: Pins) -> list[Trial]:
    variant, home = cell.variant, spec.out.absolute() / cell.label
    if variant.ends_after == "fit_reward":
        return [Trial((_fit(spec, cell),), spec.evaluate)]
    second = _phase_two_values(spec, cell) | {"reward_url": pins.client.url}
    settings = build_settings(InteractSettings, second)
    rewards: Sequence[str | None] = [None]
    if settings.aux != "none":
        rewards = [fitted] if fitted else _pinned_rewards(cell.game, cell.game_spec, pins)

    pretrains = settings.demos and variant.method != "pddqn" and settings.init is None
    if variant.ends_after == "pretrain" and not pretrains:
        raise AuxRewardError(f"{cell.name} ends after phase one, and has none on {cell.label}.")

    def phase_one(reward: str | None) -> PretrainSettings:
        # Only guided takes more than the actions from a reward, so the others' trials share a phase one.
        has_progress = reward and variant.method == "guided" and pins.client.resolve(reward).manifest.route_length
        trunk = reward if has_progress else None
        name = "-".join(filter(None, ["phase-one", trunk, _spelled(variant.pretrain), f"seed-{cell.seed}"]))
        values = _shared_values(spec, cell) | {"method": variant.method, "seed": cell.seed, "url": pins.client.url}
        values |= {"out": home / variant.method / name, "like": trunk or rewards[0], "trunk": trunk}
        return build_settings(
            PretrainSettings, values | _checked(spec.pretrain | cell.game_spec.pretrain | variant.pretrain)
        )

    def trial(reward: str | None) -> Trial:
        stages: list[Stage] = [phase_one(reward)] if pretrains else []
        if variant.ends_after == "interact":
            init = str(model_file(stages[0])) if stages else _pinned_init(settings, cell.game, pins)
            out = home / cell.name / "-".join(filter(None, [reward, f"seed-{cell.seed}"]))
            stages.append(build_settings(InteractSettings, second | {"out": out, "init": init, "reward_model": reward}))
        return Trial(tuple(stages), spec.evaluate)

    return [trial(reward) for reward in rewards]


def _spelled(overrides: Mapping[str, Any]) -> str:
    """Part of a folder's name, which is equal for equal tables."""
    spelling = "-".join(quote(f"{key}={value}", safe="=") for key, value in sorted(overrides.items()))
    return spelling if len(spelling) <= _LONGEST_SPELLING else sha256(spelling.encode()).hexdigest()[:12]


def _pinned_rewards(game: str, game_spec: GameSpec, pins: Pins) -> list[str]:
    def only_reward() -> str:
        models = [model for model in pins.client.models() if model.kind == "reward"]
        names = [model.name for model in models if any(each.manifest.game == game for each in model.versions)]
        if len(names) != 1:
            raise AuxRewardError(f"the service holds {len(names)} reward models for {game}. Set its reward_models.")
        return names[0]

    named = [pins.pin(reference, reference.strip, game) for reference in game_spec.reward_models]
    return named or [pins.pin(f"the reward for {game}", only_reward, game)]


def _pinned_init(settings: InteractSettings, game: str, pins: Pins) -> str:
    init = settings.init
    if init == "none" or (init is None and settings.method == "pddqn"):
        return "none"
    if init and Path(init).exists():
        return str(Path(init).absolute())
    key = init or f"the {settings.method} network for {game}"
    return pins.pin(key, lambda: init or served_network(settings, {"the sweep": game}), game)
