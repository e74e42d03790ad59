"""Sparkplug B payloads, by the Eclipse specification. Only the fields that a reader of values needs are declared."""

import json
import math
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from stillwell.core.values import Status
from stillwell.wire import payloads
from stillwell.wire.quality import opc_da

NAMESPACE = "spBv1.0"
HOST_STATES = (f"{NAMESPACE}/STATE/+", "STATE/+")  # the topics of version 3, and of 2.2
LARGEST_PAYLOAD = 4 * 2**20  # bytes; a birth holds every metric of its node
REBIRTH, SESSION = "Node Control/Rebirth", "bdSeq"
INT64, DOUBLE, BOOLEAN = 4, 10, 11  # data types
SIGNED_BITS = {1: 8, 2: 16, 3: 32, INT64: 64}
GOOD = 192
DEEPEST, MOST_METRICS = 12, 200_000  # templates within each other; metrics in a payload
COMPRESSED = b"SPBV1.0_COMPRESSED"
VALUES = ("int_value", "long_value", "float_value", "double_value", "boolean_value", "string_value")
# For each message, its fields' numbers and types. A star marks a list. Text is bytes, as a sender's may be any.
SCHEMA = {
    "Payload": {"timestamp": (1, "uint64"), "metrics": (2, "*Metric"), "seq": (3, "uint64"), "uuid": (4, "bytes"),
                "body": (5, "bytes")},
    "Metric": {"name": (1, "bytes"), "alias": (2, "uint64"), "timestamp": (3, "uint64"), "datatype": (4, "uint32"),
               "is_historical": (5, "bool"), "is_null": (7, "bool"), "properties": (9, "PropertySet"),
               "int_value": (10, "uint32"), "long_value": (11, "uint64"), "float_value": (12, "float"),
               "double_value": (13, "double"), "boolean_value": (14, "bool"), "string_value": (15, "bytes"),
               "template_value": (18, "Template")},
    "Template": {"metrics": (2, "*Metric"), "is_definition": (5, "bool")},
    "PropertySet": {"keys": (1, "*bytes"), "values": (2, "*PropertyValue")},
    "PropertyValue": {"type": (1, "uint32"), "int_value": (3, "uint32"), "long_value": (4, "uint64")},
}  # fmt: skip


def _payload_class() -> Any:
    """In a pool of its own, so that it clashes with no other package's copy of the schema."""
    file, kinds = descriptor_pb2.FileDescriptorProto(name="sparkplug.proto"), descriptor_pb2.FieldDescriptorProto
    for name, fields in SCHEMA.items():
        message = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            label, kind = kinds.LABEL_REPEATED if kind[0] == "*" else kinds.LABEL_OPTIONAL, kind.lstrip("*")
            typed = {"type_name": f".{kind}"} if kind in SCHEMA else {"type": kinds.Type.Value(f"TYPE_{kind.upper()}")}
            message.field.add(name=key, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _payload_class()
Step = tuple[str, int | None]  # a name, which may be empty, and an alias


class Metric(NamedTuple):
    path: tuple[Step, ...]  # each template that it is in, from the outermost, and then itself
    datatype: int  # 0 if it is not given
    raw: int | float | None  # an integer is as it travels, unsigned
    status: Status  # MISSING if it is null or no number
    time: float | None  # seconds since 1970
    historical: bool


class Message(NamedTuple):
    seq: int | None
    time: float | None
    metrics: list[Metric]

    def find(self, name: str) -> int | float | None:
        return next((metric.raw for metric in self.metrics if metric.path[-1][0] == name), None)


def number(raw: int | float, datatype: int) -> float | None:
    """None if its type is needed and not known. A narrow negative may come in its own width or sign-extended."""
    if isinstance(raw, int) and (bits := SIGNED_BITS.get(datatype)):
        return float((raw + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1))
    return float(raw) if datatype or isinstance(raw, float) or raw < 2**7 else None


def _raw(metric: Any) -> int | float | None:
    raw = next((getattr(metric, key) for key in VALUES if metric.HasField(key) and not metric.is_null), None)
    if not isinstance(raw, bytes):
        return raw
    with suppress(ValueError):
        return payloads.number(raw.decode())
    return None


def _quality(metric: Any) -> Status:
    for key, value in zip(metric.properties.keys, metric.properties.values, strict=False):
        if key.lower() == b"quality" and (code := value.int_value or value.long_value) != GOOD:
            return opc_da(code) or Status.FAULT
    return Status.OK


def _flattened(metric: Any, above: Metric) -> Iterator[Metric]:
    """A template stands for itself only if it is null or bad. Its members follow, with its time and its status."""
    step = metric.name.decode(errors="replace"), metric.alias if metric.HasField("alias") else None
    time = metric.timestamp / 1000 if metric.HasField("timestamp") else above.time
    status = above.status or _quality(metric) or (Status.MISSING if metric.is_null else Status.OK)
    own = Metric((*above.path, step), metric.datatype, None, status, time, above.historical or metric.is_historical)
    if not metric.HasField("template_value"):
        raw = _raw(metric)
        status = status or (Status.MISSING if raw is None else Status.OK if math.isfinite(raw) else Status.FAULT)
        yield Metric(own.path, own.datatype, raw, status, time, own.historical)
    elif not metric.template_value.is_definition and len(own.path) < DEEPEST:
        if status:
            yield own
        for part in metric.template_value.metrics:
            yield from _flattened(part, own)


def decode(content: bytes) -> Message:
    """Raises ValueError if it is malformed."""
    try:
        payload = Payload.FromString(content)
        if payload.uuid == COMPRESSED:
            inflater = zlib.decompressobj(zlib.MAX_WBITS + 32)  # deflate or gzip, by its header
            inner = Payload.FromString(inflater.decompress(payload.body, LARGEST_PAYLOAD))
            if not inflater.eof:
                raise ValueError("it unpacks to too much, or is cut short")
            payload.ClearField("metrics")
            payload.MergeFrom(inner)
    except (DecodeError, zlib.error) as error:
        raise ValueError("not a Sparkplug B payload") from error
    time = payload.timestamp / 1000 if payload.HasField("timestamp") else None
    top = Metric((), 0, None, Status.OK, time, False)
    metrics = list(islice((each for metric in payload.metrics for each in _flattened(metric, top)), MOST_METRICS + 1))
    if len(metrics) > MOST_METRICS:
        raise ValueError(f"it has over {MOST_METRICS:,} metrics")
    return Message(payload.seq if payload.HasField("seq") else None, time, metrics)


def is_online(state: bytes) -> bool:
    """Whether a host application says anything but that it is offline."""
    with suppress(ValueError, TypeError, LookupError, RecursionError):
        return json.loads(state)["online"] is not False
    return state.strip() != b"OFFLINE"


def rebirth_request(time: float) -> bytes:
    metric = {"name": REBIRTH.encode(), "timestamp": int(1000 * time), "datatype": BOOLEAN, "boolean_value": True}
    return bytes(Payload(timestamp=int(1000 * time), metrics=[metric]).SerializeToString())
