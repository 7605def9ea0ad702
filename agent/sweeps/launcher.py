"""Run the trials of a sweep that are not yet done."""

import signal
from contextlib import closing

from agent.emulator.workers import core_count
from agent.runs.flags import read_toml
from agent.runs.folder import held
from agent.sweeps.local import run_locally
from agent.sweeps.plan import plan_trials
from agent.sweeps.spec import SweepFlags, SweepSpec
from auxreward.errors import AuxRewardError, first_line


def run_sweep(flags: SweepFlags) -> None:
    spec = SweepSpec(**read_toml(flags.file))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with held(spec.out):
        trials = plan_trials(spec)
        waiting = [trial for trial in trials if not trial.is_done()]
        print(f"{len(trials)} trials in {spec.out}, of which {len(trials) - len(waiting)} are done.", flush=True)
        if flags.ray_address:
            from agent.sweeps.cluster import run_on_ray

            outcomes = run_on_ray(waiting, spec, flags.ray_address)
        else:
            outcomes = run_locally(waiting, flags.workers or max(1, core_count() // spec.threads))
        failures = 0
        with closing(outcomes):
            for number, (trial, error) in enumerate(outcomes, len(trials) - len(waiting) + 1):
                failures += error is not None
                scores = ", ".join(f"{protocol} {result.mean:,.1f}" for protocol, result in trial.results().items())
                outcome = f"failed: {first_line(error)}" if error else scores or "done"
                print(
                    f"[{number}/{len(trials)}] {trial.folder.relative_to(spec.out.absolute())}: {outcome}", flush=True
                )
    if failures:
        raise AuxRewardError(
            f"{failures} trials failed. Each has a .log beside its folder. Run again to go on with them."
        )
