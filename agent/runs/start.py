"""What phase two starts from: its game, actions, reward version, weights and demonstrations."""

from dataclasses import dataclass
from typing import Any

from agent.demonstrations.dataset import Demonstrations, load_demonstrations
from agent.emulator.games import minimal_actions
from agent.learning.sources import LoadedModel, load_model, one_game, playable
from agent.routes.journey import Journey, find_journey
from agent.runs.checkpoint import Checkpoint
from agent.runs.record import RunRecord
from agent.runs.settings import InteractSettings
from auxreward import RewardClient
from auxreward.catalog import LIVE, ModelVersion
from auxreward.errors import AuxRewardError
from auxreward.manifest import Manifest


@dataclass(frozen=True)
class Start:
    game: str
    actions: tuple[str, ...]
    reward: ModelVersion | None
    init: LoadedModel | None
    """None for random weights, and for a run that has a checkpoint to take its weights from."""
    demos: Demonstrations | None
    journey: Journey | None
    inputs: dict[str, Any]
    """The same, as the run records it."""


def choose_start(settings: InteractSettings, earlier: RunRecord | None) -> Start:
    """A resumed run keeps what it chose the first time, wherever the aliases point now."""
    recorded = earlier.inputs if earlier else {}
    reward = _reward_version(settings, recorded)
    games = {"--game": settings.game} if settings.game else {}
    manifests = {reward.ref: playable(reward.manifest, reward.ref)} if reward else {}
    games |= {name: manifest.game for name, manifest in manifests.items()}

    init = None
    if earlier and settings.out and Checkpoint(settings.out).exists():
        init_inputs = {key: recorded[key] for key in ("init", "init_digest")}
        games["the run"] = recorded["game"]
    else:
        if (source := recorded.get("init") or settings.init or served_network(settings, games)) != "none":
            init = load_model(source, settings.reward_url, "q")
            manifests[init.name], games[init.name] = init.manifest, init.manifest.game
        init_inputs = {"init": init.name if init else "none", "init_digest": init.digest if init else None}

    actions = tuple(recorded["actions"]) if earlier else next((each.actions for each in manifests.values()), None)
    demos = load_demonstrations(settings.demos, actions) if settings.demos else None
    if demos:
        games[str(settings.demos)] = demos.game
    if not games:
        raise AuxRewardError("nothing names the game. Pass --game GAME.")
    game = one_game(games)
    actions = actions or (demos.actions if demos else minimal_actions(game))
    if init:
        _check_network(init.name, init.manifest, actions, settings)
    inputs = {
        "game": game,
        "actions": list(actions),
        "reward": reward.model_dump(mode="json") if reward else None,
        "demos_digest": demos.digest if demos else None,
        **init_inputs,
    }
    journey = find_journey(demos) if demos and settings.follow_journey else None
    return Start(game, actions, reward, init, demos, journey, inputs)


def describe_start(start: Start, settings: InteractSettings) -> str:
    reward = "none"
    if start.reward:
        swaps = "following swaps" if settings.follow else "kept for the whole run"
        reward = f"{start.reward.ref} ({start.reward.digest[:12]}), {settings.aux}, {swaps}"
        if settings.progress_weight and (length := start.reward.manifest.route_length):
            reward += f", with progress along {length:,} waypoints"
    if start.journey and settings.demo_replay != "none":
        demos = f"a journey of {start.journey.steps:,} steps from {settings.demos}"
        demos += ", which games also start from" if settings.demo_starts else ""
    elif start.demos and settings.demo_replay != "none":
        demos = f"{sum(len(episode.actions) for episode in start.demos.episodes):,} steps from {settings.demos}"
    elif start.demos:
        demos = f"{settings.demos} names the game and actions, and stays out of the batches"
    elif settings.demo_replay != "none":
        demos = "none. Off for want of --demos: demonstrations in the batches, their margin loss, starts from them"
    else:
        demos = "none"
    return (
        f"  actions: {', '.join(start.actions)}\n"
        f"  reward: {reward}\n"
        f"  starting weights: {'random' if start.inputs['init'] == 'none' else start.inputs['init']}\n"
        f"  demonstrations: {demos}"
    )


def _reward_version(settings: InteractSettings, recorded: dict[str, Any]) -> ModelVersion | None:
    if settings.aux == "none":
        return None
    if recorded:
        return ModelVersion.model_validate(recorded["reward"])
    with RewardClient(settings.reward_url) as client:
        return client.resolve(settings.reward_model, "reward")


def served_network(settings: InteractSettings, games: dict[str, str]) -> str:
    if settings.method == "pddqn":
        return "none"
    advice = f"--init RUN, from python -m agent.pretrain --method {settings.method}, or --init none for random weights"
    if settings.aux == "none" and settings.reward_url is None:
        raise AuxRewardError(f"{settings.method} needs starting weights. Pass {advice}.")
    if not games and settings.demos:
        games = {str(settings.demos): load_demonstrations(settings.demos).game}
    if not games:
        raise AuxRewardError(f"nothing names the game. Pass --game GAME, or {advice}.")
    game = one_game(games)
    with RewardClient(settings.reward_url) as client:
        live = [model.select() for model in client.models() if model.kind == "q" and LIVE in model.aliases]
    fitting = [each.ref for each in live if (each.manifest.game, each.manifest.method) == (game, settings.method)]
    if not fitting:
        raise AuxRewardError(f"the service holds no {settings.method} Q-network for {game}. Pass {advice}.")
    if len(fitting) > 1:
        raise AuxRewardError(f"several Q-networks fit. Pass --init with one of them: {', '.join(fitting)}.")
    return fitting[0]


def _check_network(name: str, manifest: Manifest, actions: tuple[str, ...], settings: InteractSettings) -> None:
    if manifest.method != settings.method:
        raise AuxRewardError(
            f"{name} was trained with method {manifest.method}, so its values mean nothing to {settings.method}. "
            f"Pass --method {manifest.method}, or another --init."
        )
    if manifest.actions != actions:
        raise AuxRewardError(
            f"{name} has the actions {','.join(manifest.actions)}, but the reward model has {','.join(actions)}. "
            "Pretrain again with --like and the reward model."
        )
