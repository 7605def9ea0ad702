"""Phase one: learn from the demonstrations alone."""

from pathlib import Path
from threading import Event

import numpy as np

from agent.learning.backend import Backend
from agent.learning.batches import BATCHES_PER_DRAW, Sampler
from agent.learning.demo_replay import DemoReplay
from agent.learning.learner import Learner
from agent.learning.network import new_network
from agent.learning.rewards import RewardMix, reward_unit
from agent.learning.sources import load_model, one_game
from agent.routes.journey import find_journey
from agent.routes.route import find_route
from agent.runs.checkpoint import Checkpoint
from agent.runs.first_network import first_network
from agent.runs.folder import RunFolder, earlier_run, open_run
from agent.runs.offline import demonstration_inputs, offline_demonstrations
from agent.runs.q_training import QTraining
from agent.runs.settings import PretrainSettings
from auxreward.manifest import Manifest


def pretrain(settings: PretrainSettings) -> Path:
    """Returns the exported network's path."""
    earlier = earlier_run(settings)
    demos = offline_demonstrations(settings)
    inputs, donor = demonstration_inputs(demos), None
    if settings.trunk is not None:
        donor = load_model(settings.trunk, settings.url)
        one_game({str(settings.demos): demos.game, donor.name: donor.manifest.game})
        inputs["trunk_digest"] = donor.digest
    journey = find_journey(demos) if settings.follow_journey else None
    route = find_route(journey) if journey else None
    if earlier:
        settings = settings.model_copy(update={"network": earlier.settings["network"]})
    if settings.network and settings.out and Checkpoint(settings.out).exists():
        network = new_network(settings.network, len(demos.actions), dueling=settings.dueling, seed=settings.seed)
    else:
        network = first_network(demos, journey, route, donor, settings)
    settings = settings.resolved(network.architecture, on_journey=journey is not None)
    assert settings.life_cost is not None
    backend = Backend(network.architecture, settings.device, settings.precision, settings.threads)

    replay = DemoReplay(demos, journey, settings, network.eye)
    # The demonstrator's centred reward is 0, and its progress is what the served one is fitted to: no service needed.
    if route and settings.progress_weight:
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
        sampler = Sampler(settings, demos=replay, own=None, seed=settings.seed)
        learner = Learner(network, sampler, settings, backend, zero_one_reward=settings.zero_one_reward)
        return _PhaseOne(learner, rewards, backend, manifest, run, settings).train(settings.updates)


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
