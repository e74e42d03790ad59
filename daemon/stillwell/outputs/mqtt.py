"""Publishes estimates, alarm events and the daemon's status."""

import logging
import math
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessageInfo
from paho.mqtt.reasoncodes import ReasonCode

from stillwell.broker import make_client
from stillwell.core.model import Model
from stillwell.core.values import Verdict
from stillwell.formats.messages import Message, encode, estimate_message
from stillwell.formats.site import Site

log = logging.getLogger(__name__)

WAITING_EVENTS = 1000


class Publisher:
    def __init__(self, site: Site, model: Model) -> None:
        assert site.mqtt and site.publish.mqtt
        self._site, self._model, self._prefix = site, model, site.publish.mqtt.rstrip("/")
        self._client = client = make_client(site.mqtt)
        client.will_set(f"{self._prefix}/status", self._status("offline"), qos=1, retain=True)
        client.max_queued_messages_set(WAITING_EVENTS)
        client.on_connect, client.on_connect_fail = self._connected, lambda *_: self._report("cannot connect")
        self._fault: str | None = None
        self._sending: MQTTMessageInfo | None = None
        self._sent_at = -math.inf
        self.skipped = 0

    def _status(self, status: str) -> bytes:
        return encode(self._site.name, {"status": status})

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
        self._client.loop_start()

    def stop(self) -> None:
        goodbye = self._client.publish(f"{self._prefix}/status", self._status("offline"), qos=1, retain=True)
        with suppress(RuntimeError, ValueError):  # not connected, so the broker has sent the will
            goodbye.wait_for_publish(1)
        self._client.disconnect()
        self._client.loop_stop()

    def estimate(self, verdict: Verdict) -> None:
        """Paho would queue without limit for a stalled broker, so only one estimate waits at a time."""
        time, sending = verdict.sample.time, self._sending
        if abs(time - self._sent_at) < self._site.publish.estimate_every_s - self._model.period_s / 2:
            return
        if not self._client.is_connected() or (sending and not sending.rc and not sending.is_published()):
            self.skipped += 1
            return
        payload = encode(self._site.name, estimate_message(self._model, verdict))
        self._sending, self._sent_at = self._client.publish(f"{self._prefix}/estimate", payload), time

    def event(self, event: Message) -> None:
        self._client.publish(f"{self._prefix}/alarm", encode(self._site.name, event), qos=1)
