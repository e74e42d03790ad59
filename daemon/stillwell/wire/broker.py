"""A connection to an MQTT broker, which a thread keeps making."""

import logging
import socket
import ssl
import threading
from typing import Any

from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from stillwell.config.peers import Broker
from stillwell.files.access import blaming

log = logging.getLogger(__name__)

KEEPALIVE_S = 5  # a broker that has hung is noticed within twice this
CONNECT_S = 3.0
TOO_LARGE = 149  # a reason code

# Mosquitto acknowledges a message that is too large with it, which paho would take for a malformed packet.
ReasonCode.names[TOO_LARGE]["Packet too large"].append(PacketTypes.PUBACK)


class _Client(Client):
    """One attempt. Paho cannot change a client's protocol, so it is not left to reconnect."""

    def __init__(self, name: str, protocol: MQTTProtocolVersion) -> None:
        super().__init__(CallbackAPIVersion.VERSION2, name, protocol=protocol, reconnect_on_failure=False)
        self.ended, self.accepted, self.cause = threading.Event(), False, ""

    def loop_forever(self, timeout: float = 1.0, retry_first_connection: bool = False) -> MQTTErrorCode:
        try:
            return super().loop_forever(timeout)
        finally:
            self.ended.set()


class Connection:
    """It speaks MQTT 5 where the broker does, and else 3.1.1. Building it reads the credentials.

    Subclasses fill in `prepare`, `connected` and `lost`, which other threads call.
    """

    retry_s = 1.0

    def __init__(self, broker: Broker, client_id: str, purpose: str) -> None:
        self.broker, self._client_id, self._purpose, self._password = broker, client_id, purpose, broker.password()
        self.fault: str | None = "not connected yet"
        self.client: Client | None = None  # while it is connected
        self._attempt: _Client | None = None
        self._tls: ssl.SSLContext | None = None
        if broker.tls:
            with blaming(broker.ca_file or "the system's certificates"):
                self._tls = ssl.create_default_context(cafile=broker.ca_file)
            if broker.cert_file:
                with blaming(f"{broker.cert_file} and its key"):
                    # The empty password makes an encrypted key an error, and not a prompt.
                    self._tls.load_cert_chain(broker.cert_file, broker.key_file, password="")
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, name="broker", daemon=True)

    def prepare(self, client: Client) -> None:
        """Before each attempt."""

    def connected(self, client: Client, properties: Properties | None) -> None:
        """The broker has accepted it."""

    def lost(self) -> None:
        """The connection has ended."""

    def start(self) -> None:
        if not self._thread.ident:
            self._thread.start()

    def stop(self) -> None:
        """It blocks for a moment."""
        self._stopping.set()
        if attempt := self._attempt:
            attempt.disconnect()
        if self._thread.ident:
            self._thread.join()

    def report(self, fault: str | None) -> None:
        if fault != self.fault and not self._stopping.is_set():
            level = logging.WARNING if fault else logging.INFO
            log.log(level, "broker %s, %s: %s", self.broker.address, self._purpose, fault or "connected")
        self.fault = fault

    def _work(self) -> None:
        while not self._stopping.is_set():
            try:
                # An older broker may answer MQTT 5 with a refusal, with nonsense or with nothing.
                if not (client := self._session(MQTTv5)).accepted and not self._stopping.is_set():
                    client = self._session(MQTTv311)
                self.report(client.cause or ("connection lost" if client.accepted else "it did not answer as a broker"))
            except OSError as error:
                self.report(f"cannot connect: {error.strerror or error}")
            self._stopping.wait(self.retry_s)

    def _session(self, protocol: MQTTProtocolVersion) -> _Client:
        """Until the connection ends."""
        client = _Client(self._client_id, protocol)
        if self.broker.username:
            client.username_pw_set(self.broker.username, self._password)
        if self._tls:
            client.tls_set_context(self._tls)
        client.on_socket_open, client.on_connect, client.on_disconnect = _send_at_once, self._answered, _hung_up
        client.on_log, client.connect_timeout = _note_cause, CONNECT_S
        client.suppress_exceptions = True
        self.prepare(client)
        client.connect(*self.broker.address, keepalive=KEEPALIVE_S)
        client.loop_start()
        self._attempt = client
        if self._stopping.is_set() or not (client.ended.wait(CONNECT_S) or client.accepted):
            client.disconnect()
        client.ended.wait()
        self.client = self._attempt = None
        if line := client.socket():
            line.close()
        if client.accepted:
            self.lost()
        return client

    def _answered(self, client: Any, _data: Any, _flags: Any, reason: ReasonCode, more: Properties | None) -> None:
        if reason.is_failure:
            client.cause = f"refused the connection: {reason}"
            return
        client.accepted, client.on_log = True, None
        self.report(None)
        self.connected(client, more)
        self.client = client


def _note_cause(client: Any, _data: Any, _level: int, text: str) -> None:
    """Paho only logs a failure that TLS reports after the handshake, such as a rejected client certificate."""
    if text.startswith("failed to receive") and "SSL" in text:
        client.cause = f"cannot connect: {text.partition(': ')[2]}"


def _hung_up(client: Any, _data: Any, flags: Any, reason: ReasonCode, _more: Any) -> None:
    if flags.is_disconnect_packet_from_server:
        client.cause = f"the broker ended the connection: {reason}"


def _send_at_once(_client: Client, _data: Any, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
