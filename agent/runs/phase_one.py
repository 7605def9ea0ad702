"""Phase one: learn from the demonstrations alone."""

from pathlib import Path
from threading import Event

from agent.learning.backend import Backend
from agent.learning.batches import Sampler
from agent.learning.export import from_onnx
from agent.learning.learner import Learner
from agent.learning.methods import DEFAULT_DISCOUNT
from agent.learning.network import new_network
from agent.learning.replay import Replay
from agent.learning.rewards import RewardMix
from agent.learning.sources import load_model, one_game
from agent.learning.transitions import Transitions
from agent.runs.folder import RunFolder, earlier_run, open_run
from agent.runs.offline import demonstration_inputs, offline_demonstrations
from agent.runs.q_training import QTraining
from agent.runs.settings import PretrainSettings
from auxreward.manifest import Manifest

# A GPU works on one batch while the next is drawn, if priorities may lag by a few updates.
_UPDATES_PER_PIECE = 5


def pretrain(settings: PretrainSettings) -> Path:
    """Returns the exported network's path."""
    if settings.discount is None:
        settings = settings.model_copy(update={"discount": DEFAULT_DISCOUNT})
    earlier_run(settings)
    demos = offline_demonstrations(settings)
    backend = Backend(settings.device, settings.precision, settings.threads)
    inputs = demonstration_inputs(demos)
    network = new_network(len(demos.actions), dueling=settings.dueling, seed=settings.seed)
    if settings.trunk is not None:
        donor = load_model(settings.trunk, settings.url)
        one_game({str(settings.demos): demos.game, donor.name: donor.manifest.game})
        network.copy_trunk(from_onnx(donor.data, donor.manifest, donor.name))
        inputs["trunk_digest"] = donor.digest
    replay = Replay(
        Transitions.of_demonstrations(demos), alpha=settings.priority_alpha, floor=settings.demo_priority_floor
    )
    sampler = Sampler(settings, demos=replay, own=None, demo_share=None, seed=settings.seed)
    learner = Learner(network, sampler, settings, backend, zero_one_reward=settings.zero_one_reward)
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
        return _PhaseOne(learner, backend, manifest, run, settings).train(settings.updates)


class _PhaseOne(QTraining):
    def __init__(
        self, learner: Learner, backend: Backend, manifest: Manifest, run: RunFolder, settings: PretrainSettings
    ) -> None:
        super().__init__(learner, backend, manifest, run, settings)
        self._total = settings.updates
        # The centred reward is 0 for the demonstrator's own action, so guided's demonstrations need no service.
        self._rewards = RewardMix("none" if settings.zero_one_reward else settings.game_reward)

    def advance(self, stop: Event) -> None:
        for _ in range(min(_UPDATES_PER_PIECE - self.step % _UPDATES_PER_PIECE, self._total - self.step)):
            self.learner.update(self._rewards)
        self.finish_updates()
        self.step = self.updates
