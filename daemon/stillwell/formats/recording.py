"""An incident's recording: the detector's memory, and the samples that followed it. Data only, as JSON."""

import base64
import dataclasses
import json
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stillwell.core.alarms import AlarmMemory, Latches
from stillwell.core.checks import CheckMemory
from stillwell.core.coasting import Pull
from stillwell.core.detector import Assessment, Memory
from stillwell.core.features import Traces
from stillwell.core.inputs import HeldInputs
from stillwell.core.kalman import Belief, Step
from stillwell.core.lies import LieMemory
from stillwell.core.observer import Window
from stillwell.core.pruning import Rule
from stillwell.core.tracker import Track
from stillwell.core.values import Alarm, AlarmKind, Lie, Quality, Sample
from stillwell.formats.files import blaming, read_bytes

FORMAT = 1  # raise it, with a migration, when a field of any type below changes
LARGEST_RECORDING = 2**31  # bytes
DTYPES = ("<f8", "|b1", "|i1")


class Recording(NamedTuple):
    bundle_sha256: str
    rule: Rule
    tags: tuple[str, ...]
    memory: Memory
    samples: list[Sample]


TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        Recording, Rule, Memory, Track, Window, Step, Belief, HeldInputs, Pull, Traces, CheckMemory, AlarmMemory,
        Latches, Assessment, Alarm, AlarmKind, Quality, Sample, Lie, LieMemory,
    )
}  # fmt: skip


def recording_json(recording: Recording) -> bytes:
    arrays: list[Any] = []
    places: dict[int, int] = {}  # a settled filter shares one covariance among all its steps

    def plain(value: Any) -> Any:
        name = type(value).__name__
        if isinstance(value, np.ndarray):
            if places.setdefault(id(value), len(arrays)) == len(arrays):
                arrays.append([value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()])
            return {"array": places[id(value)]}
        if isinstance(value, Enum):
            return {name: [value.value]}
        if name in TYPES:
            fields = value if isinstance(value, tuple) else (getattr(value, f.name) for f in dataclasses.fields(value))
            return {name: list(map(plain, fields))}
        if isinstance(value, list | tuple):
            return {name: list(map(plain, value))}
        if isinstance(value, dict):
            return {name: [[key, plain(item)] for key, item in value.items()]}
        return {name: list(value)} if isinstance(value, bytes) else value

    return json.dumps({"format": FORMAT, "recording": plain(recording), "arrays": arrays}).encode()


def parse_recording(content: bytes) -> Recording:
    """Raises ValueError if it is not one."""

    def built(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        ((name, parts),) = value.items()
        if name == "array":
            return arrays[parts].copy()
        if name == "dict":
            return {key: built(item) for key, item in parts}
        containers: dict[str, Any] = {"list": list, "tuple": tuple, "bytes": bytes}
        return containers[name](map(built, parts)) if name in containers else TYPES[name](*map(built, parts))

    try:
        document = json.loads(content)
        if document["format"] == FORMAT:
            arrays = [
                np.frombuffer(base64.b64decode(data), DTYPES[DTYPES.index(dtype)]).reshape(shape)
                for dtype, shape, data in document["arrays"]
            ]
            return Recording._make(built(document["recording"]))
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ValueError("not an incident as `stillwell alarms --export` writes it") from error
    raise ValueError(f"has format {document['format']}, and this Stillwell reads format {FORMAT}")


def read_recording(path: Path) -> Recording:
    with blaming(path):
        return parse_recording(read_bytes(path, LARGEST_RECORDING))
