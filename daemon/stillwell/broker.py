"""MQTT clients that reconnect by themselves."""

import hashlib
import socket
import ssl
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from stillwell.formats.files import blaming, read_bytes
from stillwell.formats.site import Broker

KEEPALIVE_S = 5  # a broker that has hung is noticed within twice this


def make_client(broker: Broker) -> Client:
    """A client with its credentials loaded. It connects once `loop_start` is called."""
    client = Client(CallbackAPIVersion.VERSION2)
    if broker.username:
        password = None
        if broker.password_file:
            with blaming(broker.password_file):
                password = read_bytes(broker.password_file).decode("utf-8-sig").rstrip("\r\n")
        client.username_pw_set(broker.username, password)
    if broker.tls:
        with blaming(broker.ca_file or "the system's certificates"):
            context = ssl.create_default_context(cafile=broker.ca_file)
        if broker.cert_file:
            with blaming(f"{broker.cert_file} and its key"):
                # The empty password makes an encrypted key an error, and not a prompt.
                context.load_cert_chain(broker.cert_file, broker.key_file, password="")
        client.tls_set_context(context)
    client.on_socket_open = _send_at_once
    client.suppress_exceptions = True  # or one would end the network thread, unnoticed
    client.reconnect_delay_set(1, 2)
    client.connect_timeout = 3
    client.connect_async(*broker.address, keepalive=KEEPALIVE_S)
    return client


def identity(broker: Broker) -> object:
    """Differs if the settings do, or if a credential was replaced in place."""
    files = (path for _, path in broker if isinstance(path, Path))
    return broker, *(hashlib.sha256(read_bytes(path)).digest() for path in files)


def _send_at_once(_client: Client, _data: Any, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
