"""The site file: which bundle to run, where the tags are read, and where verdicts go."""

from pathlib import Path
from typing import Annotated, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from stillwell.config.peers import Broker, Device, Host, Listener, OpcServer
from stillwell.config.tag_list import read_field_tags
from stillwell.config.tags import Lower, ModbusTag, MqttTag, OpcTag, SparkplugTag, Tag, Topic, parse_tag
from stillwell.core.model import Model
from stillwell.core.pruning import Rule
from stillwell.errors import BadInput, listing
from stillwell.files.access import Schema, Strict, blaming, parse_toml
from stillwell.storage.bundle import Bundle, read_bundle

Kind = TypeVar("Kind", bound=Tag)
Places = dict[str, Annotated[Tag, BeforeValidator(parse_tag)]]


def shown_key(name: str) -> str:
    """What the HMI's copy of a tag is called among all that is read."""
    return f"{name} (shown)"


class Publish(Strict):
    mqtt: Topic | None = None
    estimate_every_s: float = Field(0, ge=0)
    http: Listener | None = None
    http_hosts: tuple[Annotated[Host, Lower], ...] = ()  # a proxy's names, which a listener on loopback also answers
    url: str | None = Field(None, pattern=r"^https?://[^\s@]+$")  # at which people reach the page, for alerts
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
    opcua: dict[str, OpcServer] = {}
    mqtt: Broker | None = None
    tag_list: Path | None = None  # a spreadsheet with more tags
    tags: Places = {}
    shown_list: Path | None = None
    shown: Places = {}  # the same tags, as the HMI has them
    shown_delay_s: float = Field(0, ge=0)  # by which the HMI may lag, if that is more than a few samples
    publish: Publish = Publish()

    @model_validator(mode="after")
    def _connected(self) -> Self:
        for section, tags in (("tags", self.tags), ("shown", self.shown)):
            for name, tag in tags.items():
                if isinstance(tag, ModbusTag) and tag.device not in self.modbus:
                    hint = "; a tag of an OPC UA server needs a node" * (tag.device in self.opcua)
                    raise ValueError(f"{section}.{name}: there is no [modbus.{tag.device}]{hint}")
                if isinstance(tag, OpcTag) and tag.device not in self.opcua:
                    raise ValueError(f"{section}.{name}: there is no [opcua.{tag.device}]")
        if unknown := [name for name in self.shown if name not in self.tags or shown_key(name) in self.tags]:
            raise ValueError(f"shown: there is no tag {listing(unknown)} to compare it with")
        if not self.mqtt and (self.reads_broker or self.publish.mqtt):
            raise ValueError("mqtt: this section is required, since a tag or publish.mqtt uses the broker")
        if unknown := [name for name in self.out_of_service if name not in self.tags]:
            raise ValueError(f"out_of_service: there is no tag {listing(unknown)}")
        if self.tags and set(self.tags) <= set(self.out_of_service):
            raise ValueError("out_of_service: leaves nothing to watch; stop the daemon instead")
        lines: dict[str, tuple[object, ...]] = {}
        for name, device in self.modbus.items():
            if lines.setdefault(device.gateway, device.line) != device.line:
                raise ValueError(f"modbus.{name}: its line settings differ from another's on {device.gateway}")
        return self

    @property
    def places(self) -> dict[str, Tag]:
        """The tags, and the HMI's copies of them. A copy is a totalizer if its tag is."""
        copies = {
            shown_key(name): tag.model_copy(update={"totalizer": self.tags[name].totalizer})
            if tag.totalizer is None
            else tag
            for name, tag in self.shown.items()
        }
        return self.tags | copies

    @property
    def resting(self) -> set[str]:
        """The places that are out of service."""
        return {*self.out_of_service, *map(shown_key, self.out_of_service)}

    def read(self, kind: type[Kind]) -> dict[str, Kind]:
        """The places of one kind that are in service."""
        resting = self.resting
        return {name: tag for name, tag in self.places.items() if isinstance(tag, kind) and name not in resting}

    @property
    def reads_broker(self) -> bool:
        return bool([*self.read(MqttTag), *self.read(SparkplugTag)])

    def order(self, model: Model) -> tuple[str, ...]:
        """The tags of a sample as it is read: the model's, and then those that are only archived."""
        return tuple(dict.fromkeys([*model.tags, *self.tags]))


def beside(part: Schema, folder: Path) -> Schema:
    """The same settings, with each path taken from the file's own folder."""
    return part.model_copy(update={key: folder / path for key, path in part if isinstance(path, Path)})


def read_site(path: Path, unwritten: Path | None = None) -> Site:
    """A list that is about to be written need not be there."""
    with blaming(path):
        settings = parse_toml(path)
        for key, section in (("tag_list", "tags"), ("shown_list", "shown")):
            if isinstance(name := settings.get(key), str) and isinstance(settings.setdefault(section, {}), dict):
                skipped = unwritten and unwritten.resolve() == (path.parent / name).resolve()
                listed = {} if skipped else read_field_tags(path.parent / name)
                if twice := [tag for tag in listed if tag in settings[section]]:
                    raise ValueError(f"{section}.{twice[0]}: is in {name} too")
                settings[section] |= listed
        site = beside(Site.model_validate(settings), path.parent)
    servers = {name: beside(server, path.parent) for name, server in site.opcua.items()}
    return site.model_copy(update={"mqtt": site.mqtt and beside(site.mqtt, path.parent), "opcua": servers})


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
    if unmarked := [name for name in model.totalizers if site.tags[name].totalizer is None]:
        raise BadInput(
            f"{path}: tags: the bundle learned {listing(unmarked)} from running totals; add totalizer = true, "
            "or totalizer = false if what is read is already a rate for each hour"
        )
    return bundle
