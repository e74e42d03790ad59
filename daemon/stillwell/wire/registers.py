"""Numbers as Modbus registers, and the requests that fetch them."""

import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

Table = Literal["coil", "discrete", "holding", "input"]
Type = Literal["bit", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
Order = Literal["ABCD", "CDAB", "BADC", "DCBA"]  # A is the most significant byte

ORDERS: tuple[Order, ...] = ("ABCD", "CDAB", "BADC", "DCBA")
BIT_TABLES = ("coil", "discrete")
FUNCTIONS: dict[Table, int] = {"coil": 1, "discrete": 2, "holding": 3, "input": 4}
MOST_REGISTERS = 125  # in one request, by the protocol
EXCEPTION = 0x80  # added to the function code of a reply that refuses
LARGEST_FLOAT32 = 3.4028234663852886e38
_CODES = {
    "bit": ">H", "int16": ">h", "uint16": ">H", "int32": ">i", "uint32": ">I", "int64": ">q", "uint64": ">Q",
    "float32": ">f", "float64": ">d",
}  # fmt: skip
_WORDS = {1: ">H", 2: ">2H", 4: ">4H"}
_MODICON: dict[str, Table] = {"0": "coil", "1": "discrete", "3": "input", "4": "holding"}


@cache
def width(kind: Type) -> int:
    """In registers, or 1 for a bit."""
    return struct.calcsize(_CODES[kind]) // 2


def _reorder(words: Sequence[int], order: Order) -> list[int]:
    """From wire order to most significant first. It is its own inverse."""
    ordered = list(reversed(words) if order in ("CDAB", "DCBA") else words)
    return [(w >> 8) | (w & 0xFF) << 8 for w in ordered] if order in ("BADC", "DCBA") else ordered


def decode(words: Sequence[int], kind: Type, order: Order = "ABCD") -> float:
    """An integer type gives an exact Python int."""
    packed = struct.pack(_WORDS[len(words)], *(words if order == "ABCD" else _reorder(words, order)))
    number: float = struct.unpack(_CODES[kind], packed)[0]
    return number


def encode(number: float, kind: Type, order: Order = "ABCD") -> list[int]:
    """A number that does not fit saturates, as a transmitter's would. NaN needs a float type."""
    count = width(kind)
    if kind == "float32" and LARGEST_FLOAT32 < abs(number) < math.inf:
        number = math.copysign(LARGEST_FLOAT32, number)
    elif not kind.startswith("float"):
        bits = 1 if kind == "bit" else 16 * count
        low = -(2 ** (bits - 1)) if kind.startswith("int") else 0
        number = round(min(max(number, low), low + 2**bits - 1))
    return _reorder(struct.unpack(f">{count}H", struct.pack(_CODES[kind], number)), order)


def sentinel_words(sentinel: float, kind: Type, order: Order) -> list[int]:
    """A "no value" code at the tag's width. A manual may give -1 as 65535, or a float as 0x7F7FFFFF."""
    bits = 16 * width(kind)
    if kind.startswith("float") and not (isinstance(sentinel, int) and 0x7F00_0000 <= sentinel < 2**bits):
        return encode(float(sentinel), kind, order)
    if sentinel != int(sentinel) or not -(2 ** (bits - 1)) <= sentinel < 2**bits:
        raise ValueError(f"the sentinel {sentinel} does not fit {kind}")
    return _reorder(struct.unpack(f">{bits // 16}H", (int(sentinel) % 2**bits).to_bytes(bits // 8)), order)


def from_modicon(reference: str) -> tuple[Table, int]:
    """40001 and 400001 are both the holding register at address 0."""
    if not (reference.isdecimal() and len(reference) in (5, 6) and reference[0] in _MODICON):
        raise ValueError(f'{reference!r} is not a Modicon reference such as "40001", "300017" or "00005"')
    if not 1 <= int(reference[1:]) <= 65536:
        raise ValueError(f"Modicon references count from 1 to 65536, so {reference} does not exist")
    return _MODICON[reference[0]], int(reference[1:]) - 1


@dataclass(frozen=True, order=True)
class Span:
    """The registers or bits of one named value."""

    table: Table
    address: int
    count: int  # of addresses
    name: str
    words: int = 1  # at each address


@dataclass(frozen=True)
class Request:
    table: Table
    address: int
    count: int
    spans: tuple[Span, ...]
    words: int = 1

    def part(self, reply: list[int], span: Span) -> list[int]:
        return reply[(span.address - self.address) * self.words :][: span.count * self.words]

    @classmethod
    def covering(cls, *spans: Span) -> "Request":
        first, end = spans[0], max(span.address + span.count for span in spans)
        return cls(first.table, first.address, end - first.address, spans, first.words)


def plan_requests(spans: Iterable[Span], most: int, gap: int) -> list[Request]:
    """Few requests of at most `most` registers that skip at most `gap` at a time and split no value."""
    requests: list[Request] = []
    for span in sorted(spans):
        last = requests[-1] if requests else None
        if (
            last
            and (last.table, last.words) == (span.table, span.words)
            and span.address - (last.address + last.count) <= gap
            and span.address + span.count - last.address <= min(most, MOST_REGISTERS // span.words)
        ):
            requests[-1] = Request.covering(*last.spans, span)
        else:
            requests.append(Request.covering(span))
    return requests
