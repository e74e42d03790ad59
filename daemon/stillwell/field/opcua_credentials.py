"""What Stillwell shows an OPC UA server, and the one certificate that it accepts from that server."""

import logging
import socket
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from stillwell.config.peers import OpcServer
from stillwell.errors import BadInput
from stillwell.files.access import blaming, read_bytes, staging
from stillwell.units import DAY_S
from stillwell.wire.messages import iso

log = logging.getLogger(__name__)

FOLDER, CERTIFICATE, KEY = "opcua", "stillwell.der", "stillwell.key"  # in state_dir
CERTIFICATE_DAYS = 20 * 365
WARNING_S = 60 * DAY_S  # before a certificate's end
DISTRUST = ("BadSecurityChecksFailed", "BadCertificateUntrusted", "BadCertificateInvalid")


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
    """An application's, by part 6 of the specification. It starts a day ago, for a server whose clock is slow."""
    key, host, now = rsa.generate_private_key(65537, 2048), socket.gethostname(), datetime.now(UTC)
    name = x509.Name(
        [x509.NameAttribute(each, "Stillwell") for each in (NameOID.COMMON_NAME, NameOID.ORGANIZATION_NAME)]
    )
    usage = x509.KeyUsage(
        digital_signature=True, content_commitment=True, key_encipherment=True, data_encipherment=True,
        key_cert_sign=True, key_agreement=False, crl_sign=False, encipher_only=False, decipher_only=False,
    )  # fmt: skip
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
    builder = builder.not_valid_before(now - timedelta(days=1)).not_valid_after(now + timedelta(days=CERTIFICATE_DAYS))
    for extension in (
        x509.SubjectAlternativeName([x509.UniformResourceIdentifier(f"urn:{host}:stillwell"), x509.DNSName(host)]),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]),
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()),
    ):
        builder = builder.add_extension(extension, critical=False)
    builder = builder.add_extension(usage, True).add_extension(x509.BasicConstraints(ca=False, path_length=None), True)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    with staging(folder) as scratch:
        (scratch / KEY).touch(0o600)
        (scratch / KEY).write_bytes(key.private_bytes(*form))
        (scratch / CERTIFICATE).write_bytes(_der(builder.sign(key, hashes.SHA256())))


class Credentials:
    """Building it reads those that the site file names. The rest are made in state_dir when first needed."""

    def __init__(self, server: OpcServer, state_dir: Path) -> None:
        self.server, self.password, self._folder = server, server.password(), state_dir / FOLDER
        self.cert_file = server.cert_file or self._folder / CERTIFICATE
        self._pin = server.server_cert_file or self._folder / f"server-{server.address.host}-{server.address.port}.der"
        self.expiries: dict[str, float] = {}  # of each certificate that has been used, by its file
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
        self.expiries[str(self.cert_file)] = certificate.not_valid_after_utc.timestamp()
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
        self.expiries[str(self._pin)] = theirs.not_valid_after_utc.timestamp()
        return _der(theirs)

    def warning(self) -> str:
        """Of a certificate that has ended, or soon will."""
        ending = [(end, path) for path, end in self.expiries.items() if end < time.time() + WARNING_S]
        return "; ".join(f"{path} is valid only until {iso(end)[:10]}" for end, path in ending)

    def explain(self, error: Exception) -> str:
        name = type(error).__name__
        if name in DISTRUST:
            return f"{name}: the server must be told to trust {self.cert_file}"
        return str(error) or ("no answer" if isinstance(error, TimeoutError) else name)
