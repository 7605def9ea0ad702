"""Fit the reward function twice, side by side: without the held-out play to score it, and with it to export."""

import math
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from agent.learning.backend import Backend
from agent.learning.classifier import Classifier
from agent.learning.export import to_onnx
from agent.learning.state import State
from agent.learning.transitions import Transitions
from agent.runs.driver import Job, drive
from agent.runs.folder import earlier_run, open_run
from agent.runs.metrics import Tally
from agent.runs.offline import demonstration_inputs, offline_demonstrations
from agent.runs.scorecard import SCORECARD_FILE, hold_out, print_scorecard, score_predictions
from agent.runs.settings import FitRewardSettings
from auxreward.files import write_atomically
from auxreward.manifest import Manifest

_UPDATES_PER_PIECE = 25
_WARM_UP_SHARE = 0.05


def fit_reward(settings: FitRewardSettings) -> Path:
    """Returns the exported model's path."""
    earlier_run(settings)
    demos = offline_demonstrations(settings)
    backend = Backend(settings.device, settings.precision, settings.threads)
    table, split = Transitions.of_demonstrations(demos), hold_out(demos)
    held_out, final = (
        Classifier(table, slots, backend, batch_size=settings.batch_size, shift=settings.shift, seed=settings.seed)
        for slots in (split.train, np.concatenate([split.train, split.test]))
    )
    with open_run(settings, demonstration_inputs(demos)) as run:
        print(f"Fitting the {demos.game} reward on {backend}, in {run.path}.", flush=True)
        job = _RewardFit({"loss": final, "held_out_fit_loss": held_out}, settings, backend)
        drive(
            job, run, total=settings.updates, log_every=settings.log_every, checkpoint_every=settings.checkpoint_every
        )
        card = score_predictions(held_out.best_actions(split.test), split, table, demos.actions)
        manifest = Manifest(
            kind="reward", game=demos.game, actions=demos.actions, demos_digest=demos.digest, metrics=card.model_dump()
        )
        write_atomically(run.path / SCORECARD_FILE, card.model_dump_json(indent=2).encode())
        write_atomically(model_path := run.path / "reward.onnx", to_onnx(final.network, manifest))
    print_scorecard(card, demos.game)
    print(f"Wrote {model_path}")
    return model_path


def _schedule(progress: float) -> float:
    # Full-sized first steps can silence most units for good.
    return min(1.0, progress / _WARM_UP_SHARE) * (1 + math.cos(math.pi * progress)) / 2


class _RewardFit(Job):
    def __init__(self, fits: dict[str, Classifier], settings: FitRewardSettings, backend: Backend) -> None:
        self.step = self.updates = 0
        self._fits = fits
        self._settings = settings
        self._backend = backend
        self._tally = Tally()

    def advance(self, stop: Event) -> None:
        settings = self._settings
        piece = math.gcd(_UPDATES_PER_PIECE, settings.log_every, settings.checkpoint_every)
        updates = range(self.step, min(self.step + piece, settings.updates))
        rates = [settings.learning_rate * _schedule((n + 0.5) / settings.updates) for n in updates]
        losses = self._backend.side_by_side(*(partial(fit.update, rates) for fit in self._fits.values()))
        self._tally.add(**dict(zip(self._fits, losses, strict=True)))
        self.step = self.updates = updates.stop

    def take_metrics(self) -> dict[str, Any]:
        return self._tally.take()

    def get_state(self) -> State:
        fits = {name: fit.get_state() for name, fit in self._fits.items()}
        return {"step": self.step, "tally": self._tally.get_state(), "fits": fits}

    def set_state(self, state: State) -> None:
        self.step = self.updates = state["step"]
        self._tally.set_state(state["tally"])
        for name, fit in self._fits.items():
            fit.set_state(state["fits"][name])
