"""A session with an OPC UA server: signed, encrypted and pinned unless the site file says otherwise.

Nothing here or in its callers writes a value or calls a method.
"""

import asyncio
import base64
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import quote, unquote
from uuid import UUID

from asyncua import Client, ua
from asyncua.crypto import security_policies, uacrypto

from stillwell.config.tags import NODE
from stillwell.field.opcua_credentials import Credentials, Refused

SESSION_S = 30.0  # the least
LARGEST_MESSAGE, AT_ONCE = 2**25, 500  # bytes; nodes in a call, until the server asks for fewer
POLICIES = (
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
    security_policies.SecurityPolicyBasic256Sha256,
)  # the best first; the specification has withdrawn the others
MODES = {"encrypt": ua.MessageSecurityMode.SignAndEncrypt, "sign": ua.MessageSecurityMode.Sign}
Item = TypeVar("Item")
Result = TypeVar("Result")


async def _secure(client: Client, credentials: Credentials) -> None:
    mode = MODES[credentials.server.security]
    endpoints = await client.connect_and_get_server_endpoints()
    offered = {each.SecurityPolicyUri: each for each in endpoints if each.SecurityMode == mode}
    if not (policy := next((each for each in POLICIES if each.URI in offered), None)):
        offers = sorted(
            {f"{each.SecurityMode.name} ({str(each.SecurityPolicyUri).rpartition('#')[2]})" for each in endpoints}
        )
        raise Refused(f"it does not offer {mode.name} with a current policy, but {', '.join(offers)}; see `security`")
    client.application_uri, certificate, key = await asyncio.to_thread(credentials.own)
    theirs = await asyncio.to_thread(credentials.pinned, offered[policy.URI].ServerCertificate or b"")
    own = uacrypto.CertProperties(certificate, "der"), uacrypto.CertProperties(key, "der")
    await client.set_security(policy, *own, server_certificate=uacrypto.CertProperties(theirs, "der"), mode=mode)


@asynccontextmanager
async def session(credentials: Credentials) -> AsyncIterator[Client]:
    server = credentials.server
    client = Client(server.url, server.timeout_s, watchdog_intervall=server.timeout_s)
    client.name = client.description = "Stillwell"
    client.application_uri, client.product_uri = f"urn:{socket.gethostname()}:stillwell", "urn:stillwell"
    client.session_timeout, client.max_messagesize = int(1000 * max(SESSION_S, 3 * server.timeout_s)), LARGEST_MESSAGE
    if server.username:
        client.set_user(server.username)
        client.set_password(credentials.password or "")
    try:
        if server.security != "none":
            await _secure(client, credentials)
        await client.connect()
        yield client
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(client.disconnect(), 1)
        client.disconnect_socket()


def node_id(node: str, namespaces: Sequence[str]) -> ua.NodeId | None:
    """None if the server has no such namespace, or no node can have that id."""
    parts = NODE.fullmatch(node)
    assert parts
    with suppress(ValueError, ua.uaerrors.UaError):
        index = [*map(unquote, namespaces)].index(unquote(parts["uri"])) if parts["uri"] else int(parts["index"] or 0)
        kind, _, name = parts["name"].partition("=")
        if index < 2**16 and not (kind == "i" and int(name) >= 2**32):
            parsers: dict[str, Callable[[str], Any]] = {"i": int, "s": str, "g": UUID, "b": base64.b64decode}
            return ua.NodeId(parsers[kind](name), ua.Int16(index))
    return None


def node_text(node: ua.NodeId, namespaces: Sequence[str]) -> str:
    """By its namespace's URI, as the index may change when the server restarts."""
    name: Any = node.Identifier
    kind = "b" if isinstance(name, bytes) else "g" if isinstance(name, UUID) else "s" if isinstance(name, str) else "i"
    text = f"{kind}={base64.b64encode(name).decode() if kind == 'b' else name}"
    if node.NamespaceIndex >= len(namespaces):
        return f"ns={node.NamespaceIndex};{text}"
    return f"nsu={namespaces[node.NamespaceIndex].replace(';', quote(';'))};{text}"


async def in_batches(call: Callable[[list[Item]], Awaitable[list[Result]]], items: list[Item]) -> list[Result]:
    """Servers limit the nodes in one call, and not all say by how much."""
    results, size = list[Result](), AT_ONCE
    while batch := items[len(results) : len(results) + size]:
        try:
            found = await call(batch)
        except (ua.uaerrors.BadTooManyOperations, ua.uaerrors.BadRequestTooLarge, ua.uaerrors.BadResponseTooLarge):
            if not (size := len(batch) // 2):
                raise
            continue
        if len(found) != len(batch):
            raise Refused("it answered for other nodes than were asked")
        results += found
    return results
