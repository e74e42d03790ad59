"""Makes a bundle's detector. The package's networks stand in for any that it lacks."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.resources import files

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from stillwell.core.alarms import LATCH, update_latches
from stillwell.core.copies import Tape
from stillwell.core.detector import Detector
from stillwell.core.model import Floats, Model
from stillwell.core.pruning import Rule
from stillwell.core.values import Alarm, AlarmKind, Sample
from stillwell.detectors.given import features as given_features
from stillwell.detectors.given.detector import GivenDetector
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.tuning import Tuning
from stillwell.detectors.learned import features as learned_features
from stillwell.detectors.learned.calibration import Calibration
from stillwell.detectors.learned.detector import LearnedDetector
from stillwell.detectors.learned.outlook import Localizer
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.errors import BadInput
from stillwell.storage.bundle import DIAGNOSER, LOCALIZER, Bundle
from stillwell.storage.upgrade import calibrated


def shipped_networks() -> dict[str, bytes]:
    """The localizer for any given model, and the diagnoser for any plant. `make networks` makes them."""
    return {name: (files("stillwell") / "networks" / name).read_bytes() for name in (LOCALIZER, DIAGNOSER)}


def open_session(network: bytes) -> onnxruntime.InferenceSession:
    """One thread that sleeps between samples; the default session spins a whole core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])


def as_function(network: bytes) -> Callable[..., Floats]:
    """For a network with one output."""
    session = open_session(network)
    names = [each.name for each in session.get_inputs()]

    def run(*given: NDArray[np.floating]) -> Floats:
        feed = {name: np.asarray(each, np.float32) for name, each in zip(names, given, strict=True)}
        return np.asarray(session.run(None, feed)[0], np.float64)

    return run


def as_localizer(network: bytes) -> Localizer:
    """A learned plant's."""
    session = open_session(network)
    return lambda features: np.asarray(session.run(None, {"features": features})[0])


def make_detector(model: Model, tuning: Tuning | Calibration, networks: Mapping[str, bytes]) -> Detector:
    """The process uses one BLAS thread from then on. More would be far slower wherever another core is busy."""
    threadpool_limits(1)
    networks = shipped_networks() | dict(networks)
    diagnoser = as_function(networks[DIAGNOSER])
    if isinstance(model, LearnedModel) and isinstance(tuning, Calibration):
        localizer = as_localizer(networks[LOCALIZER])
        localizer(np.zeros((1, learned_features.FEATURES, 2), np.float32))
        return LearnedDetector(model, tuning, localizer, diagnoser)
    assert isinstance(model, LinearModel) and isinstance(tuning, Tuning)
    (given := as_function(networks[LOCALIZER]))(np.zeros((2, given_features.FEATURES)), np.eye(2))
    return GivenDetector(model, tuning, given, diagnoser)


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
    try:
        return make_detector(bundle.model, replace(bundle.tuning, rule=rule or bundle.tuning.rule), bundle.networks)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise BadInput(f"{bundle.folder}: its networks cannot be run; make the bundle again") from error
