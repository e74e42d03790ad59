"""What a broker refuses, and the status after a reconnection."""

import json
import socket
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from helpers import eventually, judge, tanks_run
from live import Mosquitto, Overheard
from stillwell.config.site import Site
from stillwell.outputs.mqtt import Publisher


def publishing(broker, model, speed=1, every_s=0):
    site = Site(
        name="n",
        bundle=".",
        mqtt=broker.address._asdict(),
        publish={"mqtt": "s", "estimate_every_s": every_s},
        speed=speed,
    )
    board = SimpleNamespace(site=site, model=model, advice=None, refused=0, dropped=Counter())
    (publisher := Publisher(site, board)).start()
    eventually(lambda: publisher.client)
    return publisher, board


@pytest.mark.parametrize("rule", ["acl_file {}", "max_packet_size 500", "message_size_limit 500"])
def test_a_refused_estimate_is_counted_and_logged_and_events_still_go(tmp_path, detector, caplog, rule):
    (tmp_path / "acl").write_text("topic readwrite s/status\ntopic readwrite s/alarm\n")
    broker = Mosquitto(tmp_path, "allow_anonymous true\n" + rule.format(tmp_path / "acl"))
    publisher, board = publishing(broker, detector.model)
    try:
        publisher.estimate(judge(detector, tanks_run(1)[1])[0])
        eventually(lambda: board.refused)
        eventually(lambda: publisher.event({"id": 1}))
    finally:
        publisher.stop()
        broker.stop()
    assert "publishing under s: " in caplog.text


def test_estimates_are_thinned_by_the_clock_in_a_fast_rehearsal(broker, detector):
    publisher, board = publishing(broker, replace(detector.model, period_s=900), speed=9000, every_s=1)
    (verdict,) = judge(detector, tanks_run(1)[1])
    with Overheard(broker.address, "s/estimate") as heard:
        for k in range(11):
            publisher.estimate(verdict._replace(sample=verdict.sample._replace(time=1e9 + k / 10)))
            eventually(lambda: heard)
        eventually(lambda: b"41.000Z" in heard[-1].payload)
        publisher.stop()
    assert (len(heard), board.dropped) == (2, {})


def test_an_event_that_the_rules_refuse_is_not_delivered(tmp_path, bundle):
    (tmp_path / "acl").write_text("topic readwrite s/status\n")
    broker = Mosquitto(tmp_path, f"allow_anonymous true\nacl_file {tmp_path / 'acl'}")
    publisher, board = publishing(broker, bundle.model)
    try:
        eventually(lambda: publisher.event({"id": 1}) or board.refused)
        assert not publisher.event({"id": 1})
    finally:
        publisher.stop()
        broker.stop()


def test_the_will_of_a_session_that_the_broker_still_holds_is_not_the_last_word(broker, bundle):
    with Overheard(broker.address, "s/status") as heard:
        publisher, _ = publishing(broker, bundle.model)
        eventually(lambda: heard)
        with (old := publisher.client).socket().dup():  # so that the broker does not see it go
            old.socket().shutdown(socket.SHUT_RD)
            eventually(lambda: publisher.client not in (None, old))
        publisher.client.publish("s/status", '{"status": "end"}', qos=1)
        eventually(lambda: b"end" in heard[-1].payload)
        publisher.stop()
    assert [json.loads(each.payload)["status"] for each in heard] in (
        ["online", *gap, "online", "end"] for gap in ([], ["offline"])
    )
