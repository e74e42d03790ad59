"""Sparkplug B: pysparkplug through Mosquitto, and what other publishers do."""

import asyncio
import os
import random
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fieldwork import Bench, acquiring, send, site_and_model, subscribed
from live import Overheard
from stillwell.commands.probe.command import probe
from stillwell.core.values import Status
from stillwell.field.edge_node import UNTIMELY
from stillwell.field.sparkplug import SparkplugSource
from stillwell.field.subscription import Received
from stillwell.wire.sparkplug import COMPRESSED, Payload, decode, number

PEERS = Path(sys.prefix) / "peers"
TAGS = {name: {"sparkplug": "g/n", "metric": name} for name in "ab"}
LOST = ["LOST", "LOST"]


def peer(broker):
    if not PEERS.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`make test` installs pysparkplug")
    command = [sys.executable, Path(__file__).with_name("edge_peer.py"), str(broker.address.port)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, env=os.environ | {"PYTHONPATH": str(PEERS)})


@pytest.mark.parametrize("end", ["quit", "kill"])
async def test_pysparkplug_is_born_changes_and_dies(broker, end):
    tags = {name: {"sparkplug": "water/edge", "metric": name} for name in ("i8", "i16", "i32", "i64", "u32", "on")}
    tags["level"], lines = {"sparkplug": "water/edge/tank", "metric": "level"}, []
    probing = asyncio.create_task(probe(site_and_model(tags, **broker.settings)[0], 30, lines.append))
    with Overheard(broker.address, "spBv1.0/+/NCMD/#") as commands:
        async with acquiring(tags, **broker.settings) as samples:
            await subscribed(samples)
            with peer(broker) as edge:
                try:
                    born = await samples.statuses(*[Status.OK] * 7)
                    edge.stdin.write(b"2.25\n")
                    await samples.until(lambda sample: sample.values[-1] == 2.25)
                    assert (await samples.more(5))[-1].values.tolist() == [*born.values[:-1], 2.25]
                    assert await probing
                    edge.stdin.write(b"quit\n") if end == "quit" else edge.kill()
                    await samples.statuses(*[Status.LOST] * 7)
                finally:
                    edge.kill()
    assert born.values.tolist() == [-5, -300, -70_000, -9, 2**32 - 1, 1, 1.5]
    assert "water/edge text" in " ".join(" ".join(lines).split())
    assert not commands


async def test_a_rebirth_is_asked_for_if_the_site_file_says_so(broker):
    with Overheard(broker.address, "spBv1.0/g/NCMD/n") as commands:
        async with acquiring(TAGS, mqtt=broker.settings["mqtt"] | {"sparkplug_rebirth": True}) as samples:
            await samples.until(lambda _: commands)
    assert b"\x0a\x14Node Control/Rebirth" in commands[0].payload
    assert commands[0].payload.endswith(b"\x20\x0b\x70\x01")  # a Boolean, and true


class Edge(Bench):
    def __init__(self, tags=TAGS, **settings):
        super().__init__(SparkplugSource, tags, **settings)
        self.seq = -1

    def say(self, kind, *metrics, device="", **fields):
        self.seq = 0 if kind == "NBIRTH" else (self.seq + (kind not in ("NDEATH", "NCMD"))) % 256
        payload = Payload(**{"timestamp": int(1000 * self.wall), "seq": self.seq, "metrics": metrics} | fields)
        self.hear(f"spBv1.0/g/{kind}/n/{device}".rstrip("/"), payload.SerializeToString())

    def fault(self):
        return self.intake.faults.get("g/n", "")

    def birth(self, *more, aliases=(1, 2), **fields):
        named = zip((b"a", b"b"), aliases, (10, 20), strict=True)
        self.say(
            "NBIRTH", *({"name": n, "alias": a, "datatype": 2, "int_value": v} for n, a, v in named), *more, **fields
        )


def session(number):
    return {"name": b"bdSeq", "datatype": 4, "long_value": number}


def test_aliases_and_types_come_from_the_latest_birth():
    edge = Edge()
    for aliases, expected in (((1, 2), [-1, 20]), ((2, 1), [10, -1])):
        edge.birth(aliases=aliases)
        for _ in range(300):  # so that seq wraps
            edge.say("NDATA", {"alias": 1, "int_value": 65535})
        assert edge.sample() == edge.sample() == expected


def test_a_lost_message_is_awaited_and_then_costs_the_values_but_not_the_aliases():
    edge = Edge()
    edge.birth()
    assert edge.sample() == [10, 20]
    edge.seq += 1
    edge.say("NDATA", {"alias": 1, "int_value": 5})
    assert [edge.sample() for _ in range(3)] == [["MISSING"] * 2, ["MISSING"] * 2, [5, "LOST"]]
    assert "a message was lost" in edge.fault()
    edge.say("NDATA", {"alias": 2, "int_value": 2**32 - 2})
    assert (edge.sample(), edge.fault(), edge.intake.dropped["out_of_sequence"]) == ([5, -2], "", 1)


def test_a_node_whose_seq_never_rises_is_not_kept_waiting():
    edge = Edge()
    edge.birth()
    for value in (5, 6, 7):
        edge.sample()
        edge.say("NDATA", {"alias": 1, "int_value": value}, seq=0)
        assert edge.sample() == [value, "LOST"]


def held_back(edge, *message, **more):
    """Gives a function that delivers it."""
    edge.hear, caught = lambda *its: caught.extend(its), []
    edge.say(*message, **more)
    del edge.hear
    return lambda: edge.hear(*caught)


def later(edge, seconds=4):
    return [edge.sample() for _ in range(seconds)][-1]


SWAPPED = {"name": b"a", "alias": 2, "float_value": 1}, {"name": b"b", "alias": 1, "float_value": 2}


def test_a_birth_that_is_lost_or_late_never_leaves_values_under_the_wrong_names():
    edge = Edge()
    edge.birth()
    for _ in range(60):
        edge.say("NDATA")
    deliver = held_back(edge, "NBIRTH", *SWAPPED)
    edge.sample()
    edge.say("NDATA", {"alias": 2, "float_value": 11})
    assert later(edge) == LOST
    deliver()
    assert edge.sample() == LOST
    edge.say("NDATA", {"alias": 2, "float_value": 12})
    assert edge.sample() == [12, "LOST"]


def test_data_from_before_a_birth_is_not_read_by_its_aliases():
    edge = Edge()
    edge.birth()
    edge.say("NDATA")
    deliver = held_back(edge, "NDATA", {"alias": 1, "float_value": 11})
    edge.sample()
    edge.say("NBIRTH", *SWAPPED)
    later(edge)
    deliver()
    assert later(edge) == [1, 2]


@pytest.mark.parametrize("overtaken", [False, True])
def test_a_birth_that_is_repeated_or_overtaken_by_its_will_raises_nobody_from_the_dead(overtaken):
    edge = Edge()
    deliver = held_back(edge, "NBIRTH", *SWAPPED, session(3))
    if not overtaken:
        deliver()
    edge.say("NDEATH", session(3))
    deliver()
    assert later(edge, 63) == LOST


def test_an_older_value_in_a_later_message_does_not_count_unless_the_clock_was_set_back():
    edge = Edge()
    edge.birth()
    edge.say("NDATA", {"alias": 1, "int_value": 4, "timestamp": (before := int(1000 * (edge.wall - 60)))})
    assert edge.sample() == [10, 20]
    edge.say("NDATA", {"alias": 1, "int_value": 5}, timestamp=before)
    assert edge.sample() == [5, 20]


def test_after_our_own_reconnection_no_alias_is_trusted():
    edge = Edge()
    edge.birth()
    edge.source.read(Received(edge.intake.timeline.now(), None))
    edge.say("NDATA", {"alias": 1, "int_value": 5}, {"name": b"b", "float_value": 6})
    assert [edge.sample() for _ in range(3)][-1] == ["LOST", 6]
    assert "its birth was missed" in edge.fault()


@pytest.mark.parametrize("loses", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_messages_that_are_swapped_or_repeated_give_what_they_would_in_order(seed, loses):
    """Across births too, which swap the aliases. With a message lost, a value may be unknown, but is never wrong."""
    edge, messages, rng = Edge(), [], random.Random(seed)
    edge.birth()
    hear, edge.hear = edge.hear, lambda *message: messages.append(message)
    truth, aliases = [10, 20], (1, 2)
    for value in range(100, 130):
        edge.wall += 0.002
        if edge.seq > 3 and rng.random() < 0.2:
            truth, aliases = [10, 20], aliases[::-1]
            edge.birth(aliases=aliases)
        else:
            truth[which := rng.randrange(2)] = value
            edge.say("NDATA", {"alias": aliases[which], "int_value": value})
    if loses and "NDATA" in messages[lost := rng.randrange(len(messages) - 1)][0]:
        del messages[lost]
    for k in range(0, len(messages) - 1, 2):
        if rng.random() < 0.3 and "NDATA" in messages[k][0] + messages[k + 1][0]:
            messages[k : k + 2] = messages[k + 1], messages[k]
    for k, message in enumerate(messages):
        hear(*message)
        if rng.random() < 0.2:
            hear(*messages[max(k - rng.randrange(4), 0)])
    last = [edge.sample() for _ in range(4)][-1]
    assert all(got == true or (loses and got == "LOST") for got, true in zip(last, truth, strict=True))


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"is_null": True}, "LOST"),
        ({"is_historical": True}, 10),
        *(
            ({"properties": {"keys": [b"Quality"], "values": [{"int_value": code}]}}, status)
            for code, status in ((192, 5), (0, "FAULT"), (500, "FAULT"), (64, "UNCERTAIN"))
        ),
    ],
)
def test_a_value_that_is_not_live(more, expected):
    edge = Edge()
    edge.birth()
    edge.say("NDATA", {"alias": 1, "int_value": 5} | more)
    assert edge.sample() == [expected, 20]


@pytest.mark.parametrize(
    ("born", "asked", "died", "later_s", "dead"),
    [(5, 0, 5, 0, True), (5, 0, 4, 0, False), (0, 0, 255, 0, False), (None, 0, 4, 0, True), (5, 0, None, 0, True),
     (5, 1, 4, 0, True), (5, 0, 4, 1000, True)],
)  # fmt: skip
def test_which_deaths_count(born, asked, died, later_s, dead):
    edge = Edge()
    edge.birth(session(4))
    if asked:
        edge.say("NCMD", {"name": b"Node Control/Rebirth", "boolean_value": True})
    edge.birth(*[session(born)] if born is not None else [])
    edge.now, edge.wall = edge.now + later_s, edge.wall + later_s
    edge.say("NDEATH", *[session(died)] if died is not None else [])
    assert edge.sample() == (LOST if dead else [10, 20])


def test_a_device_dies_alone_and_a_template_has_members():
    edge = Edge(TAGS | {"speed": {"sparkplug": "g/n/d", "metric": "Pump/Speed"}})
    edge.birth()
    speed = {"name": b"Speed", "float_value": 1.5}
    edge.say("DBIRTH", {"name": b"Pump", "alias": 1, "template_value": {"metrics": [speed]}}, device="d")
    edge.say("DDATA", {"alias": 1, "template_value": {"metrics": [speed | {"float_value": 3}]}}, device="d")
    assert edge.sample() == [10, 20, 3]
    edge.say("DDEATH", device="d")
    assert edge.sample() == [10, 20, "LOST"]


@pytest.mark.parametrize(
    ("before", "after", "late"), [(7, 0, 7), (0, 0, 0), (None, 0, 7)], ids=["known", "the same", "unknown"]
)
def test_a_node_that_has_rebooted_outlives_its_last_connections_will_but_not_its_own(before, after, late):
    edge = Edge()
    if before is not None:
        edge.birth(session(before))
    edge.say("NCMD", {"name": b"Node Control/Rebirth", "boolean_value": True})  # which it never answers
    later(edge, 12)
    edge.birth(session(after))
    edge.say("NDEATH", session(late))
    assert [edge.sample() for _ in range(5)] == [[10, 20]] * 5
    edge.say("NDATA", {"alias": 1, "int_value": 5})
    assert [edge.sample() for _ in range(70)][-1] == [5, 20]
    edge.say("NDEATH", session(after))
    edge.say("NDATA", {"alias": 1, "int_value": 6})  # its last words, which the will has overtaken
    assert edge.sample() == LOST


def test_a_death_that_may_have_been_its_own_counts_if_no_more_is_heard():
    edge = Edge()
    for _ in range(2):
        edge.birth(session(3))
        edge.sample()
    edge.say("NDEATH", session(3))
    assert [edge.sample() for _ in range(63)][-1] == LOST


def test_a_birth_is_read_whatever_its_times_and_each_later_metric_is_judged_by_its_own():
    edge, day = Edge(), 86_400_000
    now = int(1000 * edge.wall)
    edge.say("NBIRTH", *({"name": name, "float_value": 1, "timestamp": now - day} for name in (b"a", b"b")))
    assert edge.sample() == [1, 1]
    edge.say("NDATA", {"name": b"a", "float_value": 2, "timestamp": now - day}, {"name": b"b", "float_value": 2})
    assert [edge.sample() for _ in range(3)] == [["LOST", 2]] * 3
    assert edge.intake.causes == {UNTIMELY: "a"}

    edge.birth(timestamp=5000)  # its clock is unset
    assert edge.sample() == [10, 20]
    edge.wall += 10**6  # and ours is set wrongly
    edge.say("NDATA", {"alias": 1, "int_value": 5}, timestamp=6000)
    assert edge.sample() == [5, 20]
    assert "its clock is over max_skew_s behind" in edge.fault()
    assert edge.intake.skews["g/n"] < -1e9


@pytest.mark.parametrize(("period_s", "every_s"), [(1, 1), (10, 0.1), (900, 1), (900, 900)])
def test_an_unchanged_metric_holds_beside_restless_ones(period_s, every_s):
    edge = Edge({name: {"sparkplug": "g/n", "metric": name} for name in "abcd"}, period_s=period_s)
    edge.say("NBIRTH", {"name": b"d", "float_value": 7})
    start = edge.now
    for k in range(1, 41):
        edge.now = edge.wall = start + 0.07 * period_s + k * every_s
        edge.say("NDATA", *({"name": name, "float_value": k} for name in (b"a", b"b", b"c")))
    samples = list(edge.intake.due(edge.intake.timeline.now() + (2 if period_s == 1 else 4) - 0.3))
    assert len(samples) > 3
    assert {sample.values[3] for sample in samples} == {7}


@pytest.mark.parametrize(("topic", "said"), [("spBv1.0/STATE/hmi", b'{"online": false}'), ("STATE/hmi", b"OFFLINE")])
async def test_a_primary_host_that_is_offline_is_the_cause_in_probe_the_log_and_the_page(broker, caplog, topic, said):
    await send(broker, topic, said, retain=True)
    cause, lines = "it may be waiting for its primary host, and hmi is offline", []
    async with acquiring(TAGS, **broker.settings) as samples:
        assert not await probe(site_and_model(TAGS, **broker.settings)[0], 1, lines.append)
        await samples.until(lambda _: cause in samples.acquisition.faults().get("g/n", ""))
    assert samples.acquisition.faults()["g/n"] in lines[-2]
    assert samples.acquisition.faults()["g/n"] in caplog.text


def test_the_newest_value_of_a_batch_counts_and_so_does_a_null():
    edge = Edge()
    edge.birth()
    now = int(1000 * edge.wall)
    newer, older = {"timestamp": now}, {"timestamp": now - 500}
    batch = {"alias": 1, "int_value": 2} | newer, {"alias": 1, "int_value": 1} | older
    edge.say("NDATA", *batch, {"alias": 2, "is_null": True} | newer, {"alias": 2, "int_value": 1} | older)
    assert edge.sample() == [2, "LOST"]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ({"alias": 1, "template_value": {"metrics": [{"alias": 2, "float_value": 3}]}}, [3, 20]),
        ({"alias": 2, "float_value": 3}, [3, 20]),
        ({"alias": 1, "is_null": True}, LOST),
        ({"alias": 1, "template_value": {"metrics": [{"alias": 9, "float_value": 3}]}}, LOST),
        ({"alias": 1, "template_value": {}, "properties": {"keys": [b"Quality"], "values": [{}]}}, ["FAULT"] * 2),
    ],
)
def test_no_old_value_stays_good_under_a_templates_alias(metric, expected):
    edge = Edge({name: {"sparkplug": "g/n", "metric": f"Pump/{name}"} for name in "ab"})
    members = [{"name": b"a", "alias": 2, "float_value": 10}, {"name": b"b", "alias": 3, "float_value": 20}]
    edge.say("NBIRTH", {"name": b"Pump", "alias": 1, "template_value": {"metrics": members}})
    edge.say("NDATA", metric)
    assert edge.sample() == expected


def test_a_message_that_cannot_be_read_may_have_been_a_change():
    edge = Edge()
    edge.birth()
    edge.hear("spBv1.0/g/NDATA/n", b"\xff")
    assert edge.sample() == LOST


def test_a_restless_node_that_falls_silent_is_not_held_until_its_will_comes():
    edge = Edge({name: {"sparkplug": "g/n", "metric": name} for name in "abc"})
    for k in range(1, 40):
        edge.say("NDATA" if k > 1 else "NBIRTH", *({"name": name, "float_value": k} for name in (b"a", b"b", b"c")))
        assert edge.sample() == [k] * 3
    assert edge.sample() == ["MISSING"] * 3


def test_a_compressed_payload_is_read_within_the_limit():
    def packed(inner):
        return Payload(uuid=COMPRESSED, body=zlib.compress(Payload(**inner).SerializeToString())).SerializeToString()

    assert decode(packed({"metrics": [session(3)]})).find("bdSeq") == 3
    with pytest.raises(ValueError, match=r"too much|not a Sparkplug"):
        decode(packed({"body": bytes(10**7)}))


@given(st.sampled_from([(1, 8), (2, 16), (3, 32), (4, 64)]), st.data())
def test_a_signed_integer_is_the_same_in_its_own_width_or_extended(kind, data):
    datatype, bits = kind
    value = data.draw(st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1))
    assert {number(value % 2**width, datatype) for width in (bits, max(bits, 32), 64)} == {float(value)}


@given(
    st.lists(st.tuples(st.integers(0, 40), st.binary(max_size=6)), max_size=3),
    st.sampled_from(["NBIRTH", "NDATA", "NDEATH"]),
)
def test_a_damaged_payload_costs_another_node_nothing(damage, kind):
    edge = Edge(TAGS | {"c": {"sparkplug": "g/other", "metric": "c"}})
    edge.birth()
    content = Payload(
        seq=1, timestamp=10**12, metrics=[{"name": b"c", "float_value": 1}, session(1)]
    ).SerializeToString()
    for at, junk in damage:
        content = content[:at] + junk + content[at + 1 :]
    edge.hear(f"spBv1.0/g/{kind}/other", content)
    assert edge.sample()[:2] == [10, 20]


@pytest.mark.parametrize("skew_s", [0, 3600, -86_400])
def test_messages_keep_their_intervals_however_their_arrivals_jitter(skew_s):
    edge, rng = Edge(), random.Random(0)
    edge.birth(timestamp=int(1000 * (edge.wall + skew_s)))
    edge.sample()
    for count in range(40):
        stamp, delay_s = int(1000 * (edge.wall + skew_s)), rng.choice([0.01, 0.2])
        edge.now, edge.wall = edge.now + delay_s, edge.wall + delay_s
        edge.say("NDATA", {"alias": 1, "int_value": count}, timestamp=stamp)
        edge.now, edge.wall = edge.now - delay_s, edge.wall - delay_s
        assert edge.sample() == [count, 20]
