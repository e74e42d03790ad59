"""The site file: which bundle to run, where the tags are read, and where verdicts go."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stillwell.core.model import Model
from stillwell.core.pruning import Rule
from stillwell.errors import BadInput, listing
from stillwell.formats.bundle import Bundle, read_bundle
from stillwell.formats.files import Schema, Strict, blaming, read_text
from stillwell.formats.registers import MOST_REGISTERS, width
from stillwell.formats.tag_list import read_field_tags
from stillwell.formats.tags import Lower, ModbusTag, MqttTag, Register, Tag, Topic, Upper, parse_tag

LOOPBACK = "127.0.0.1"
Port = Annotated[int, Field(ge=1, le=65535)]


def check_host(host: str) -> str:
    if not re.fullmatch(r"[\w:%-]{1,63}(\.[\w:%-]{1,63})*\.?", host):
        raise ValueError("must be a host's name or address, with no scheme or path")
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
    def gateway(self) -> str:
        """Devices with the same gateway share one connection."""
        return self.serial or str(Address(self.host or "", self.port))

    @property
    def line(self) -> tuple[object, ...]:
        """The settings that devices on one gateway must share."""
        return (self.baud, self.parity, self.stop_bits) if self.serial else (self.framing,)


class Broker(Strict):
    host: Host
    port: Port | None = None
    username: str | None = None
    password_file: Path | None = None
    tls: bool = False
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.password_file and not self.username:
            raise ValueError("password_file needs a username")
        if (self.ca_file or self.cert_file) and not self.tls:
            raise ValueError("ca_file and cert_file need tls = true")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs a cert_file")
        return self

    @property
    def address(self) -> Address:
        return Address(self.host, self.port or (8883 if self.tls else 1883))


class Publish(Strict):
    mqtt: Topic | None = None
    estimate_every_s: float = Field(0, ge=0)
    http: Listener | None = None
    modbus: Listener | None = None


class Site(Strict):
    name: str = Field(min_length=1)
    bundle: Path
    bundle_sha256: Annotated[str, Lower] | None = None
    state_dir: Path = Path("state")
    policy: Path | None = None  # without one, no advice is given
    journal_mb: float = Field(200, ge=1)
    archive_days: float = Field(400, ge=0)  # 0 keeps no samples
    archive_mb: float = Field(600, ge=20)
    out_of_service: tuple[str, ...] = ()  # tags that are neither read nor alarmed on
    pruning: Rule | None = None
    wait_s: float | None = Field(None, gt=0)  # for late readings
    speed: float = Field(1, gt=0)  # for rehearsals: the emulator runs this much faster than the plant
    modbus: dict[str, Device] = {}
    mqtt: Broker | None = None
    tag_list: Path | None = None  # a spreadsheet with more tags
    tags: dict[str, Annotated[Tag, BeforeValidator(parse_tag)]] = {}
    publish: Publish = Publish()

    @model_validator(mode="after")
    def _connected(self) -> Self:
        for name, tag in self.modbus_tags.items():
            if tag.device not in self.modbus:
                raise ValueError(f"tags.{name}: there is no [modbus.{tag.device}]")
            if width(tag.type) > self.modbus[tag.device].max_registers:
                raise ValueError(f"tags.{name}: wider than max_registers of {tag.device}")
        if not self.mqtt and (self.mqtt_tags or self.publish.mqtt):
            raise ValueError("mqtt: this section is required, since a tag or publish.mqtt uses the broker")
        if unknown := [name for name in self.out_of_service if name not in self.tags]:
            raise ValueError(f"out_of_service: there is no tag {listing(unknown)}")
        if self.tags and not self.in_service:
            raise ValueError("out_of_service: leaves nothing to watch; stop the daemon instead")
        lines: dict[str, tuple[object, ...]] = {}
        for name, device in self.modbus.items():
            if lines.setdefault(device.gateway, device.line) != device.line:
                raise ValueError(f"modbus.{name}: its line settings differ from another's on {device.gateway}")
        return self

    @property
    def in_service(self) -> dict[str, Tag]:
        return {name: tag for name, tag in self.tags.items() if name not in self.out_of_service}

    def order(self, model: Model) -> tuple[str, ...]:
        """The tags of a sample as it is read: the model's, and then those that are only archived."""
        return tuple(dict.fromkeys([*model.tags, *self.tags]))

    @property
    def modbus_tags(self) -> dict[str, ModbusTag]:
        return {name: tag for name, tag in self.in_service.items() if isinstance(tag, ModbusTag)}

    @property
    def mqtt_tags(self) -> dict[str, MqttTag]:
        return {name: tag for name, tag in self.in_service.items() if isinstance(tag, MqttTag)}


def beside(part: Schema, folder: Path) -> Schema:
    """The same settings, with each path taken from the file's own folder."""
    return part.model_copy(update={key: folder / path for key, path in part if isinstance(path, Path)})


def read_site(path: Path) -> Site:
    with blaming(path):
        settings = tomllib.loads(read_text(path))
        if isinstance(name := settings.get("tag_list"), str) and isinstance(settings.setdefault("tags", {}), dict):
            listed = read_field_tags(path.parent / name)
            if twice := [tag for tag in listed if tag in settings["tags"]]:
                raise ValueError(f"tags.{twice[0]}: is in {name} too")
            settings["tags"] |= listed
        site = beside(Site.model_validate(settings), path.parent)
    return site.model_copy(update={"mqtt": site.mqtt and beside(site.mqtt, path.parent)})


def bundle_of(path: Path, site: Site) -> Bundle:
    """Every sensor and input of its model must be a tag."""
    bundle = read_bundle(site.bundle)
    model = bundle.model
    if site.bundle_sha256 not in (None, bundle.sha256):
        raise BadInput(f"{path}: bundle_sha256: the bundle's hash is {bundle.sha256}")
    if absent := [name for name in model.tags if name not in site.tags]:
        spare = [name for name in site.tags if name not in model.tags]
        hint = f"; it does not use {listing(spare)}" if spare else ""
        raise BadInput(f"{path}: tags: the bundle's model also needs {listing(absent)}{hint}")
    return bundle
