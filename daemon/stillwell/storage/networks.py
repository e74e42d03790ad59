"""Opens a bundle's ONNX networks. One is refused unless it is plain data, and answers as its job demands."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnxruntime
from google.protobuf.message import Message
from numpy.typing import NDArray

from stillwell.core.model import Floats
from stillwell.detectors.learned.outlook import Localizer

Shape = tuple[int, ...]
Trial = tuple[list[Shape], Shape]  # of some inputs, and of the answer to them


def _parts(message: Any) -> Iterator[Any]:
    """It, and every message within it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _parts(part)


def _check_plain(network: bytes) -> None:
    """Few networks hold either word, so the daemon seldom pays for loading onnx."""
    if b"location" in network or b"Loop" in network:
        import onnx

        for part in _parts(onnx.load_from_string(network)):
            if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
                raise ValueError("it keeps its weights in another file")
            if isinstance(part, onnx.NodeProto) and part.op_type == "Loop":
                raise ValueError("it has a loop, which may never end")


def open_session(network: bytes) -> onnxruntime.InferenceSession:
    """One thread that sleeps between samples; the default session spins a whole core."""
    _check_plain(network)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # its errors are raised too
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.load_model_format", "ONNX")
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


def tried(name: str, opener: Callable[[bytes], Any], network: bytes, *trials: Trial) -> Any:
    """The opened network. Raises ValueError if it fails a trial."""
    try:
        function = opener(network)
        for given, wanted in trials:
            answer = function(*(np.full(shape, 0.1, np.float32) for shape in given))
            if answer.shape != wanted or not np.isfinite(answer).all():
                raise ValueError(f"it must give {wanted} finite numbers, but gives {answer.shape}")
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise ValueError(f"{name} cannot be run: {str(error).splitlines()[0][:200]}; make the bundle again") from error
    return function
