import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillwell.config.tags import parse_tag
from stillwell.core.values import Status
from stillwell.wire import payloads
from stillwell.wire.registers import ORDERS, Span, decode, encode, from_modicon, plan_requests

orders = st.sampled_from(ORDERS)


@pytest.mark.parametrize(
    ("words", "kind", "order", "number"),
    [
        ([0x42F6, 0xE979], "float32", "ABCD", 123.456),
        ([0xE979, 0x42F6], "float32", "CDAB", 123.456),
        ([0xF642, 0x79E9], "float32", "BADC", 123.456),
        ([0x79E9, 0xF642], "float32", "DCBA", 123.456),
        ([0xFFFE], "int16", "ABCD", -2),
        ([0xFFFE], "uint16", "ABCD", 65534),
        ([0x0002, 0x0001], "uint32", "CDAB", 65538),
        ([0xFFFF, 0xFFFF, 0xFFFF, 0xFF00], "int64", "ABCD", -256),
        ([0x4009, 0x21FB, 0x5444, 0x2D18], "float64", "ABCD", 3.141592653589793),
    ],
)
def test_literal_words(words, kind, order, number):
    assert decode(words, kind, order) == pytest.approx(number)
    assert encode(number, kind, order) == words


@given(st.sampled_from([16, 32, 64]), st.booleans(), orders, st.data())
def test_every_integer_survives_the_wire(bits, signed, order, data):
    low, kind = -(2 ** (bits - 1)) * signed, f"{'' if signed else 'u'}int{bits}"
    number = data.draw(st.integers(low, low + 2**bits - 1))
    assert decode(encode(number, kind, order), kind, order) == number


@given(st.floats(allow_nan=False), orders)
def test_every_double_survives_the_wire(number, order):
    assert decode(encode(number, "float64", order), "float64", order) == number


def test_modicon_references():
    found = list(map(from_modicon, ("40001", "400001", "30017", "10002", "00005")))
    assert found == [("holding", 0), ("holding", 0), ("input", 16), ("discrete", 1), ("coil", 4)]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"type": "int16", "scale": 0.1, "sentinels": [-32768]}, [0x8000]),
        ({"type": "int16", "sentinels": [65535]}, [0xFFFF]),
        ({"type": "float32", "sentinels": [-9999.9]}, encode(-9999.9, "float32")),
        ({"type": "float32"}, [0x7FC0, 0]),
        ({"type": "uint16", "scale": 2, "max": 10}, [6]),
    ],
)
def test_no_value_codes_are_faults(settings, words):
    tag = parse_tag({"device": "a", "modicon": "30001"} | settings)
    assert tag.read(words)[1] is Status.FAULT
    assert tag.read([0] * len(words)) == (0, Status.OK)


places = st.tuples(st.sampled_from(["input", "holding"]), st.integers(0, 60), st.sampled_from([1, 2, 4]))


@given(st.lists(places, max_size=25), st.integers(4, 30), st.integers(0, 5))
def test_a_plan_reads_each_value_whole_within_the_devices_limits(where, most, gap):
    spans = [Span(*place, str(i)) for i, place in enumerate(where)]
    requests = plan_requests(spans, most, gap)
    assert sorted(span for request in requests for span in request.spans) == sorted(spans)
    for request in requests:
        assert request.count <= most
        wanted = {at for span in request.spans for at in range(span.address, span.address + span.count)}
        assert (min(wanted), max(wanted) + 1) == (request.address, request.address + request.count)
        assert {span.table for span in request.spans} == {request.table}
        assert all(wanted & set(range(at, at + gap + 1)) for at in range(min(wanted), max(wanted)))


def test_neighbours_share_a_request():
    spans = [Span("input", address, 2, str(address)) for address in (0, 2, 4, 7)]
    assert [(r.address, r.count) for r in plan_requests(spans, 5, 0)] == [(0, 4), (4, 2), (7, 2)]
    assert [(r.address, r.count) for r in plan_requests(spans, 125, 1)] == [(0, 9)]


documents = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab0"), inner),
)


@given(st.binary(max_size=30) | documents.map(lambda d: json.dumps(d).encode()), st.sampled_from([None, "a", "a.0"]))
def test_any_payload_gives_a_number_or_a_plain_refusal(payload, path):
    for read in (payloads.number, payloads.timestamp):
        try:
            value = read(payloads.locate(payloads.parse_payload(payload, bool(path)), path, {})[-1])
        except (ValueError, LookupError):
            continue
        assert value is None or isinstance(value, float)


@given(st.floats(allow_nan=False))
def test_a_number_survives_either_kind_of_payload(number):
    assert payloads.number(payloads.parse_payload(f" {number}\n".encode(), False)) == number
    nested = json.dumps({"a": [{"b.c": number}]}).encode()
    assert payloads.number(payloads.locate(payloads.parse_payload(nested, True), "a.0.b.c", {})[-1]) == number


@pytest.mark.parametrize("time", [1767225600, 1767225600000, "2026-01-01T01:00:00+01:00", "1767225600"])
def test_source_times(time):
    assert payloads.timestamp(time) == 1767225600
