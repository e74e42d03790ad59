"""The confidence vector, calibrated probabilities and alarm thresholds, all from held-out runs."""

from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from stillwell.core.alarms import EVIDENCE_CAP
from stillwell.core.checks import STATISTICS
from stillwell.core.delays import raise_delay
from stillwell.core.model import Floats, Model
from stillwell.core.pruning import Rule
from stillwell.core.tuning import Tuning
from stillwell.localizer import make_detector
from stillwell_training.episodes import Episodes
from stillwell_training.rollouts import Examples, Job, verdicts


def untuned(model: Model, model_error: float) -> Tuning:
    """Enough for the detector to run while it is trained; it raises no mismatch alarm."""
    never = np.full(len(STATISTICS), np.inf)
    return Tuning(
        rule=Rule.RISK,
        confidence=np.ones(len(model.sensors)),
        slope=1.0,
        intercept=0.0,
        model_error=model_error,
        naming_evidence=EVIDENCE_CAP * raise_delay(model),
        mismatch_on=never,
        mismatch_off=never,
    )


def calibrate(tuning: Tuning, held_out: Examples) -> tuple[Tuning, dict[str, float]]:
    """Fit Platt's scaling and measure the confidence vector. Also gives how good the result is."""
    said, weight, safe = held_out.log_odds.astype(float), held_out.weight.astype(float), held_out.safe
    weight /= weight.sum()

    def loss(line: Floats) -> tuple[float, Floats]:
        z = line[0] * said + line[1]
        error = weight * (expit(z) - safe)
        total = (weight * np.logaddexp(0, np.where(safe, -z, z))).sum()
        return float(total), np.array([(error * said).sum(), error.sum()])

    line = minimize(loss, np.array([1.0, 0.0]), jac=True, bounds=[(0.2, 5), (-5, 5)]).x
    chance = expit(line[0] * said + line[1])
    right = weight * ((chance >= 0.5) == safe)
    bins = np.minimum(chance * 10, 9).astype(int).ravel()
    figures = {
        "log_loss": loss(line)[0],
        "accuracy": float(right.sum()),
        "accuracy_of_calling_all_safe": float((weight * safe).sum()),
        "calibration_error": float(np.abs(np.bincount(bins, (weight * (chance - safe)).ravel())).sum()),
    }
    confidence = np.minimum(right.sum(axis=0) / np.maximum(weight.sum(axis=0), 1e-300), 1)
    return replace(tuning, confidence=confidence, slope=float(line[0]), intercept=float(line[1])), figures


def detection_trials(job: Job, networks: dict[str, bytes]) -> list[bool]:
    """For each episode with a lie beyond three noise units: whether an alarm is raised while it lasts."""
    rng, found = np.random.default_rng(job.seed), []
    episodes, detector = Episodes(job.model, job.source, job.generator), make_detector(job.model, job.tuning, networks)
    for _ in range(max(job.samples // job.length, 1)):
        episode = episodes.draw(job.length, rng)
        lying = np.flatnonzero((np.abs(episode.lie) > 3 * episodes.unit).any(axis=1))
        if len(lying) > 2 * raise_delay(job.model):
            found.append(any(v.attack_alarm for v in islice(verdicts(detector, episode.run), lying[0], lying[-1] + 1)))
    return found
