"""Publishes estimates, alarm events and the daemon's status."""

import asyncio
import logging
import math
from contextlib import suppress
from typing import Any

from paho.mqtt.client import MQTT_ERR_SUCCESS, Client, MQTTMessageInfo
from paho.mqtt.reasoncodes import ReasonCode

from stillwell.broker import make_client
from stillwell.core.values import Verdict
from stillwell.formats.messages import Message, encode, estimate_message
from stillwell.formats.site import Site
from stillwell.outputs.board import Board

log = logging.getLogger(__name__)

ACKNOWLEDGEMENT_S = 0.2  # for which one offer of an event waits


class Publisher:
    def __init__(self, site: Site, board: Board) -> None:
        assert site.mqtt and site.publish.mqtt
        self._name, self._board, self._prefix = site.name, board, site.publish.mqtt.rstrip("/")
        self._client = client = make_client(site.mqtt)
        client.will_set(f"{self._prefix}/status", self._status("offline"), qos=1, retain=True)
        client.on_connect, client.on_connect_fail = self._connected, lambda *_: self._report("cannot connect")
        self._fault: str | None = None
        self._sending: MQTTMessageInfo | None = None
        self._sent_at = -math.inf
        self._offered: tuple[int, MQTTMessageInfo] | None = None

    def _status(self, status: str) -> bytes:
        return encode(self._name, {"status": status})

    def _report(self, fault: str | None) -> None:
        if fault != self._fault:
            log.log(logging.WARNING if fault else logging.INFO, "publishing: %s", fault or "connected again")
        self._fault = fault

    def _connected(self, client: Client, _data: Any, _flags: Any, reason: ReasonCode, _more: Any) -> None:
        self._report(f"the broker refused the connection: {reason}" if reason.is_failure else None)
        self._sending = None
        if not reason.is_failure:
            client.publish(f"{self._prefix}/status", self._status("online"), qos=1, retain=True)

    def start(self) -> None:
        """Call it once any publisher before has gone, or that one's goodbye would be the last word."""
        self._client.loop_start()

    async def __aenter__(self) -> "Publisher":
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._stop)

    def _stop(self) -> None:
        goodbye = self._client.publish(f"{self._prefix}/status", self._status("offline"), qos=1, retain=True)
        with suppress(RuntimeError, ValueError):  # not connected, so the broker has sent the will
            goodbye.wait_for_publish(1)
        self._client.disconnect()
        self._client.loop_stop()

    def estimate(self, verdict: Verdict) -> None:
        """Paho would queue without limit for a stalled broker, so only one estimate waits at a time."""
        board, time, sending = self._board, verdict.sample.time, self._sending
        if abs(time - self._sent_at) < board.site.publish.estimate_every_s - board.model.period_s / 2:
            return
        if not self._client.is_connected() or (sending and not sending.rc and not sending.is_published()):
            board.dropped["estimate"] += 1
            return
        payload = encode(self._name, estimate_message(board.model, verdict, board.advice))
        self._sending, self._sent_at = self._client.publish(f"{self._prefix}/estimate", payload), time

    def event(self, event: Message) -> bool:
        """Offer an event, from the journal's thread. Tells whether the broker has acknowledged it."""
        if not self._offered or self._offered[0] != event["id"]:
            if not self._client.is_connected():
                return False
            self._offered = (
                event["id"],
                self._client.publish(f"{self._prefix}/alarm", encode(self._name, event), qos=1),
            )
            self._offered[1].rc = MQTT_ERR_SUCCESS  # paho resends it after a reconnection, whatever it says
        self._offered[1].wait_for_publish(ACKNOWLEDGEMENT_S)
        return self._offered[1].is_published()
