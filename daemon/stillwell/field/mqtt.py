"""Subscribes to the tags' topics, and turns messages into readings."""

import logging
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from stillwell.broker import make_client
from stillwell.core.values import Status
from stillwell.field.assembler import Assembler, Reading
from stillwell.field.timeline import Alignment, Timeline
from stillwell.formats import payloads
from stillwell.formats.site import Broker
from stillwell.formats.tags import MqttTag

log = logging.getLogger(__name__)

INBOX_MESSAGES, INBOX_BYTES = 10_000, 16 * 2**20


@dataclass(frozen=True)
class Received:
    position: float  # on the timeline
    topic: str | None  # None says that the connection was lost
    payload: bytes = b""
    retained: bool = False


class Subscription:
    """Paho's thread only fills the bounded inbox; the daemon's loop empties it."""

    def __init__(self, broker: Broker, topics: list[str], timeline: Timeline) -> None:
        self._topics, self._timeline = topics, timeline
        self._inbox: deque[Received] = deque()
        self._bytes_in = self._bytes_out = 0  # each is written by one thread
        self.overflowed = self.oversized = 0
        self.fault: str | None = "not connected yet"
        self._address = broker.address
        self._client = client = make_client(broker)
        client.on_connect, client.on_subscribe = self._connected, self._subscribed
        client.on_disconnect, client.on_message = self._disconnected, self._message
        client.on_connect_fail = lambda *_: self._fail("cannot connect; check the address and certificates")

    def start(self, wake: Callable[[], None]) -> None:
        """`wake` is called, from paho's thread, for each message. Starting again only changes it."""
        self._wake = wake
        self._client.loop_start()

    def stop(self) -> None:
        self._client.on_disconnect = None
        self._client.disconnect()
        self._client.loop_stop()

    def take(self) -> list[Received]:
        messages = [self._inbox.popleft() for _ in range(len(self._inbox))]
        self._bytes_out += sum(len(message.payload) for message in messages)
        return messages

    def _fail(self, fault: str) -> None:
        if fault != self.fault:
            log.warning("broker %s: %s", self._address, fault)
        self.fault = fault

    def _connected(self, client: Client, _data: Any, _flags: Any, reason: ReasonCode, _more: Any) -> None:
        if reason.is_failure:
            self._fail(f"refused the connection: {reason}")
        else:
            client.subscribe([(topic, 0) for topic in self._topics])

    def _subscribed(self, _client: Client, _data: Any, _id: int, grants: list[ReasonCode], _more: Any) -> None:
        self.fault = None
        log.info("broker %s: subscribed", self._address)
        if refused := [topic for topic, grant in zip(self._topics, grants, strict=False) if grant.is_failure]:
            self._fail(f"refused the subscription to {', '.join(refused)}")

    def _disconnected(self, *_: Any) -> None:
        if not self.fault:
            self._fail("connection lost")
        self._interrupt()

    def _interrupt(self) -> None:
        self._inbox.append(Received(self._timeline.now(), None))
        self._wake()

    def _message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        size = len(message.payload)
        if size > payloads.LARGEST_PAYLOAD:
            self.oversized += 1
        elif len(self._inbox) >= INBOX_MESSAGES or self._bytes_in - self._bytes_out + size > INBOX_BYTES:
            self.overflowed += 1
            if all(last.topic is not None for last in list(self._inbox)[-1:]):
                self._interrupt()  # what was dropped may have been a held tag's change
        else:
            self._bytes_in += size
            self._inbox.append(Received(self._timeline.now(), message.topic, bytes(message.payload), message.retain))
            self._wake()


def by_topic(tags: dict[str, MqttTag]) -> dict[str, dict[str, MqttTag]]:
    topics: dict[str, dict[str, MqttTag]] = {}
    for name, tag in tags.items():
        topics.setdefault(tag.topic, {})[name] = tag
    return topics


def read_tag(tag: MqttTag, document: Any) -> tuple[float, Status, float | None]:
    """The value, its status and its source time. Raises LookupError if the message does not have it."""
    raw = payloads.number(payloads.lookup(document, tag.field))
    time = payloads.timestamp(payloads.lookup(document, tag.time_field)) if tag.time_field else None
    return (math.nan, Status.MISSING, time) if raw is None else (*tag.read(raw), time)


class MessageReader:
    def __init__(self, tags: dict[str, MqttTag], timeline: Timeline, assembler: Assembler) -> None:
        self._topics, self._period_s, self._assembler = by_topic(tags), timeline.period_s, assembler
        self._held = [(name, math.nan, Status.LOST) for name, tag in tags.items() if tag.on_change]
        self.clocks = Alignment(timeline.period_s, assembler.wait, stamped=True)

    def read(self, message: Received) -> None:
        assembler = self._assembler
        if message.topic is None:  # changes may be missed from now on
            assembler.put(message.position, list(self._held))
            return
        tags = self._topics.get(message.topic, {})
        stamped: dict[float | None, list[Reading]] = {}
        faults = set()
        try:
            document = payloads.parse_payload(message.payload, any(tag.field for tag in tags.values()))
        except ValueError:
            tags, faults = {}, {"malformed"}
        for name, tag in tags.items():
            try:
                value, status, time = read_tag(tag, document)
            except LookupError:
                continue  # publishers may send a topic's fields in separate messages
            except ValueError:
                faults.add("malformed")
                value, status, time = math.nan, Status.MISSING, None
            # A retained value is of unknown age. Only a held tag that says when it changed may use one.
            if message.retained and not (tag.on_change and time):
                faults.add("retained")
            else:
                stamped.setdefault(None if tag.on_change else time, []).append((name, value, status))
        for time, readings in stamped.items():
            position: float | None = message.position
            if time is not None:
                position = self.clocks.place(message.topic, time / self._period_s, message.position)
            if position is None:
                faults.add("out_of_time")
            else:
                assembler.put(position, readings)
        assembler.dropped.update(faults if faults or stamped else ["malformed"])
