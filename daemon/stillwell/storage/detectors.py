"""Runs a bundle's networks with onnxruntime, or the package's own where it has none."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.resources import files

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from stillwell.core.alarms import LATCH, update_latches
from stillwell.core.detector import Detector
from stillwell.core.model import Floats, Model
from stillwell.core.pruning import Rule
from stillwell.core.values import Alarm, AlarmKind, Sample
from stillwell.detectors.given.detector import GivenDetector
from stillwell.detectors.given.features import FEATURES
from stillwell.detectors.given.tuning import Tuning
from stillwell.detectors.given.zoned import ZonedDetector
from stillwell.detectors.learned.zones import zones_of
from stillwell.errors import BadInput
from stillwell.storage.bundle import DIAGNOSER, LOCALIZER, Bundle


def shipped_networks() -> dict[str, bytes]:
    """They serve any plant. `make networks` makes them."""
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


def make_detector(model: Model, tuning: Tuning, networks: Mapping[str, bytes]) -> Detector:
    """The process uses one BLAS thread from then on. More would be far slower wherever another core is busy."""
    threadpool_limits(1)
    networks, kind = shipped_networks() | dict(networks), ZonedDetector if len(zones_of(model)) > 1 else GivenDetector
    return kind(model, tuning, as_function(networks[LOCALIZER]), as_function(networks[DIAGNOSER]))


def compile_for(model: Model) -> None:
    """Meet a standing alarm and a jump, so that no live sample waits for the compiler."""
    model = zones_of(model)[0].model
    detector, values = GivenDetector(model, Tuning.untuned(model)), model.usual.copy()
    detector.restart([Alarm(AlarmKind.SENSOR_INCONSISTENT, 0.0, (model.sensors[detector.costs.sensors[0]],))])
    for t in range(3):
        values[: len(model.sensors)] += 30 * model.unit * (t == 2)
        detector.step(Sample.of(t * model.period_s, values))
    update_latches(np.zeros(0, LATCH), 0.0, np.zeros(0, bool), np.zeros(0, bool), 1, 1)  # for the HMI's copies


def load_detector(bundle: Bundle, rule: Rule | None = None) -> Detector:
    try:
        if LOCALIZER in bundle.networks:
            as_function(bundle.networks[LOCALIZER])(np.zeros((2, FEATURES)), np.eye(2))
        return make_detector(bundle.model, replace(bundle.tuning, rule=rule or bundle.tuning.rule), bundle.networks)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise BadInput(f"{bundle.folder}: its networks cannot be run; make the bundle again") from error
