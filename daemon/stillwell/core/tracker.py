"""Part II of Algorithm 1, and the observer: localize, prune, estimate."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from stillwell.core.coasting import Coasting, Pull, release
from stillwell.core.features import CLIP, Evidence, Features, Look, Traces, absorb, extract
from stillwell.core.inputs import HeldInputs, take
from stillwell.core.kalman import Belief, Kalman, Step
from stillwell.core.model import HORIZON, Floats, Mask, Model, some
from stillwell.core.observer import RECALL, Window, observe, retract
from stillwell.core.pruning import Rule, prune_by_paper, prune_by_risk
from stillwell.core.statuses import Statuses
from stillwell.core.tuning import Tuning
from stillwell.core.values import Sample

Localizer = Callable[[Features], Floats]  # each sensor's log-odds of being safe, before calibration


@dataclass(slots=True)
class Track:
    """What the tracker remembers."""

    window: Window
    unpruned: Belief
    trusted: Mask  # the last verdict on each sensor that was present
    inputs: HeldInputs
    pull: Pull
    traces: Traces


@dataclass(frozen=True, slots=True)
class Finding:
    """What the tracker made of one sample."""

    evidence: Evidence
    features: Features
    log_odds: Floats  # of being safe, calibrated
    safe: Floats
    final: Look
    expected: Floats
    forged: int | None  # the input whose status the sensors contradict

    @property
    def kept(self) -> Mask:
        return self.final.gain.weights.used


class Tracker:
    def __init__(self, model: Model, tuning: Tuning, localizer: Localizer) -> None:
        self.model, self.tuning, self.localizer = model, tuning, localizer
        self.kalman, self._unpruned = Kalman(model), Kalman(model)
        self._coasting = Coasting(self.kalman, adaptive=tuning.model_error > 0)
        self._statuses = Statuses(self.kalman)

    def start(self) -> Track:
        n, m, prior = len(self.model.states), len(self.model.sensors), self.kalman.prior
        inputs = HeldInputs.start(self.kalman)
        return Track(Window.start(prior, m), prior, np.ones(m, bool), inputs, Pull.start(n), Traces.start(m))

    def step(self, track: Track, sample: Sample) -> Finding:
        kalman, tuning, window, traces = self.kalman, self.tuning, track.window, track.traces
        C = self.model.C
        step = take(kalman, track.inputs, sample)
        if track.pull.unexplained is not None:
            step = replace(
                step, doubt=np.diag(track.pull.unexplained) + (0 if step.doubt is None else step.doubt)
            )
        y, present = step.y, step.used

        # Localize, from how this sample looks to the sensors that were trusted until now.
        gain = kalman.gain(window.belief.P, step.using(present & track.trusted))
        predicted = self.model.A @ window.belief.x + step.drive
        innovation = (y - C @ predicted) * present
        forged = self._statuses.contradicted(gain, innovation, sample) if self.model.statuses else None
        if forged is not None:
            shift = self._statuses.flip(track.inputs, forged)
            step, predicted = replace(step, drive=step.drive + shift), predicted + shift
            innovation = (y - C @ predicted) * present
        evidence = self._evidence(track, step)
        belief = Belief(predicted + gain.K @ innovation, gain.after)
        expected = C @ belief.x
        look = Look.of(gain, y, expected, present)
        features = extract(traces, evidence, innovation, look, kalman.nominal.unit)
        log_odds = tuning.slope * self.localizer(features) + tuning.intercept
        safe = expit(log_odds)

        if tuning.rule is Rule.PAPER:
            kept = prune_by_paper(kalman, safe, tuning.confidence, present)
        else:
            kept = prune_by_risk(kalman, safe, tuning.confidence, present, track.trusted, step.added)
        np.copyto(track.trusted, kept, where=present)
        distrusted = present & (log_odds < 0)
        if some(distrusted) and self._retract(track, distrusted, kept, step):
            predicted = self.model.A @ window.belief.x + step.drive
        gain = observe(kalman, window, step.using(kept))
        if gain is not look.gain or some(window.belief.x != belief.x):
            expected = C @ window.belief.x
            look = Look.of(gain, y, expected, present)

        if traces.age >= HORIZON:  # the first corrections only find the state
            self._coasting.update(track.pull, window.belief.x - predicted, gain)
        absorb(traces, evidence, look, *self._coasting.along_sensors(track.pull))
        return Finding(evidence, features, log_odds, safe, look, expected, forged)

    def _retract(self, track: Track, distrusted: Mask, kept: Mask, step: Step) -> bool:
        """Undo the window. Go further back if the liars have dragged a state that nothing else measures."""
        window, before, depth = track.window, track.window.belief.x, HORIZON
        if some(distrusted & (window.idle < RECALL // 2)):
            dragged = self._coasting.dragged(track.pull) & self.kalman.weights(kept, step.added).unbacked
            if some(dragged):
                distrusted, depth = distrusted & self.model.C[:, dragged].any(axis=1), RECALL
        if not retract(self.kalman, window, distrusted, depth):
            return False
        release(track.pull, window.belief.x - before)
        return True

    def _evidence(self, track: Track, step: Step) -> Evidence:
        track.unpruned, gain = self._unpruned.advance(track.unpruned, step)
        look = Look.of(gain, step.y, self.model.C @ track.unpruned.x, step.used)
        change = np.minimum((step.y - track.traces.last) ** 2 / (2 * gain.weights.noise), CLIP**2)
        change[np.isnan(change) | ~step.used] = 1
        return Evidence(step.y, step.used, look.residual, gain.weights.parity(look.offset), change)
