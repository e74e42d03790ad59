"""Runs a bundle's networks with onnxruntime."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from stillwell.core.detector import Detector
from stillwell.core.features import FEATURES
from stillwell.core.model import Floats, Model
from stillwell.core.pruning import Rule
from stillwell.core.tuning import Tuning
from stillwell.errors import BadInput
from stillwell.formats.bundle import DIAGNOSER, LOCALIZER, PREDICTOR, Bundle


def open_session(network: bytes) -> onnxruntime.InferenceSession:
    """One thread that sleeps between samples; the default session spins a whole core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])


def as_function(network: bytes) -> Callable[[NDArray[np.floating]], Floats]:
    """For a network with one input and one output."""
    session = open_session(network)
    name = session.get_inputs()[0].name
    return lambda given: np.asarray(session.run(None, {name: np.asarray(given, np.float32)})[0], np.float64)


def make_detector(model: Model, tuning: Tuning, networks: Mapping[str, bytes]) -> Detector:
    diagnoser, predictor = (
        as_function(networks[name]) if name in networks else None for name in (DIAGNOSER, PREDICTOR)
    )
    return Detector(model, tuning, as_function(networks[LOCALIZER]), diagnoser, predictor)


def load_detector(bundle: Bundle, rule: Rule | None = None) -> Detector:
    try:
        as_function(bundle.networks[LOCALIZER])(np.zeros((FEATURES, len(bundle.model.sensors))))
        return make_detector(bundle.model, replace(bundle.tuning, rule=rule or bundle.tuning.rule), bundle.networks)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise BadInput(f"{bundle.folder}: its networks cannot be run; train the bundle again") from error
