"""Trials in processes on this machine."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed

from agent.emulator.workers import serve_parent_only
from agent.sweeps.trial import Outcomes, Trial, run_trial


def run_locally(trials: Sequence[Trial], workers: int) -> Outcomes:
    pool = ThreadPoolExecutor(workers)
    try:
        futures = {pool.submit(_in_own_process, trial): trial for trial in trials}
        for future in as_completed(futures):
            yield futures[future], future.exception()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        # A trial answers SIGTERM with a checkpoint.
        for process in multiprocessing.active_children():
            process.terminate()
        pool.shutdown()


def _in_own_process(trial: Trial) -> None:
    # In a shared pool, one trial that is killed would end all the others.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=serve_parent_only) as process:
        process.submit(run_trial, trial).result()
