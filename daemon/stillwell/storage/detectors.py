"""Makes a bundle's detector. The package's networks stand in for any that it lacks."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files

import numpy as np
from threadpoolctl import threadpool_limits

from stillwell.core.alarms import LATCH, update_latches
from stillwell.core.copies import Tape
from stillwell.core.detector import Detector
from stillwell.core.lies import DESCRIPTION, LIES
from stillwell.core.model import Model
from stillwell.core.pruning import Rule
from stillwell.core.values import Alarm, AlarmKind, Sample
from stillwell.detectors.given import features as given_features
from stillwell.detectors.given.detector import GivenDetector
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.tuning import Tuning
from stillwell.detectors.learned import features as learned_features
from stillwell.detectors.learned.calibration import Calibration
from stillwell.detectors.learned.detector import LearnedDetector
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.files.access import blaming
from stillwell.storage.bundle import DIAGNOSER, LOCALIZER, Bundle
from stillwell.storage.networks import Trial, as_function, as_localizer, tried
from stillwell.storage.upgrade import calibrated


def shipped_networks() -> dict[str, bytes]:
    """The localizer for any given model, and the diagnoser for any plant. `make networks` makes them."""
    return {name: (files("stillwell") / "networks" / name).read_bytes() for name in (LOCALIZER, DIAGNOSER)}


def make_detector(model: Model, tuning: Tuning | Calibration, networks: Mapping[str, bytes]) -> Detector:
    """The process uses one BLAS thread from then on. More would be far slower wherever another core is busy."""
    threadpool_limits(1)
    networks = shipped_networks() | dict(networks)
    diagnoser = tried(DIAGNOSER, as_function, networks[DIAGNOSER], ([(1, DESCRIPTION)], (1, len(LIES) - 1)))
    if isinstance(model, LearnedModel) and isinstance(tuning, Calibration):
        tags, features = len(model.tags), learned_features.FEATURES
        trials: list[Trial] = [([(samples, features, tags)], (samples, 1, tags)) for samples in (1, 2)]
        return LearnedDetector(model, tuning, tried(LOCALIZER, as_localizer, networks[LOCALIZER], *trials), diagnoser)
    assert isinstance(model, LinearModel) and isinstance(tuning, Tuning)
    trials = [([(count, given_features.FEATURES), (count, count)], (count,)) for count in (2, len(model.sensors))]
    return GivenDetector(model, tuning, tried(LOCALIZER, as_function, networks[LOCALIZER], *trials), diagnoser)


def compile_for(model: Model) -> None:
    """Meet a standing alarm and a jump, so that no live sample waits for the compiler."""
    update_latches(np.zeros(0, LATCH), 0.0, np.zeros(0, bool), np.zeros(0, bool), 1, 1)
    Tape.start(2).watch(np.zeros(2), np.zeros((2, 2)))
    if isinstance(model, LinearModel):
        detector, values = GivenDetector(model, Tuning.untuned(model)), model.usual.copy()
        detector.restart([Alarm(AlarmKind.SENSOR_INCONSISTENT, 0.0, (model.sensors[detector.costs.sensors[0]],))])
        for t in range(3):
            values[: len(model.sensors)] += 30 * model.unit * (t == 2)
            detector.step(Sample.of(t * model.period_s, values))


def load_detector(bundle: Bundle, rule: Rule | None = None) -> Detector:
    bundle = calibrated(bundle)
    assert bundle.tuning
    with blaming(bundle.folder):
        return make_detector(bundle.model, replace(bundle.tuning, rule=rule or bundle.tuning.rule), bundle.networks)
