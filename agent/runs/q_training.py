"""What phases one and two share: a learner, its periodic evaluation, and its export."""

from pathlib import Path
from statistics import fmean
from typing import Any

from agent.evaluation.episodes import EpisodePlan, Policy, play_episodes
from agent.learning.backend import Backend
from agent.learning.export import to_onnx
from agent.learning.learner import Learner
from agent.learning.state import State
from agent.runs.driver import Job, crossed, drive
from agent.runs.folder import RunFolder
from agent.runs.metrics import Tally
from agent.runs.settings import InteractSettings, PretrainSettings
from auxreward.files import write_atomically
from auxreward.manifest import Manifest


class QTraining(Job):
    def __init__(
        self,
        learner: Learner,
        backend: Backend,
        manifest: Manifest,
        run: RunFolder,
        settings: PretrainSettings | InteractSettings,
    ) -> None:
        self.step = self.updates = 0
        self.learner = learner
        self.tally = Tally()
        self._manifest = manifest
        self._run = run
        self._run_settings = settings
        self.policy = backend.predictor(learner.policy)
        self._best_score: float | None = None

    def train(self, total: int) -> Path:
        """Returns the exported network's path."""
        settings = self._run_settings
        drive(self, self._run, total=total, log_every=settings.log_every, checkpoint_every=settings.checkpoint_every)
        path = self._export("q.onnx")
        print(f"Wrote {path}")
        return path

    def finish_updates(self) -> None:
        for report in self.learner.finish():
            self.tally.add(**report._asdict())
        self.updates = self.learner.updates

    def take_metrics(self) -> dict[str, Any]:
        return self.tally.take()

    def evaluate(self, previous_step: int) -> dict[str, Any]:
        settings = self._run_settings
        if not crossed(previous_step, self.step, settings.eval_every):
            return {}
        plans = [
            EpisodePlan("sticky", number, settings.seed, max_frames=settings.eval_frames, for_tuning=True)
            for number in range(settings.eval_episodes)
        ]
        look = eye.watcher() if (eye := self.learner.policy.eye) else None
        policy: Policy = (lambda stacks: self.policy(look(stacks))) if look else self.policy
        scores = [episode.score for episode in play_episodes(policy, self._manifest, plans)]
        if self._best_score is None or fmean(scores) > self._best_score:
            self._best_score = fmean(scores)
            self._export("best.onnx")
        return {"eval_score": fmean(scores), "eval_scores": sorted(scores)}

    def _export(self, name: str) -> Path:
        write_atomically(self._run.path / name, to_onnx(self.learner.policy, self._manifest))
        return self._run.path / name

    def get_state(self) -> State:
        return {
            "step": self.step,
            "learner": self.learner.get_state(),
            "tally": self.tally.get_state(),
            "best_score": self._best_score,
        }

    def set_state(self, state: State) -> None:
        self.learner.set_state(state["learner"])
        self.tally.set_state(state["tally"])
        self.step, self.updates, self._best_score = state["step"], self.learner.updates, state["best_score"]
