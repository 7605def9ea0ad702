"""One cell of a sweep. Local processes and Ray workers run the same function."""

from collections.abc import Generator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from filelock import FileLock

from agent.evaluation.evaluator import evaluate
from agent.evaluation.settings import EvaluateSettings
from agent.evaluation.summary import Evaluation, read_evaluations
from agent.runs.folder import is_finished
from agent.runs.settings import InteractSettings, PretrainSettings
from agent.sweeps.spec import EvaluationSpec


@dataclass(frozen=True)
class Trial:
    pretrain: PretrainSettings | None
    interact: InteractSettings
    evaluation: EvaluationSpec

    @property
    def folder(self) -> Path:
        assert self.interact.out is not None
        return self.interact.out

    @property
    def log(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.log")

    def is_done(self) -> bool:
        """Raises if its folders hold runs with other settings."""
        trained = [is_finished(settings) for settings in (self.pretrain, self.interact) if settings]
        return all(trained) and len(self.results()) == len(set(self.evaluation.protocols))

    def results(self) -> dict[str, Evaluation]:
        """The evaluations that the sweep asks for and already has, by protocol."""
        asked = self.evaluation
        return {
            each.protocol: each
            for each in read_evaluations(self.folder / "q.onnx")
            if each.protocol in asked.protocols
            and (each.episodes, each.max_frames, each.seed) == (asked.episodes, asked.max_frames, 0)
        }


Outcomes: TypeAlias = Generator[tuple[Trial, BaseException | None], None, None]
"""Each trial as it ends, with its error if it failed."""


def run_trial(trial: Trial) -> None:
    # Imported here, so that the launching process loads no torch.
    from agent.runs.phase_one import pretrain
    from agent.runs.phase_two import interact

    trial.log.parent.mkdir(parents=True, exist_ok=True)
    with trial.log.open("a", buffering=1, encoding="utf-8") as log, redirect_stdout(log), redirect_stderr(log):
        if trial.pretrain:
            with FileLock(f"{trial.pretrain.out}.lock"):
                if not is_finished(trial.pretrain):
                    pretrain(trial.pretrain)
        if not is_finished(trial.interact):
            interact(trial.interact)
        for protocol in trial.evaluation.protocols:
            if protocol not in trial.results():
                values = trial.evaluation.model_dump(exclude={"protocols"})
                result = evaluate(
                    EvaluateSettings(
                        network=trial.folder, protocol=protocol, processes=trial.interact.threads, **values
                    )
                )
                print(result)
