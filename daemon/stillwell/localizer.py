"""Runs a bundle's networks with onnxruntime."""

from dataclasses import replace

import numpy as np
import onnxruntime

from stillwell.core.detector import Detector
from stillwell.core.features import FEATURES, Features
from stillwell.core.model import Floats
from stillwell.core.pruning import Rule
from stillwell.core.tracker import Localizer
from stillwell.errors import BadInput
from stillwell.formats.bundle import LOCALIZER, Bundle


def open_session(network: bytes) -> onnxruntime.InferenceSession:
    """One thread that sleeps between samples; the default session spins a whole core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])


def onnx_localizer(network: bytes) -> Localizer:
    session = open_session(network)

    def localize(features: Features) -> Floats:
        return np.asarray(session.run(None, {"features": features})[0], np.float64)

    return localize


def load_detector(bundle: Bundle, rule: Rule | None = None) -> Detector:
    try:
        localizer = onnx_localizer(bundle.localizer)
        localizer(np.zeros((FEATURES, len(bundle.model.sensors)), np.float32))
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise BadInput(f"{bundle.folder / LOCALIZER}: cannot be run; train the bundle again") from error
    return Detector(bundle.model, replace(bundle.tuning, rule=rule or bundle.tuning.rule), localizer)
