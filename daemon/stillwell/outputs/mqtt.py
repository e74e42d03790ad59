"""Publishes estimates, alarm events and the daemon's status."""

import asyncio
import hashlib
import logging
import math
import time
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessageInfo, MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from stillwell.config.site import Site
from stillwell.core.values import Verdict
from stillwell.outputs.board import Board
from stillwell.wire.broker import TOO_LARGE, Connection
from stillwell.wire.messages import Message, encode, estimate_message

log = logging.getLogger(__name__)

ACKNOWLEDGEMENT_S = 0.2  # for which one offer of an event waits
ASK_S = 10.0  # between estimates that ask for the broker's answer, and between offers of an event that it refused
HEADER_BYTES = 20  # of a packet, besides its topic and payload


class Publisher(Connection):
    def __init__(self, site: Site, board: Board) -> None:
        assert site.mqtt and site.publish.mqtt
        self._name, self._board, self._prefix = site.name, board, site.publish.mqtt.rstrip("/")
        # With the same id each time, the broker ends the old session, and sends its will, before the new one speaks.
        own_id = "stillwell" + hashlib.sha256(f"{site.name}\n{self._prefix}".encode()).hexdigest()[:14]
        super().__init__(site.mqtt, site.mqtt.client_id or own_id, "publishing")
        self._sending: MQTTMessageInfo | None = None
        self._sent_at = self._asked_at = self._logged_at = -math.inf
        self._offered: tuple[tuple[Client, int], MQTTMessageInfo, float] | None = None
        self._refused: dict[int, None] = {}  # the ids of the last few packets that its rules refused
        self._largest = math.inf

    def _status(self, status: str) -> bytes:
        return encode(self._name, {"status": status})

    def prepare(self, client: Client) -> None:
        client.will_set(f"{self._prefix}/status", self._status("offline"), qos=1, retain=True)
        client.on_publish = self._acknowledged

    def connected(self, client: Client, properties: Properties | None) -> None:
        self._sending, self._asked_at, self._refused = None, -math.inf, {}
        self._largest = getattr(properties, "MaximumPacketSize", math.inf) - HEADER_BYTES
        client.publish(f"{self._prefix}/status", self._status("online"), qos=1, retain=True)

    def _acknowledged(self, _client: Client, _data: Any, packet: int, reason: ReasonCode, _more: Any) -> None:
        self._refused.pop(packet, None)
        if reason.is_failure and reason.value != TOO_LARGE:
            self._refused = dict.fromkeys([*self._refused, packet][-100:])
        if reason.is_failure:
            self._count(f"the broker refused a message: {reason}")

    def _count(self, refusal: str) -> None:
        self._board.refused += 1
        if time.monotonic() > self._logged_at + 60 * ASK_S:
            log.warning("publishing under %s: %s", self._prefix, refusal)
            self._logged_at = time.monotonic()

    def _fits(self, topic: str, payload: bytes) -> bool:
        if not (fits := len(topic.encode()) + len(payload) <= self._largest):
            self._count(f"a message of {len(payload)} bytes is larger than the broker takes")
        return fits

    async def __aenter__(self) -> "Publisher":
        """Call `start` once any publisher before has gone, or that one's goodbye would be the last word."""
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._leave)

    def _leave(self) -> None:
        if client := self.client:
            with suppress(RuntimeError, ValueError):  # the connection has gone, so the broker has sent the will
                client.publish(f"{self._prefix}/status", self._status("offline"), 1, True).wait_for_publish(1)
        self.stop()

    def estimate(self, verdict: Verdict) -> None:
        """Paho would queue without limit for a stalled broker, so only one estimate waits at a time."""
        board, client, sending, topic = self._board, self.client, self._sending, f"{self._prefix}/estimate"
        step_s = board.model.period_s / board.site.speed
        if abs(verdict.sample.time - self._sent_at) < board.site.publish.estimate_every_s - step_s / 2:
            return
        if not client or (sending and not sending.rc and not sending.is_published()):
            board.dropped["estimate"] += 1
            return
        payload, self._sent_at = (
            encode(self._name, estimate_message(board.model, verdict, board.advice)),
            verdict.sample.time,
        )
        if not self._fits(topic, payload):
            return
        if client.protocol == MQTTv5 and time.monotonic() > self._asked_at + ASK_S:
            # Only QoS 1 gets a reason code. The expiry keeps it from waiting for an absent subscriber.
            expiring, self._asked_at = Properties(PacketTypes.PUBLISH), time.monotonic()  # type: ignore[no-untyped-call]
            expiring.MessageExpiryInterval = 2
            client.publish(topic, payload, qos=1, properties=expiring)
        else:
            self._sending = client.publish(topic, payload)

    def event(self, event: Message) -> bool:
        """Offer an event, from the journal's thread. Tells whether it is done with: taken, or too large ever to be."""
        if not (client := self.client):
            return False
        if not self._offered or self._offered[0] != (client, event["id"]):
            if not self._fits(topic := f"{self._prefix}/alarm", payload := encode(self._name, event)):
                return True
            self._offered = (client, event["id"]), client.publish(topic, payload, qos=1), time.monotonic()
        _, offer, offered_at = self._offered
        with suppress(RuntimeError, ValueError):  # the connection has gone
            offer.wait_for_publish(ACKNOWLEDGEMENT_S)
            if offer.is_published() and offer.mid not in self._refused:
                return True
            if offer.is_published() and time.monotonic() > offered_at + ASK_S:
                self._offered = None
        return False
