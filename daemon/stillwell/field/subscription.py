"""Messages from a broker's topics, passed from paho's thread to the daemon's loop."""

import asyncio
import secrets
from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, Self

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from stillwell.config.peers import Broker
from stillwell.field.source import Intake, Source
from stillwell.field.timeline import Timeline
from stillwell.wire.broker import Connection

INBOX_MESSAGES, INBOX_BYTES = 10_000, 16 * 2**20
OVERSIZED = b"\xff (too large)"  # stands in for such a payload, and is malformed in every format
FILTERS_AT_ONCE = 8  # AWS IoT's limit


class Received(NamedTuple):
    position: float  # on the timeline
    topic: str | None  # None says that messages may have been missed
    payload: bytes = b""
    retained: bool = False


class Subscription(Connection):
    """Paho's thread only fills the bounded inbox."""

    def __init__(
        self, broker: Broker, filters: Mapping[str, bool], optional: Collection[str], largest: int, timeline: Timeline
    ) -> None:
        """For each filter: whether a message should keep the retain flag that it was published with.

        It is no fault if the broker refuses the `optional` ones.
        """
        super().__init__(broker, f"{broker.client_id or 'stillwell'}{secrets.token_hex(6)}", "reading")
        self.settings = broker.identity(), filters
        self.wake: Callable[[], None] = lambda: None
        self.subscribed = False
        self._filters, self._optional, self._largest, self._timeline = filters, optional, largest, timeline
        self._inbox: deque[Received] = deque()
        self._asked: dict[int | None, list[str]] = {}
        self._bytes_in = self._bytes_out = 0  # each is written by one thread
        self._dropped, self._told = Counter(oversized=0, overflow=0), Counter[str]()

    def take(self, dropped: Counter[str]) -> list[Received]:
        """It adds what has been dropped since the last call."""
        messages = [self._inbox.popleft() for _ in range(len(self._inbox))]
        self._bytes_out += sum(len(message.payload) for message in messages)
        for cause, count in self._dropped.items():
            dropped[cause] += count - self._told[cause]
            self._told[cause] = count
        return messages

    def prepare(self, client: Client) -> None:
        client.on_subscribe, client.on_message = self._granted, self._message

    def connected(self, client: Client, properties: Properties | None) -> None:
        filters, self._asked = list(self._filters), {}
        for batch in (filters[k : k + FILTERS_AT_ONCE] for k in range(0, len(filters), FILTERS_AT_ONCE)):
            wishes: list[Any] = [
                (each, SubscribeOptions(retainAsPublished=self._filters[each]) if client.protocol == MQTTv5 else 0)
                for each in batch
            ]
            self._asked[client.subscribe(wishes)[1]] = batch

    def _granted(self, _client: Client, _data: Any, packet: int, grants: list[ReasonCode], _more: Any) -> None:
        asked = self._asked.pop(packet, [])
        failed = (topic for topic, grant in zip(asked, grants, strict=False) if grant.is_failure)
        if refused := [topic for topic in failed if topic not in self._optional]:
            self.report(f"refused the subscription to {', '.join(refused)}")
        self.subscribed = not self._asked
        self.wake()

    def lost(self) -> None:
        self.subscribed = False
        self._interrupt()

    def _interrupt(self) -> None:
        self._inbox.append(Received(self._timeline.now(), None))
        self.wake()

    def _message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        payload = bytes(message.payload)
        if len(payload) > self._largest:
            self._dropped["oversized"] += 1
            payload = OVERSIZED
        if len(self._inbox) >= INBOX_MESSAGES or self._bytes_in - self._bytes_out + len(payload) > INBOX_BYTES:
            self._dropped["overflow"] += 1
            if all(last.topic is not None for last in list(self._inbox)[-1:]):
                self._interrupt()  # what was dropped may have been a held tag's change
        else:
            self._bytes_in += len(payload)
            self._inbox.append(Received(self._timeline.now(), message.topic, payload, message.retain))
            self.wake()


class Subscriber(Source):
    """A source on the site's broker."""

    def __init__(
        self,
        intake: Intake,
        names: Collection[str],
        filters: Mapping[str, bool],
        largest: int,
        optional: Collection[str] = (),
    ) -> None:
        assert intake.site.mqtt
        self._intake, self._names, self._broker = intake, names, intake.site.mqtt
        self.subscription = Subscription(self._broker, filters, optional, largest, intake.timeline)
        self.max_skew_s = max(self._broker.max_skew_s, (1 + intake.wait) * intake.timeline.period_s)

    def take_over(self, before: Self) -> Collection[str]:
        if before.subscription.settings != self.subscription.settings:
            return ()
        self.subscription, before.subscription = before.subscription, self.subscription
        return self._names

    async def run(self, wake: Callable[[], None]) -> None:
        self.subscription.wake = wake
        self.subscription.start()

    def drain(self) -> None:
        self._intake.faults[f"broker {self._broker.address}"] = self.subscription.fault or ""
        for message in self.subscription.take(self._intake.dropped):
            self.read(message)

    @abstractmethod
    def read(self, message: Received) -> None: ...

    async def close(self) -> None:
        await asyncio.to_thread(self.subscription.stop)
