"""MQTT payloads as gateways really send them."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fieldwork import Bench
from stillwell.core.values import Status
from stillwell.field.mqtt import MqttSource
from stillwell.wire.quality import grade

RADIO = {"topic": "radio", "field": "level"}
STAMPED = {"topic": "t", "field": "v", "time_field": "t"}


def test_where_tells_devices_on_one_topic_apart():
    bench = Bench(MqttSource, {"a": RADIO | {"where": {"id": 71}}, "b": RADIO | {"where": {"id": "72"}}})
    for device, level in ((72, 2), ("71", 1), (73, 3)):
        bench.hear("radio", {"id": device, "level": level})
    assert bench.sample() == [1, 2]
    assert not bench.intake.dropped.total()


def test_where_picks_an_element_in_any_order_with_its_own_quality():
    place = {"topic": "g", "field": "values.v", "quality_field": "values.q", "time_field": "at"}
    bench = Bench(MqttSource, {name: place | {"where": {"id": name, "site": "north"}} for name in "abc"})
    values = [{"id": "a", "v": 1, "q": True}, {"id": "b", "v": 2, "q": 0}, {"id": "c", "v": 3, "q": "Uncertain"}]
    for seed in range(5):
        random.Random(seed).shuffle(values)
        bench.hear("g", {"id": seed, "site": "north", "at": bench.wall, "values": values})
        bench.hear("g", {"site": "south", "at": bench.wall, "values": [{"id": "a", "v": 9, "q": True}]})
        assert bench.sample() == [1, "FAULT", "UNCERTAIN"]


@pytest.mark.parametrize("ids", [[1, 2], [1, 2, 3, 4, 5], ["north", "north", "north", "south"], range(100, 900, 20)])
def test_devices_that_take_turns_are_a_fault_that_names_the_key(ids):
    bench, ids = Bench(MqttSource, {"a": RADIO}), list(ids)
    for turn in range(4 * len(ids)):
        bench.hear("radio", {"id": ids[turn % len(ids)], "level": turn})
        last = bench.sample()
    assert last == ["FAULT"]
    assert "where = { id = ... }" in bench.intake.faults["a"]


def test_an_array_that_changes_its_order_is_a_fault():
    bench = Bench(MqttSource, {"a": {"topic": "g", "field": "values.0.v"}})
    for name in "ababa":
        bench.hear("g", {"values": [{"name": name, "v": 1}]})
    assert bench.sample() == ["FAULT"]


@pytest.mark.parametrize("counter", [lambda k: k, lambda k: k % 16, lambda k: k % 256, lambda k: f"m{k * 7919}"])
def test_a_message_counter_is_not_a_device(counter):
    bench = Bench(MqttSource, {"a": RADIO})
    for turn in range(600):
        bench.hear("radio", {"id": counter(turn), "name": "tank", "level": turn})
        assert bench.sample() == [turn]


def test_times_that_are_all_a_day_old_are_never_followed():
    bench = Bench(MqttSource, {"a": STAMPED})
    for _ in range(20):
        bench.hear("t", {"v": 1, "t": bench.wall - 86_400})
        assert bench.sample() != [1]
    assert "max_skew_s behind" in bench.intake.faults["t"]


def test_a_clock_that_is_set_after_the_start_times_later_samples_and_readings():
    bench = Bench(MqttSource, {"a": STAMPED})
    bench.wall += 10**8
    bench.hear("t", {"v": 1, "t": bench.wall})
    (sample,) = bench.intake.due(bench.intake.timeline.now())
    assert (sample.time, sample.values[0]) == (bench.wall, 1)


def test_a_retained_message_from_a_bridge_is_old_and_a_publisher_may_retain_each():
    bench, got = Bench(MqttSource, {"a": {"topic": "a"}}), []
    for value in (1, 2, 3, None, None, None, 3):
        if value:
            bench.hear("a", value, retained=True)
        got += bench.sample()
    assert [value for value in got if not isinstance(value, str)] == [2, 3]

    bench = Bench(MqttSource, {"a": STAMPED | {"on_change": True}})
    bench.hear("t", {"v": 2, "t": bench.wall})
    bench.hear("t", {"v": 1, "t": bench.wall - 4000})
    assert bench.sample() == [2]


@pytest.mark.parametrize(
    ("codes", "status"),
    [
        ("192 216 100 Good GOOD_LocalOverride true ok 0xC0 262336 192.0", Status.OK),
        ("64 84 1073741824 0x40900000 UncertainLastUsableValue", Status.UNCERTAIN),
        ("0 1 24 500 2147483648 -2147483648 Bad false none invalid", Status.FAULT),
    ],
)
def test_quality_codes(codes, status):
    assert {grade(code) for code in codes.split()} == {status}


def test_codes_given_as_good_are_the_only_good_ones():
    assert [grade(code, good=["0"]) for code in ("0.0", "192", "0x40000000")] == [0, Status.FAULT, Status.UNCERTAIN]


KEYS = st.sampled_from(["id", "v", "t", "q", "values", "name"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.just("0001-01-01T00:00+01:00"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
)


@given(st.lists(JSON | st.binary(max_size=20), max_size=5))
def test_no_payload_costs_another_tag_anything(payloads):
    tags = {"other": {"topic": "o"}, "a": STAMPED | {"quality_field": "q"}, "c": STAMPED | {"on_change": True}}
    bench = Bench(MqttSource, tags | {"b": {"topic": "t", "field": "values.v", "where": {"id": 1}}})
    bench.hear("o", 7)
    for payload in payloads:
        bench.hear("t", payload)
    assert bench.sample()[0] == 7
