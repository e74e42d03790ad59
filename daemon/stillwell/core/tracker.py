"""Part II of Algorithm 1, and the observer: localize, prune, estimate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from stillwell.core.coasting import Coasting, Pull, release
from stillwell.core.features import SETTLING, Evidence, Features, Look, Traces, absorb, compare_paths, extract
from stillwell.core.inputs import HeldInputs, take
from stillwell.core.kalman import Belief, Kalman, Step
from stillwell.core.model import HORIZON, Floats, Mask, Model, some
from stillwell.core.observer import RECALL, Window, append, observe, retract
from stillwell.core.pruning import Rule, prune_by_paper, prune_by_risk
from stillwell.core.statuses import Statuses
from stillwell.core.tuning import Tuning
from stillwell.core.values import Sample
from stillwell.core.votes import Votes
from stillwell.core.witness import Witness

Localizer = Callable[[Features], Floats]  # each sensor's log-odds of being safe, before calibration

DISCORD = 3.0  # mean squared residual at which the kept sensors contradict each other
CONVICTED = -5.0  # the log-odds of a sensor on probation
VERIFIABLE = 8.0  # times its usual noise unit, within which the rest must know what a sensor should read
FAR = 3.0  # noise units
JUMP = 8.0  # noise units in one sample
APPEAL_CAP = 1.5  # log-odds that one sample can add
PACE_S = 0.1  # the longest that a calm plant goes without a review


@dataclass(slots=True)
class Track:
    """What the tracker remembers."""

    window: Window
    unpruned: Belief
    trusted: Mask  # the last verdict on each sensor that was present
    inputs: HeldInputs
    pull: Pull
    traces: Traces
    probation: Floats  # samples for which each sensor must agree with the rest before it may be trusted
    appeal: Floats  # summed log-odds in favour of each set-aside sensor that is far from the estimate
    jump: Floats  # with which each traceless sensor left the model's path, if it did
    unreviewed: int = 0  # samples since the last review
    calm: bytes = b""  # the statuses at that review, if it changed nothing


class Review(NamedTuple):
    """What the localizer saw and said."""

    features: Features
    log_odds: Floats  # of being safe, calibrated
    safe: Floats
    samples: int  # that it stands for


class Finding(NamedTuple):
    """What the tracker made of one sample."""

    evidence: Evidence
    final: Look
    expected: Floats
    squares: tuple[float, float]  # summed over the kept sensors' residuals, and over the unpruned filter's
    forged: int | None  # the input whose status the sensors contradict
    review: Review | None

    @property
    def kept(self) -> Mask:
        return self.final.gain.weights.used


class Tracker:
    """Every sample is filtered and tested. A review, which is most of the cost, localizes and prunes anew.

    A plant sampled faster than PACE_S is reviewed on any sample that surprises or follows a change, and
    otherwise once a window. A verdict that late still undoes the damage. Slower plants review every sample.
    """

    def __init__(self, model: Model, tuning: Tuning, localizer: Localizer) -> None:
        self.model, self.tuning, self.localizer = model, tuning, localizer
        self.kalman = Kalman(model)
        self.witness = Witness(model, self.kalman.nominal)
        self.coasting = Coasting(self.kalman, adaptive=tuning.model_error > 0)
        self._votes = Votes(model, self.kalman.nominal.unit)
        self._statuses = Statuses(self.kalman)
        self.probation = model.samples(6 * 3600, 6, SETTLING)
        self._appeal = APPEAL_CAP * model.samples(60, 1, 3 * HORIZON)
        self._pace = model.samples(PACE_S, 1, HORIZON)
        self._surprise = np.sqrt(2 * np.log(len(model.sensors)) + 6.5)  # noise exceeds it on 1% of samples

    def start(self) -> Track:
        n, m, prior = len(self.model.states), len(self.model.sensors), self.kalman.prior
        inputs = HeldInputs.start(self.kalman)
        return Track(
            Window.start(prior, m), prior, np.ones(m, bool), inputs, Pull.start(n), Traces.start(m), *np.zeros((3, m))
        )

    def distrust(self, track: Track, sensors: Mask) -> None:
        """After a fresh start the localizer cannot know of an earlier lie, and the liars may be the majority."""
        track.trusted &= ~sensors
        track.probation[sensors] = self.probation
        track.traces.agreed[sensors] = SETTLING  # they were shown wrong, and are not merely outvoted

    def step(self, track: Track, sample: Sample) -> Finding:
        A, C, window = self.model.A, self.model.C, track.window
        step = take(self.model, track.inputs, sample, watch=not track.unreviewed)
        if track.pull.unexplained is not None:
            step = step._replace(doubt=np.diag(track.pull.unexplained) + (0 if step.doubt is None else step.doubt))
        y, present = step.y, step.used

        # How this sample looks to the sensors that were trusted until now.
        trial = step.using(present & track.trusted)
        gain = self.kalman.gain(window.belief.P, trial)
        predicted = A.dot(window.belief.x) + step.drive
        innovation = (y - C.dot(predicted)) * present
        forged = self._statuses.contradicted(gain, innovation, sample) if self.model.statuses else None
        if forged is not None:
            shift = self._statuses.flip(track.inputs, forged)
            step, predicted = step._replace(drive=step.drive + shift), predicted + shift
            trial, innovation = step.using(trial.used), (y - C @ predicted) * present
        track.unpruned, evidence = self.witness.watch(track.unpruned, step, track.traces.last)
        belief = Belief(predicted + gain.K.dot(innovation), gain.after)
        expected = C.dot(belief.x)
        look = Look.of(gain, y, expected, present)

        track.unreviewed += 1
        statuses, review, changed = sample.status.tobytes(), None, False
        calm = track.calm == statuses and forged is None
        calm = calm and not some((np.abs(look.residual) > self._surprise) & trial.used)
        if not calm or track.unreviewed >= self._pace:
            review = self._localize(track, evidence, innovation, look, track.unreviewed if calm else 1)
            changed = self._prune(track, review, step, look)
            settled = not changed and forged is None and track.traces.age >= SETTLING
            track.calm, track.unreviewed = statuses if settled else b"", 0
        if changed:
            predicted = A @ window.belief.x + step.drive
            gain = observe(self.kalman, window, step.using(present & track.trusted))
            expected = C @ window.belief.x
            look = Look.of(gain, y, expected, present)
        else:
            append(window, trial, belief)
        if track.traces.age >= HORIZON:  # the first corrections only find the state
            self.coasting.add(track.pull, window.belief.x - predicted)
        squares = absorb(track.traces, evidence, look)
        if review and squares[0] > DISCORD * gain.weights.count:
            self.coasting.disown(track.pull, gain)
        return Finding(evidence, look, expected, squares, forged, review)

    def _localize(self, track: Track, evidence: Evidence, innovation: Floats, look: Look, samples: int) -> Review:
        traces, tuning = track.traces, self.tuning
        if traces.age >= HORIZON:
            self.coasting.review(track.pull, look.gain, track.unreviewed)
        paths = compare_paths(traces, look.gain, *self.coasting.along_sensors(track.pull), track.unreviewed)
        votes = self._votes.count(traces.lately, evidence.present, look.gain.weights.used)
        features = extract(traces, evidence, innovation, look, paths, votes, self.kalman.nominal.unit)
        log_odds = tuning.slope * self.localizer(features) + tuning.intercept
        if (acquitted := self.witness.acquits(evidence, look.offset)) is not None:
            log_odds = np.where(acquitted, np.maximum(log_odds, APPEAL_CAP), log_odds)
        if some(self.witness.traceless):
            log_odds = np.where(self._holds_jump(track, innovation, look), np.minimum(log_odds, CONVICTED), log_odds)
        if some(track.probation):
            agrees = (np.abs(traces.offset) < self.kalman.nominal.unit) & (
                look.gain.unit < VERIFIABLE * self.kalman.nominal.unit
            )
            served = np.where(agrees, track.probation - samples, self.probation * (track.probation > 0))
            track.probation = np.where(evidence.present, np.maximum(served, 0), track.probation)
            log_odds = np.where(track.probation > 0, np.minimum(log_odds, CONVICTED), log_odds)
        return Review(features, log_odds, expit(log_odds), samples)

    def _holds_jump(self, track: Track, innovation: Floats, look: Look) -> Mask:
        """Nothing later can show such a lie, so it is remembered until it ends or the coasting sd covers it."""
        size = np.abs(innovation) * look.gain.surprise
        np.copyto(track.jump, innovation * (self.witness.traceless & (size > JUMP)), where=track.trusted)
        return np.asarray((np.abs(innovation - track.jump) < np.abs(track.jump) / 2) & (size > FAR))

    def _prune(self, track: Track, review: Review, step: Step, look: Look) -> bool:
        """Choose whom to trust. Tells whether that changes the kept set or the past."""
        kalman, tuning, present = self.kalman, self.tuning, step.used
        if tuning.rule is Rule.PAPER:
            kept = prune_by_paper(kalman, review.safe, tuning.confidence, present)
        else:
            kept = prune_by_risk(kalman, review.safe, tuning.confidence, present, track.trusted, step.added)
        # Taking back a sensor that is far from the estimate moves the estimate to it, after which it looks
        # honest. So that takes a steady opinion, and not one doubtful review.
        far = ~track.trusted & (np.abs(look.residual) > FAR)
        favour = np.minimum(review.log_odds, APPEAL_CAP) * review.samples
        track.appeal = np.where(present, np.maximum(track.appeal + favour, 0) * ~track.trusted, track.appeal)
        kept &= ~far | (track.appeal >= self._appeal)
        changed = some(kept ^ (present & track.trusted))
        np.copyto(track.trusted, kept, where=present)
        distrusted = present & (review.log_odds < 0)
        return (some(distrusted) and self._retract(track, distrusted, kept, step)) or changed

    def _retract(self, track: Track, distrusted: Mask, kept: Mask, step: Step) -> bool:
        """Undo the window. Go further back if the liars have dragged a state that nothing else measures."""
        window, before, depth = track.window, track.window.belief.x, HORIZON + self._pace - 1
        if some(distrusted & (window.idle < RECALL // 2)):
            dragged = self.coasting.dragged(track.pull) & self.kalman.weights(kept, step.added).unbacked
            if some(dragged):
                distrusted, depth = distrusted & self.model.C[:, dragged].any(axis=1), RECALL
        if not retract(self.kalman, window, distrusted, depth):
            return False
        release(track.pull, window.belief.x - before)
        return True
