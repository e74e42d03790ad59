"""An incident's recording: the detector's memory, and the samples that followed it. Data only, as JSON."""

import base64
import dataclasses
import json
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillwell.core.alarms import LATCH, AlarmMemory
from stillwell.core.copies import RUN, Tape
from stillwell.core.lies import LieMemory
from stillwell.core.pruning import Rule
from stillwell.core.values import Alarm, AlarmKind, Lie, Sample
from stillwell.detectors.given.bank import Bank
from stillwell.detectors.given.detector import Memory
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.scenes import HELD, Context
from stillwell.detectors.given.slots import SLOT
from stillwell.files.access import blaming, read_bytes
from stillwell.units import LAST_TIME

FORMAT = 3  # raise it, with a migration, when a field of any type below changes
LARGEST_RECORDING = 2**31  # bytes
DTYPES = {dtype.str: dtype for dtype in (*map(np.dtype, ("<f8", "<f4", "|b1", "|i1", "<i8")), SLOT, LATCH, RUN, HELD)}


class Recording(NamedTuple):
    """Only the alarms are kept of format 1's memory, of a learned plant's at 2, and in a large plant's incidents."""

    bundle_sha256: str
    rule: Rule
    tags: tuple[str, ...]
    memory: object  # a detector's snapshot, or only its alarms
    samples: list[Sample]
    totalizers: tuple[str, ...] = ()  # of which the samples have the rates


TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        Recording, Rule, Memory, Explanation, Bank, Context, Tape, AlarmMemory, Alarm, AlarmKind,
        Sample, Lie, LieMemory,
    )
}  # fmt: skip
FIRST_TYPES: dict[str, Any] = {
    **TYPES,
    **dict.fromkeys(
        (
            "Track",
            "Window",
            "Step",
            "Belief",
            "HeldInputs",
            "Pull",
            "Traces",
            "CheckMemory",
            "AlarmMemory",
            "Latches",
            "Quality",
        ),
        lambda *_: None,
    ),
    "Assessment": lambda _, alarms, *rest: alarms,
    "Memory": lambda *fields: fields[-1] or (),
}
SECOND_TYPES: dict[str, Any] = {
    **TYPES,
    "Breaches": lambda *_: None,
    "Memories": lambda *_: (),
    "Context": lambda inputs, _, tolerance, inexact, __, age: Context(inputs, tolerance, inexact, age),
    "Memory": lambda *fields: Memory(*fields[:4], *fields[5:]),
}
TYPES_BY_FORMAT = {1: FIRST_TYPES, 2: SECOND_TYPES, FORMAT: TYPES}


def recording_parts(recording: Recording) -> Iterator[bytes]:
    """Its JSON, an array at a time, as a large plant's is large."""
    arrays: list[NDArray[Any]] = []
    places: dict[int, int] = {}  # samples and explanations share many

    def plain(value: Any) -> Any:
        name = type(value).__name__
        if isinstance(value, np.ndarray):
            if places.setdefault(id(value), len(arrays)) == len(arrays):
                arrays.append(value)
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
        return value.item() if isinstance(value, np.generic) else value

    yield f'{{"format": {FORMAT}, "recording": {json.dumps(plain(recording))}, "arrays": ['.encode()
    for number, array in enumerate(arrays):
        yield f'{", " if number else ""}["{array.dtype.str}", {list(array.shape)}, "'.encode()
        yield base64.b64encode(array.tobytes())
        yield b'"]'
    yield b"]}"


def recording_json(recording: Recording) -> bytes:
    return b"".join(recording_parts(recording))


def _checked(recording: Recording) -> Recording:
    """Raises ValueError unless each sample has a time, and all that it should for each tag."""
    wanted = [(np.dtype(kind), (len(recording.tags),)) for kind in (float, np.int8, float)]
    for sample in recording.samples:
        found = [(each.dtype, each.shape) for each in (sample.values, sample.status, sample.variance)]
        if found != wanted or not 0 <= sample.time < LAST_TIME:
            raise ValueError("a sample does not fit the tags")
    return recording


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
        return containers[name](map(built, parts)) if name in containers else types[name](*map(built, parts))

    try:
        document = json.loads(content)
        if document["format"] in TYPES_BY_FORMAT:
            types = TYPES_BY_FORMAT[document["format"]]
            arrays = [
                np.frombuffer(base64.b64decode(data), DTYPES[dtype]).reshape(shape)
                for dtype, shape, data in document["arrays"]
            ]
            return _checked(Recording._make(built(document["recording"])))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError("not an incident as `stillwell alarms --export` writes it") from error
    raise ValueError(f"has format {document['format']}, and this Stillwell reads formats up to {FORMAT}")


def read_recording(path: Path) -> Recording:
    with blaming(path):
        return parse_recording(read_bytes(path, LARGEST_RECORDING))
