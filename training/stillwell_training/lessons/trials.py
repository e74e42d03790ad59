"""Runs the real detector over honest and attacked runs, and records what it and its localizer did."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue
from scipy.stats import chi2

from stillwell.core.detector import Detector
from stillwell.core.model import Floats, Mask, Model
from stillwell.core.values import Verdict
from stillwell.detectors.given.alarms import raise_delay
from stillwell.detectors.given.costs import Costs
from stillwell.detectors.given.detector import GivenDetector
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.tuning import Tuning
from stillwell.storage.bundle import LOCALIZER
from stillwell.storage.detectors import make_detector, shipped_networks
from stillwell.storage.networks import as_function
from stillwell.units import DAY_S, MONTH_S
from stillwell_training.lessons.episodes import Episodes
from stillwell_training.lessons.sources import Run, Source

USUAL_SENSORS = 60  # a larger plant gets fewer samples, as each costs more
PLAIN = 3.0  # noise units, beyond which a lie counts as an attack that should be caught


def affordable(model: Model, samples: float) -> int:
    """A given model's filters are dense, so their cost grows as the square of the plant."""
    size = len(model.faults.courses.T) / 2 if isinstance(model, LinearModel) else len(model.sensors) ** 0.5
    return max(round(samples / max(size / USUAL_SENSORS, 1) ** 2), 40)


def verdicts(detector: Detector, run: Run) -> Iterator[Verdict]:
    """Run the detector from a fresh start."""
    detector.restart()
    return detector.run(
        np.arange(len(run.values), dtype=np.float64) * detector.model.period_s, run.values, run.variance
    )


class Examples(NamedTuple):
    """What the localizer saw of one plant, each time that it was asked."""

    features: NDArray[np.float32]  # (N, sensors, FEATURES)
    graph: NDArray[np.float32]  # (N, sensors, sensors)
    safe: Mask  # (N, sensors)
    used: Mask  # (N, sensors): a reading that is missing needs no verdict
    log_odds: Floats  # (N, sensors): what it said


@dataclass(frozen=True)
class Job:
    model: LinearModel
    tuning: Tuning
    networks: Mapping[str, bytes]  # the package's stand in for any that are missing
    source: Source
    samples: int
    seed: int
    generator: bytes | None = None

    @property
    def length(self) -> int:
        """Of an episode."""
        return min(self.model.samples(5 * DAY_S, 120, 240), self.samples)


def attack(job: Job) -> tuple[Examples, list[bool]]:
    """Also gives, for each episode with a plain lie, whether an alarm was raised while it lasted."""
    model, rng, seen, caught = job.model, np.random.default_rng(job.seed), [], []
    labels: list[tuple[Mask, Mask]] = []
    network = as_function(job.networks.get(LOCALIZER) or shipped_networks()[LOCALIZER])

    def localizer(features: NDArray[np.float32], graph: NDArray[np.float32]) -> Floats:
        seen.append((features, graph, log_odds := network(features, graph)))
        return log_odds

    episodes, detector = Episodes(model, job.source, job.generator), GivenDetector(model, job.tuning, localizer)
    sensors = detector.costs.sensors
    for _ in range(job.samples // job.length):
        episode, alarms = episodes.draw(job.length, rng), []
        for verdict, safe in zip(verdicts(detector, episode.run), episode.safe, strict=True):
            alarms.append(verdict.attack_alarm)
            if len(seen) > len(labels):
                labels.append((safe[sensors], ~np.isnan(verdict.safe[sensors])))
        lying = np.flatnonzero((np.abs(episode.lie) > PLAIN * model.unit).any(axis=1))
        if len(lying) > 2 * raise_delay(model):
            caught.append(any(alarms[lying[0] : lying[-1] + 1]))
    features, graph, log_odds = map(np.array, zip(*seen, strict=True))
    safes, used = map(np.array, zip(*labels, strict=True))
    return Examples(features, graph, safes, used, log_odds), caught


def log_loss(examples: Examples, log_odds: Floats) -> float:
    return float(np.logaddexp(0, np.where(examples.safe, -log_odds, log_odds))[examples.used].mean())


def alarm_rates(count: int, seconds: float) -> list[JsonValue]:
    """The 95% interval for a Poisson process, in alarms a month."""
    return list(
        np.asarray(chi2.ppf([0.025, 0.975], [max(2 * count, 1e-9), 2 * count + 2]) / 2 * MONTH_S / seconds).tolist()
    )


def false_alarms(alarms: Sequence[Mask], period_s: float) -> JsonValue:
    """From whether each sample of some honest runs was in alarm."""
    count = sum(int(np.count_nonzero(np.diff(each, prepend=False) & each)) for each in alarms)
    seconds = sum(map(len, alarms)) * period_s
    return {
        "held_out_seconds": seconds,
        "held_out_alarms": count,
        "per_month": alarm_rates(count, seconds),
        "share_in_alarm": float(np.concatenate(alarms).mean()),
    }


def try_out(job: Job, quiet: Sequence[Run]) -> tuple[Floats, dict[str, JsonValue]]:
    """The confidence vector, and the figures for the manifest and the report. `quiet` is honest and held out."""
    model, detector = job.model, make_detector(job.model, job.tuning, job.networks)
    alarms = [np.array([verdict.attack_alarm for verdict in verdicts(detector, run)]) for run in quiet]
    examples, caught = attack(job)
    right = ((examples.log_odds >= 0) == examples.safe) & examples.used
    confidence = np.ones(len(model.sensors))
    confidence[Costs(model, job.tuning.caution).sensors] = (right.sum(axis=0) + 1) / (examples.used.sum(axis=0) + 2)
    return confidence, {
        "false_alarms": false_alarms(alarms, model.period_s),
        "detection": {"attacks": len(caught), "caught": sum(caught), "seconds_each": job.length * model.period_s},
        "localizer": {
            "accuracy": float(right.sum() / examples.used.sum()),
            "accuracy_of_calling_all_safe": float(examples.safe[examples.used].mean()),
        },
    }


def usual_bounds(detector: Detector, run: Run) -> dict[str, JsonValue]:
    """For each sensor, the bound that it keeps for four fifths of an honest run; None if it is not checked so often."""
    bounds = np.array([verdict.bound for verdict in verdicts(detector, run)])
    present = ~np.isnan(run.values[:, : bounds.shape[1]])
    usual = {}
    for sensor, each, known in zip(detector.model.sensors, bounds.T, present.T, strict=True):
        each = np.nan_to_num(each[known][min(len(each) // 4, 128) :], nan=np.inf)
        usual[sensor] = np.quantile(each, 0.8, method="higher") if len(each) else np.inf
    return {sensor: float(f"{bound:.2g}") if np.isfinite(bound) else None for sensor, bound in usual.items()}


def seeded(job: Job, seeds: Sequence[int]) -> list[Job]:
    """The job in equal parts."""
    return [replace(job, samples=max(job.samples // len(seeds), 40), seed=seed) for seed in seeds]
