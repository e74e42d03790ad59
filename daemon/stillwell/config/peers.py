"""The site file's devices, brokers and servers, and their addresses."""

import hashlib
import re
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stillwell.config.tags import Lower, Register, Upper
from stillwell.files.access import Strict, blaming, read_bytes
from stillwell.wire.registers import MOST_REGISTERS

LOOPBACK = "127.0.0.1"
Port = Annotated[int, Field(ge=1, le=65535)]


def is_address(host: str) -> bool:
    try:
        return ip_address(host) is not None
    except ValueError:
        return False


def check_host(host: str) -> str:
    if not (is_address(host) or re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?", host)):
        raise ValueError("must be a host's name or address, with no scheme, user, port or path")
    return host


Host = Annotated[str, AfterValidator(check_host)]


class Address(NamedTuple):
    host: Host
    port: Port

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(given: Any) -> Any:
    """HOST:PORT, or a port alone for loopback."""
    if isinstance(given, tuple):
        return given
    host, _, port = str(given).rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError('must be "HOST:PORT" or a port, from 1 to 65535')
    return Address(check_host(host.strip("[]") or LOOPBACK), int(port))


Listener = Annotated[Address, BeforeValidator(parse_address)]


class Device(Strict):
    host: Host | None = None
    port: Port = 502
    framing: Literal["tcp", "rtu"] = "tcp"
    serial: str | None = Field(None, pattern="^/")
    baud: int = Field(9600, gt=0)
    parity: Annotated[Literal["N", "E", "O"], Upper] = "N"
    stop_bits: Literal[1, 2] = 1
    unit: int = Field(1, ge=0, le=255)
    timeout_s: float | None = Field(None, gt=0)
    pause_s: float = Field(0, ge=0)  # before each request
    max_registers: int = Field(MOST_REGISTERS, ge=1, le=MOST_REGISTERS)
    max_gap: int = Field(0, ge=0)
    wide_registers: bool = False  # a 32-bit value takes one address, as in a flow computer
    counter: Register | None = None  # changes whenever the device has new readings
    counts_samples: bool = False  # the counter goes up by one each model period

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if (self.host is None) == (self.serial is None):
            raise ValueError("a device needs either a host or a serial port")
        if self.counts_samples and not (self.counter and "int" in self.counter.type):
            raise ValueError("counts_samples needs a counter of an integer type")
        return self

    @property
    def rtu(self) -> bool:
        """Whether its frames are those of a serial line, which carry no request's number."""
        return bool(self.serial) or self.framing == "rtu"

    @property
    def character_s(self) -> float:
        """The time that a byte takes on its serial line. Behind a gateway, it is known only if `baud` is given."""
        known = self.serial or "baud" in self.model_fields_set
        return (9 + (self.parity != "N") + self.stop_bits) / self.baud if known else 0

    @property
    def gateway(self) -> str:
        """Devices with the same gateway share one connection."""
        return self.serial or str(Address(self.host or "", self.port))

    @property
    def line(self) -> tuple[object, ...]:
        """The settings that devices on one gateway must share."""
        return (self.baud, self.parity, self.stop_bits) if self.serial else (self.framing,)


class Server(Strict):
    """What a broker and an OPC UA server share."""

    username: str | None = None
    password_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    max_skew_s: float = Field(300, gt=0)  # a reading whose time is further from now is not live

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.password_file and not self.username:
            raise ValueError("password_file needs a username")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs a cert_file")
        return self

    def password(self) -> str | None:
        if not self.password_file:
            return None
        with blaming(self.password_file):
            return read_bytes(self.password_file).decode("utf-8-sig").rstrip("\r\n")

    def identity(self) -> object:
        """Differs if the settings do, or if a credential was replaced in place."""
        files = (path for _, path in self if isinstance(path, Path))
        return self, *(hashlib.sha256(read_bytes(path)).digest() for path in files)


class Broker(Server):
    host: Host
    port: Port | None = None
    tls: bool = False
    ca_file: Path | None = None
    client_id: str | None = Field(None, pattern=r"^[\w.:-]{1,100}$")
    sparkplug_rebirth: bool = False  # whether edge nodes may be asked to say their births again

    @model_validator(mode="after")
    def _encrypted(self) -> Self:
        if (self.ca_file or self.cert_file) and not self.tls:
            raise ValueError("ca_file and cert_file need tls = true")
        return self

    @property
    def address(self) -> Address:
        return Address(self.host, self.port or (8883 if self.tls else 1883))


def check_url(url: str) -> str:
    if "@" in url:
        raise ValueError("must not hold a user or password; give username and password_file")
    if not (found := re.fullmatch(r"(?i)opc\.tcp://(\[[^]]*]|[^:/]*)(?::(\d+))?(/.*)?", url.strip())):
        raise ValueError('must be such as "opc.tcp://10.0.0.5:4840"')
    return f"opc.tcp://{parse_address(f'{found[1]}:{found[2] or 4840}')}{found[3] or ''}"


class OpcServer(Server):
    url: Annotated[str, AfterValidator(check_url)]
    security: Annotated[Literal["encrypt", "sign", "none"], Lower] = "encrypt"
    server_cert_file: Path | None = None  # without one, the first certificate that the server shows is pinned
    timeout_s: float = Field(10, gt=0, le=600)  # for each call
    least_service_level: int = Field(2, ge=0, le=255)  # 0 is maintenance, and 1 is no data

    @model_validator(mode="after")
    def _secured(self) -> Self:
        if self.cert_file and not self.key_file:
            raise ValueError("cert_file needs a key_file")
        if self.security == "none" and (self.cert_file or self.server_cert_file):
            raise ValueError('with security = "none", no certificate is used or checked')
        return self

    @property
    def address(self) -> Address:
        return parse_address(urlsplit(self.url).netloc)  # type: ignore[no-any-return]
