"""Processes for emulator work, since ALE holds the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TypeVar

Result = TypeVar("Result")


def core_count() -> int:
    """The cores that this process may use, within a container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


@contextmanager
def process_pool(size: int) -> Iterator[Executor]:
    """Workers that are ended, done or not, when the block is left."""
    # Unlike the standard pool, loky neither forks a threaded parent nor runs the caller's script again.
    from joblib.externals.loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(size, initializer=serve_parent_only)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def in_parallel(
    function: Callable[..., Result], jobs: Iterable[tuple[Any, ...]], *, ahead: int = 64
) -> Generator[Result, None, None]:
    """`function(*job)` for each job, in order. Jobs are drawn lazily, at most `ahead` per core before their turn."""
    jobs = iter(jobs)
    first = list(islice(jobs, core_count()))
    if len(first) < 2:
        yield from (function(*job) for job in chain(first, jobs))
        return
    pending: deque[Future[Result]] = deque()
    with process_pool(len(first)) as pool:
        for job in chain(first, jobs):
            pending.append(pool.submit(function, *job))
            if len(pending) >= ahead * len(first):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def serve_parent_only() -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""
    import os
    import signal
    import threading

    import psutil

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = psutil.Process(os.getppid())

    def end_with_parent() -> None:
        parent.wait()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
