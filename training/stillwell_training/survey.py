"""What is protected: biases of growing size on each sensor, injected into held-out runs."""

from collections import Counter
from concurrent.futures import Executor
from copy import deepcopy
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stillwell.core.delays import raise_delay
from stillwell.core.detector import Detector, Memory
from stillwell.core.model import Floats, Model
from stillwell.core.tuning import Tuning
from stillwell.core.values import Sample
from stillwell.localizer import make_detector
from stillwell_sim.plant import Random
from stillwell_training.episodes import typical_units
from stillwell_training.sources import Recording, Run, Source

MULTIPLES = (1, 1.5, 2, 3, 4.5, 7, 10, 15, 22, 33, 50)  # of a sensor's noise unit
WARM_UP = 100
MISSES = 0.2  # share of the trials in which a size may fail
EFFORT = 14_400  # sensors tried times sensors in the plant, so up to 120 are all tried


@dataclass(frozen=True)
class Protection:
    sensor: str
    level: Literal["localized", "detected", "neither"]
    bias: float  # the smallest that raises an alarm; for "neither", the largest tried
    delay_s: float | None
    named_from: float | None  # the smallest bias for which the sensor itself is named
    confused_with: list[str]


@dataclass(frozen=True)
class SurveyJob:
    model: Model
    tuning: Tuning
    networks: dict[str, bytes]
    runs: list[Run]
    sizes: dict[int, Floats]  # for each sensor, the biases to try, smallest first


def patience(model: Model) -> int:
    """The samples for which each bias is watched."""
    return raise_delay(model) + model.samples(3600, 10, 35)


def _trial(
    detector: Detector, memory: Memory, run: Run, sensor: int, bias: float
) -> tuple[int | None, tuple[str, ...]]:
    """The samples until the first alarm, and who is named at the first naming of the sensor or at the end."""
    detector.memory, delay, suspects = deepcopy(memory), None, tuple[str, ...]()
    for t, honest in enumerate(run.values[WARM_UP:]):
        values = honest.copy()
        values[sensor] += bias
        verdict = detector.step(Sample.of(t * detector.model.period_s, values, run.variance))
        suspects = verdict.suspects or suspects
        if verdict.attack_alarm and delay is None:
            delay = t + 1
        if detector.model.sensors[sensor] in suspects:
            break
    return delay, suspects


def _survey(job: SurveyJob) -> list[Protection]:
    model, detector = job.model, make_detector(job.model, job.tuning, job.networks)
    starts = []
    for run in job.runs:
        detector.restart()
        verdicts = [detector.step(Sample.of(0, values, run.variance)) for values in run.values[:WARM_UP]]
        if not verdicts[-1].attack_alarm:
            starts.append((detector.memory, run))
    allowed, found = int(MISSES * len(starts)), []
    for sensor, sizes in job.sizes.items():
        name, result = (model.sensors[sensor], Protection(model.sensors[sensor], "neither", sizes[-1], None, None, []))
        others: Counter[str] = Counter()
        for size in sizes if starts else ():
            delays, unnamed = [], 0
            for k, (memory, run) in enumerate(starts):
                delay, suspects = _trial(detector, memory, run, sensor, size * (-1) ** k)
                delays += [delay] if delay else []
                unnamed += name not in suspects
                others.update(set(suspects) - {name})
                if k + 1 - len(delays) > allowed:
                    break
            else:
                confused = [other for other, count in others.most_common(4) if count > allowed]
                first = result.level == "neither"
                bias, delay_s = (
                    (size, float(np.median(delays)) * model.period_s) if first else (result.bias, result.delay_s)
                )
                named = unnamed <= allowed
                result = Protection(
                    name, "localized" if named else "detected", bias, delay_s, size if named else None, confused
                )
                if named:
                    break
        found.append(result)
    return found


def survey(
    model: Model, tuning: Tuning, networks: dict[str, bytes], source: Source, trials: int, pool: Executor, rng: Random
) -> list[Protection]:
    """Critical sensors come first, if there are too many to try."""
    unit = typical_units(model, source)
    runs = [source.run(WARM_UP + patience(model), rng) for _ in range(trials)]
    runs = [run for run in runs if len(run.values) > WARM_UP + raise_delay(model)]
    matters = (model.C[:, model.critical_states] != 0).any(axis=1)
    chosen = np.sort(np.argsort(~matters, kind="stable")[: max(EFFORT // len(unit), 8)])
    # A recorded tag that moves is not protected by catching only lies larger than its whole range.
    seen = np.vstack([run.values[:, : len(unit)] for run in runs] or [unit])
    span = np.fmax.reduce(seen) - np.fmin.reduce(seen)
    largest = np.where((span > 10 * unit) & isinstance(source, Recording), span, np.inf)
    sizes = {int(i): np.array([size for size in unit[i] * np.array(MULTIPLES) if size <= largest[i]]) for i in chosen}
    parts = [{i: sizes[i] for i in part} for part in np.array_split(chosen, 4)]
    results = pool.map(_survey, [SurveyJob(model, tuning, networks, runs, part) for part in parts])
    return [protection for result in results for protection in result]
