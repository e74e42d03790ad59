"""A session with an OPC UA server: signed, encrypted and pinned unless the site file says otherwise.

Nothing here or in its callers writes a value or calls a method.
"""

import asyncio
import base64
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote
from uuid import UUID

from asyncua import Client, ua
from asyncua.crypto import cert_gen, security_policies, uacrypto
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID

from stillwell.config.peers import OpcServer
from stillwell.config.tags import NODE
from stillwell.errors import BadInput
from stillwell.files.access import blaming, read_bytes, staging

log = logging.getLogger(__name__)

FOLDER, CERTIFICATE, KEY = "opcua", "stillwell.der", "stillwell.key"  # in state_dir
CERTIFICATE_DAYS = 20 * 365
TIMEOUT_S, SESSION_S = 5.0, 30.0
LARGEST_MESSAGE, AT_ONCE = 2**25, 500  # bytes; nodes in a call, until the server asks for fewer
POLICIES = (
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
    security_policies.SecurityPolicyBasic256Sha256,
)  # the best first; the specification has withdrawn the others
MODES = {"encrypt": ua.MessageSecurityMode.SignAndEncrypt, "sign": ua.MessageSecurityMode.Sign}
DISTRUST = ("BadSecurityChecksFailed", "BadCertificateUntrusted", "BadCertificateInvalid")
Item = TypeVar("Item")
Result = TypeVar("Result")


class Refused(Exception):
    """The server is there, but it is not the one to talk to, or not in that way."""


def _certificate(path: Path) -> x509.Certificate:
    content = read_bytes(path)
    try:
        return (x509.load_pem_x509_certificate if b"-----BEGIN" in content else x509.load_der_x509_certificate)(content)
    except ValueError:
        raise BadInput(f"{path}: not a certificate in PEM or DER") from None


def _der(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.DER)


def _fingerprint(certificate: x509.Certificate) -> str:
    return f"SHA-256 {certificate.fingerprint(hashes.SHA256()).hex()}"


def _make_certificate(folder: Path) -> None:
    key, host = cert_gen.generate_private_key(), socket.gethostname()
    names = [x509.UniformResourceIdentifier(f"urn:{host}:stillwell"), x509.DNSName(host)]
    certificate = cert_gen.generate_self_signed_app_certificate(
        key, "Stillwell", {"organizationName": "Stillwell"}, names, [ExtendedKeyUsageOID.CLIENT_AUTH], CERTIFICATE_DAYS
    )
    with staging(folder) as scratch:
        (scratch / KEY).touch(0o600)
        (scratch / KEY).write_bytes(cert_gen.dump_private_key_as_pem(key))
        (scratch / CERTIFICATE).write_bytes(_der(certificate))


class Credentials:
    """Building it reads those that the site file names. The rest are made in state_dir when first needed."""

    def __init__(self, server: OpcServer, state_dir: Path) -> None:
        self.server, self.password, self._folder = server, server.password(), state_dir / FOLDER
        self.cert_file = server.cert_file or self._folder / CERTIFICATE
        self._pin = server.server_cert_file or self._folder / f"server-{server.address.host}-{server.address.port}.der"
        if server.cert_file:
            self.own()
        if server.server_cert_file:
            _certificate(self._pin)

    def own(self) -> tuple[str, bytes, bytes]:
        """Our application's URI, its certificate and its key, in DER."""
        if not (self.server.cert_file or self.cert_file.exists()):
            _make_certificate(self._folder)
            log.info("made %s, which each OPC UA server must be told to trust", self.cert_file)
        certificate, path = _certificate(self.cert_file), self.server.key_file or self._folder / KEY
        content = read_bytes(path)
        load = serialization.load_pem_private_key if b"-----BEGIN" in content else serialization.load_der_private_key
        try:
            key = load(content, None)
        except (ValueError, TypeError):
            raise BadInput(f"{path}: not a private key in PEM or DER without a password") from None
        names = [each.value for each in certificate.extensions if isinstance(each.value, x509.SubjectAlternativeName)]
        if not (uris := names and names[0].get_values_for_type(x509.UniformResourceIdentifier)):
            raise BadInput(f"{self.cert_file}: OPC UA needs a URI among its subject's alternative names")
        form = serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return uris[0], _der(certificate), key.private_bytes(*form)

    def pinned(self, shown: bytes) -> bytes:
        """The server's certificate, if that is the one that it shows."""
        theirs = x509.load_der_x509_certificate(shown[: int.from_bytes(shown[2:4]) + 4])  # its issuers may follow it
        if not self._pin.exists():
            with blaming(self._pin), staging(self._folder) as scratch:
                (scratch / self._pin.name).write_bytes(_der(theirs))
            log.warning(
                "%s: pinned its certificate, %s; check that at the server", self.server.url, _fingerprint(theirs)
            )
        if theirs != _certificate(self._pin):
            raise Refused(
                f"its certificate, {_fingerprint(theirs)}, is not the pinned one. If it was renewed, "
                f"{'replace' if self.server.server_cert_file else 'delete'} {self._pin}"
            )
        return _der(theirs)

    def explain(self, error: Exception) -> str:
        name = type(error).__name__
        if name in DISTRUST:
            return f"{name}: the server must be told to trust {self.cert_file}"
        return str(error) or ("no answer" if isinstance(error, TimeoutError) else name)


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
    client = Client(server.url, TIMEOUT_S, watchdog_intervall=TIMEOUT_S)
    client.name = client.description = "Stillwell"
    client.application_uri, client.product_uri = f"urn:{socket.gethostname()}:stillwell", "urn:stillwell"
    client.session_timeout, client.max_messagesize = int(1000 * SESSION_S), LARGEST_MESSAGE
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
