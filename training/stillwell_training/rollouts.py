"""Runs the real detector over episodes, in worker processes, and records what the localizer saw and said."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, fields
from multiprocessing import get_context, parent_process
from threading import Thread

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from stillwell.core.detector import Detector
from stillwell.core.model import Mask, Model
from stillwell.core.tracker import Tracker
from stillwell.core.tuning import Tuning
from stillwell.core.values import Sample, Verdict
from stillwell.localizer import as_function
from stillwell_training.episodes import Episodes
from stillwell_training.sources import Run, Source

MOST_WORKERS = 4
LENGTHS = (0.5, 0.5, 0.5, 1, 1, 1, 1, 2, 3)  # of episodes, as multiples of the usual one
EASY_SHARE, HARD_SHARE = 0.15, 0.45  # of the samples that the localizer gets right or wrong, the shares kept


@contextmanager
def workers() -> Iterator[Executor]:
    count = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    with ProcessPoolExecutor(count, get_context("spawn"), initializer=_start_worker) as pool:
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    """It uses one thread, and does not outlive a parent that is killed."""

    def follow_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    threadpool_limits(1)
    Thread(target=follow_parent, daemon=True).start()


def verdicts(detector: Detector, run: Run) -> Iterator[Verdict]:
    """Run the detector from a fresh start."""
    detector.restart()
    for t, values in enumerate(run.values):
        yield detector.step(Sample.of(t * detector.model.period_s, values, run.variance))


@dataclass(frozen=True)
class Examples:
    """Samples to learn from. `weight` undoes the preference for hard ones, and is zero for a gap.

    A routine review counts for less than the samples it stands for, since the eventful ones decide a run.
    """

    features: NDArray[np.float16]  # (N, FEATURES, m)
    safe: Mask  # (N, m)
    weight: NDArray[np.float16]  # (N, m)
    log_odds: NDArray[np.float16]  # (N, m): what the steering localizer said

    @classmethod
    def join(cls, parts: list["Examples"]) -> "Examples":
        return cls(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)))


@dataclass(frozen=True)
class Job:
    model: Model
    tuning: Tuning
    source: Source
    generator: bytes | None
    localizer: bytes | None  # before there is one, a tutor who half knows the answer steers
    length: int
    samples: int
    seed: int


def collect(job: Job) -> Examples:
    rng = np.random.default_rng(job.seed)
    episodes = Episodes(job.model, job.source, job.generator)
    tutor = np.zeros(len(job.model.sensors))
    tracker = Tracker(job.model, job.tuning, as_function(job.localizer) if job.localizer else lambda _: tutor)
    rows, done = [], 0
    while done < job.samples:
        length = round(job.length * rng.choice(LENGTHS))
        episode, track = episodes.draw(length, rng), tracker.start()
        done += len(episode.safe)
        tutor[:], speed = 5, rng.uniform(0.03, 1)
        for values, safe in zip(episode.run.values, episode.safe, strict=True):
            finding = tracker.step(track, Sample.of(0, values, episode.run.variance))
            if not (review := finding.review):
                continue
            present, log_odds = finding.evidence.present, review.log_odds
            loss = np.logaddexp(0, np.where(safe, -log_odds, log_odds)) @ present
            chance = min(review.samples**0.5 * min(EASY_SHARE + loss / 0.75 / len(safe), HARD_SHARE), 1)
            if rng.random() < chance:
                rows.append(
                    (review.features.astype(np.float16), safe, present * review.samples**0.5 / chance, log_odds)
                )
            if not job.localizer:
                noticed = rng.random(len(safe)) < speed * review.samples
                tutor[noticed] = np.where(safe, 5, -5)[noticed]
                tutor[rng.random(len(safe)) < 0.002 * review.samples] = -5
    features, safes, weights, log_odds = zip(*rows, strict=True)
    return Examples(np.array(features), np.array(safes), np.array(weights, np.float16), np.array(log_odds, np.float16))
