"""Worker processes, for the runs of the detector that learning and training need, and their progress."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import active_children, get_context, parent_process
from threading import Thread
from typing import Any

import scipy.linalg  # noqa: F401  The limit on threads holds only for libraries that are already loaded.
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from threadpoolctl import threadpool_limits

MOST_WORKERS = 4
Spread = Callable[..., Iterator[Any]]  # `map`, or that of a pool of workers


@contextmanager
def workers(most: int = MOST_WORKERS) -> Iterator[Executor]:
    count = min(len(os.sched_getaffinity(0)), most)
    with ProcessPoolExecutor(count, get_context("spawn"), initializer=_start_worker) as pool:
        try:
            yield pool
        except (KeyboardInterrupt, SystemExit):
            for worker in active_children():  # or the stop would wait for their jobs
                worker.kill()
            raise
        finally:
            pool.shutdown(cancel_futures=True)


def progress_bars() -> Progress:
    return Progress(TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn(), console=Console(stderr=True))


def _start_worker() -> None:
    """It uses one thread, and does not outlive a parent that is killed."""

    def follow_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    threadpool_limits(1)
    Thread(target=follow_parent, daemon=True).start()
