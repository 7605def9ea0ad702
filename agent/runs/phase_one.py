"""Phase one: learn from the demonstrations alone."""

from pathlib import Path
from threading import Event

import numpy as np

from agent.demonstrations.dataset import Demonstrations
from agent.learning.backend import Backend
from agent.learning.batches import BATCHES_PER_DRAW, Sampler
from agent.learning.demo_replay import DemoReplay
from agent.learning.export import from_onnx
from agent.learning.layouts import choose_architecture
from agent.learning.learner import Learner
from agent.learning.network import Network, new_network
from agent.learning.rewards import RewardMix, reward_unit
from agent.learning.sources import LoadedModel, load_model, one_game
from agent.learning.tracker import POINTS, Tracker
from agent.learning.tracker_fit import fit_tracker
from agent.routes.gauges import visible_pixels
from agent.routes.journey import find_journey
from agent.routes.route import Route, find_route
from agent.runs.checkpoint import Checkpoint
from agent.runs.folder import RunFolder, earlier_run, open_run
from agent.runs.offline import demonstration_inputs, offline_demonstrations
from agent.runs.progress_fit import progress_network
from agent.runs.q_training import QTraining
from agent.runs.settings import FitRewardSettings, PretrainSettings
from auxreward.manifest import Manifest

_PROGRESS_UPDATES_PER_UPDATE = 5
_LEAST_TRACKED_SHARE = 0.9


def pretrain(settings: PretrainSettings) -> Path:
    """Returns the exported network's path."""
    earlier = earlier_run(settings)
    demos = offline_demonstrations(settings)
    inputs, trunk = demonstration_inputs(demos), None
    if settings.trunk is not None:
        donor = load_model(settings.trunk, settings.url)
        one_game({str(settings.demos): demos.game, donor.name: donor.manifest.game})
        trunk, inputs["trunk_digest"] = _trunk_of(donor, settings), donor.digest
    journey = find_journey(demos) if settings.follow_journey else None
    asked = earlier.settings["network"] if earlier else settings.network
    is_resuming = bool(settings.out and Checkpoint(settings.out).exists())
    tracker = None
    if not (trunk or is_resuming) and (asked == "points" or (not (asked or journey) and settings.tracker_updates)):
        tracker = _useful_tracker(demos, settings, is_asked_for=asked == "points")
    given = trunk.architecture if trunk else "points" if tracker else None
    architecture = choose_architecture(asked, given, settings.trunk)
    settings = settings.resolved(architecture)
    backend = Backend(architecture, settings.device, settings.precision, settings.threads)
    network = new_network(architecture, len(demos.actions), dueling=settings.dueling, seed=settings.seed)
    network.tracker = tracker or network.tracker

    replay = DemoReplay(demos, journey, settings, network.tracker)
    # The demonstrator's centred reward is 0, and its progress is what the served one is fitted to: no service needed.
    route = find_route(journey) if journey and settings.progress_weight else None
    if route:
        replay.set_progress(route.progress.astype(np.float32))
    game_reward = "none" if settings.zero_one_reward else settings.game_reward
    rewards = RewardMix(game_reward, reward_unit(demos), settings.life_cost, settings.progress_weight)
    manifest = Manifest(
        kind="q",
        game=demos.game,
        actions=demos.actions,
        demos_digest=demos.digest,
        method=settings.method,
        discount=settings.discount,
    )
    with open_run(settings, inputs) as run:
        print(f"Phase one of {settings.method} for {demos.game} on {backend}, in {run.path}.", flush=True)
        if route and not trunk and architecture == "compact" and not is_resuming:
            trunk = _own_trunk(route, settings)
        if trunk:
            network.copy_trunk(trunk)
        if journey:
            network.see_only(visible_pixels(journey))
        sampler = Sampler(settings, demos=replay, own=None, seed=settings.seed)
        learner = Learner(network, sampler, settings, backend, zero_one_reward=settings.zero_one_reward)
        return _PhaseOne(learner, rewards, backend, manifest, run, settings).train(settings.updates)


def _trunk_of(model: LoadedModel, settings: PretrainSettings) -> Network:
    # The layers behind progress can already tell the rooms, and what is carried, apart.
    progress = model.manifest.route_length is not None and settings.network != "dqn"
    return from_onnx(model.data, model.manifest, model.name, progress=progress)


def _useful_tracker(demos: Demonstrations, settings: PretrainSettings, *, is_asked_for: bool) -> Tracker | None:
    tracker, share = fit_tracker(demos.frames, settings.tracker_updates, settings.seed)
    is_used = is_asked_for or share >= _LEAST_TRACKED_SHARE
    print(f"{POINTS} points follow {share:.0%} of what moves, so the network sees {'them' if is_used else 'pixels'}.")
    return tracker if is_used else None


def _own_trunk(route: Route, settings: PretrainSettings) -> Network:
    shared = settings.model_dump(include={"demos", "seed", "device", "threads"})
    return progress_network(route, FitRewardSettings(updates=_PROGRESS_UPDATES_PER_UPDATE * settings.updates, **shared))


class _PhaseOne(QTraining):
    def __init__(
        self,
        learner: Learner,
        rewards: RewardMix,
        backend: Backend,
        manifest: Manifest,
        run: RunFolder,
        settings: PretrainSettings,
    ) -> None:
        super().__init__(learner, backend, manifest, run, settings)
        self._total = settings.updates
        self._rewards = rewards

    def advance(self, stop: Event) -> None:
        self.learner.update(self._rewards, min(BATCHES_PER_DRAW, self._total - self.step))
        self.finish_updates()
        self.step = self.updates
