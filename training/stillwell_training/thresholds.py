"""Alarm thresholds that keep to a false-alarm budget, from attack-free runs that the fit has not seen."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import logit
from scipy.stats import chi2

from stillwell.core.alarms import EVIDENCE_CAP, add_evidence, mismatch_delays
from stillwell.core.checks import COMMANDS, DEPARTURE, OFFSET_SPANS, OFFSETS
from stillwell.core.coasting import SPANS
from stillwell.core.delays import clear_delay
from stillwell.core.model import Floats, Model
from stillwell.core.tuning import Tuning
from stillwell.localizer import make_detector
from stillwell_training.rollouts import verdicts
from stillwell_training.sources import Run

MONTH_S = 30 * 86_400
CLEARS = 0.9  # the chance that clean data clears an alarm at the first opportunity
TAIL = 20  # peaks to which the tail is fitted
SHOWN_ALARMS = 3  # a rate is measured only by data long enough to hold this many false alarms


@dataclass(frozen=True)
class QuietJob:
    model: Model
    tuning: Tuning
    networks: dict[str, bytes]
    run: Run


def watch_quiet(job: QuietJob) -> Floats:
    """For each sample of an attack-free run: the most evidence against any sensor, then the STATISTICS."""
    detector = make_detector(job.model, job.tuning, job.networks)
    evidence, rows = np.zeros(len(job.model.sensors)), []
    for verdict in verdicts(detector, job.run):
        evidence = np.where(np.isnan(verdict.safe), evidence, add_evidence(evidence, logit(verdict.safe)))
        rows.append([evidence.max(), *verdict.statistics])
    return np.array(rows)


def peaks(levels: Floats, floor: float) -> Floats:
    """The top of each excursion above the floor, highest first."""
    above = levels > floor
    starts = np.flatnonzero(np.diff(above, prepend=False) & above)
    return -np.sort(-np.maximum.reduceat(levels, starts)) if len(starts) else np.empty(0)


def level_for(tops: Floats, floor: float, allowed: float) -> float:
    """The level that `allowed` of the peaks exceed; below one, by extrapolating an exponential tail.

    The tail's scale comes from the median, so that a little bad data does not blunt the detector.
    """
    if allowed >= len(tops):
        return floor
    if allowed >= TAIL / 4:
        return float(tops[int(allowed)])
    count = min(len(tops), TAIL)
    base = tops[count] if count < len(tops) else floor
    scale = np.median(tops[:count] - base) / np.log(2)
    return float(base + scale * np.log(count / allowed))


def set_thresholds(
    model: Model, tuning: Tuning, quiet: list[Floats], budget_per_s: float
) -> tuple[Tuning, dict[str, float]]:
    """Each test gets an equal share of the budget. Also gives what the quiet runs show of the result."""
    levels = np.vstack(quiet)
    seconds = len(levels) * model.period_s
    # Count the tests that this plant has. On clean data the last statistic is the same as the first.
    allowed = budget_per_s * seconds / (1 + int(np.count_nonzero(levels[:, 1:-1].any(axis=0))))
    evidence, statistics = levels[:, 0], levels[:, 1:]
    off = np.quantile(sliding_window_view(statistics, clear_delay(model), axis=0).max(axis=-1), CLEARS, axis=0)
    delays = mismatch_delays(model).astype(int)
    padded = np.vstack([np.zeros((delays.max(), len(delays))), statistics])
    sustained = np.column_stack(
        [sliding_window_view(s, d).min(axis=1)[-len(levels) :] for s, d in zip(padded.T, delays, strict=True)]
    )
    floors = np.quantile(sustained, CLEARS, axis=0)
    tops = [peaks(column, floor) for column, floor in zip(sustained.T, floors, strict=True)]
    on = np.maximum([level_for(*each, allowed) for each in zip(tops, floors, strict=True)], off)
    # A pull is summed over so long that the runs hold too few to show its tail. It is at least Gaussian.
    pulls = len(model.states) * len(SPANS) * len(levels) / allowed
    on[DEPARTURE] = max(on[DEPARTURE], np.sqrt(2 * np.log(max(pulls, 1))))
    # The same goes for the long means of the offsets. In a simulation with independent noise their squares are
    # exactly chi-squared, and an exponential tail would overstate them.
    exact = tuning.model_error > 0 and not model.correlated_noise
    freedom = max(len(model.sensors) - np.linalg.matrix_rank(model.C), 1)
    chance = min(allowed * delays[OFFSETS] / len(OFFSET_SPANS) / len(levels), 0.01)
    on[OFFSETS] = max(0 if exact else on[OFFSETS], chi2.isf(chance, freedom) / freedom)
    off[OFFSETS] = max(off[OFFSETS], (1 + on[OFFSETS]) / 2)
    # After a wrong command the levels stay unusual for hours, which is no longer a fault.
    off[COMMANDS] = max(off[COMMANDS], 0.9 * on[COMMANDS])

    # Lone spikes give evidence up to the cap. Only what outlasts one belongs to the tail.
    accusations = peaks(evidence, EVIDENCE_CAP)
    naming = max(level_for(accusations, EVIDENCE_CAP, allowed), tuning.naming_evidence)
    alarming = (sustained > on).any(axis=1) | (evidence >= naming)
    figures = {
        "budget_per_month": budget_per_s * MONTH_S,
        "held_out_seconds": seconds,
        "held_out_alarms": len(peaks(alarming.astype(float), 0)),
        "extrapolated": budget_per_s * seconds < SHOWN_ALARMS,
    }
    return replace(tuning, naming_evidence=naming, mismatch_on=on, mismatch_off=off), figures
