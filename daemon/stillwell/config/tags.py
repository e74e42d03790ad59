"""Where one value lives in the field, and how to turn it into engineering units."""

import math
import re
import struct
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stillwell.core.values import LARGEST_READING, Status
from stillwell.files.access import Strict
from stillwell.wire import registers
from stillwell.wire.registers import BIT_TABLES, Order, Span, Table, Type


def check_topic(topic: str) -> str:
    if not topic or len(topic.encode()) > 1000 or not topic.isprintable() or {"+", "#"} & set(topic):
        raise ValueError("a topic must be printable text without the wildcards + and #")
    return topic


Topic = Annotated[str, AfterValidator(check_topic)]
Lower = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)
Upper = BeforeValidator(lambda text: text.upper() if isinstance(text, str) else text)


class Register(Strict):
    """A place in a Modbus device."""

    table: Annotated[Table, Lower]
    address: int = Field(ge=0, le=65535)
    type: Annotated[Type, Lower]
    order: Annotated[Order, Upper] = "ABCD"
    bit: int | None = Field(None, ge=0, le=15)  # of a register, counted from the least significant

    @model_validator(mode="before")
    @classmethod
    def _locate(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = dict(given)
        if "modicon" in given:
            if "table" in given or "address" in given:
                raise ValueError("give either modicon, or table and address")
            given["table"], given["address"] = registers.from_modicon(str(given.pop("modicon")))
        if str(given.get("table")).lower() in BIT_TABLES or "bit" in given:
            given.setdefault("type", "bit")
        return given

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.table in BIT_TABLES and (self.type != "bit" or self.bit is not None or self.order != "ABCD"):
            raise ValueError(f"a {self.table} is one bit, and takes no other type, order or bit number")
        if self.table not in BIT_TABLES and (self.type == "bit") != (self.bit is not None):
            raise ValueError('a bit of a register takes type = "bit" and bit = 0 to 15')
        if self.address + registers.width(self.type) > 65536:
            raise ValueError("the value runs past address 65535")
        return self

    def span(self, name: str, wide: bool = False) -> Span:
        words = min(registers.width(self.type), 1 + wide)
        return Span(self.table, self.address, registers.width(self.type) // words, name, words)

    def raw(self, words: Sequence[int]) -> float:
        number = registers.decode(words, self.type, self.order)
        return number if self.bit is None else int(number) >> self.bit & 1


class Scaled(Strict):
    """value = raw * scale + offset. Sentinels are tested before scaling, and the range after."""

    scale: float = 1
    offset: float = 0
    sentinels: tuple[int | float, ...] = ()
    min: float | None = None
    max: float | None = None
    resolution: float = Field(0, ge=0)
    deadband: float = Field(0, ge=0)  # by which it must move before its source passes a change on
    totalizer: bool | None = None  # its rate is used, and that is what `min` and `max` bound

    @model_validator(mode="after")
    def _sensible(self) -> Self:
        if self.scale == 0:
            raise ValueError("scale cannot be 0")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError("min must be below max")
        return self

    @property
    def held(self) -> bool:
        """Whether only changes are sent, so that a value holds until the next."""
        return False

    @property
    def stamped(self) -> bool:
        """Whether its source says which sample a reading is for, so that a sample waits for it."""
        return True

    @property
    def step(self) -> float:
        """The smallest change that the tag can show."""
        return self.resolution

    @cached_property
    def sentinel_numbers(self) -> frozenset[float]:
        """Each as it is typed, and as a source that holds it in 32 bits gives it."""
        narrow = (struct.unpack("f", struct.pack("f", code))[0] for code in self.sentinels if 0 < code % 1 < 1)
        return frozenset([*self.sentinels, *narrow])

    def within(self, value: float) -> bool:
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)

    def judge(self, raw: float) -> tuple[float, Status]:
        """The largest float is a code for "no value" too, with however many digits a manual gives it."""
        value = raw * self.scale + self.offset
        usable = abs(raw) + abs(value) < LARGEST_READING and (self.totalizer or self.within(value))
        return (value, Status.OK) if usable and raw not in self.sentinel_numbers else (math.nan, Status.FAULT)


class ModbusTag(Register, Scaled):
    device: str

    @cached_property
    def sentinel_words(self) -> list[list[int]]:
        return [registers.sentinel_words(code, self.type, self.order) for code in self.sentinels]

    @model_validator(mode="after")
    def _sentinels_fit(self) -> Self:
        self.sentinel_words  # noqa: B018
        return self

    @property
    def step(self) -> float:
        return self.resolution if self.type.startswith("float") else max(self.resolution, abs(self.scale))

    def read(self, words: list[int]) -> tuple[float, Status]:
        return (math.nan, Status.FAULT) if words in self.sentinel_words else self.judge(self.raw(words))


def spelt(value: object) -> str:
    """A key's value as text, so that 71, 71.0 and "71" are the same."""
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


Code = Annotated[str, BeforeValidator(lambda code: spelt(code) if isinstance(code, int | float) else code)]


class MqttTag(Scaled):
    topic: Topic
    field: str | None = None  # a dotted path into a JSON payload; without it the payload is the value
    where: dict[str, Code] = {}  # keys that its message, or its element of an array, must have
    time_field: str | None = None
    quality_field: str | None = None
    good_quality: tuple[Code, ...] = ()
    every_s: float | None = Field(None, gt=0)  # how often it is sent, if not once a period
    on_change: bool = False

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.on_change and self.every_s:
            raise ValueError("a tag is either on_change or sent every_s, not both")
        if (self.time_field or self.quality_field or self.where) and not self.field:
            raise ValueError("time_field, quality_field and where need field")
        if self.good_quality and not self.quality_field:
            raise ValueError("good_quality needs quality_field")
        return self

    @property
    def held(self) -> bool:
        return self.on_change

    @property
    def stamped(self) -> bool:
        return bool(self.time_field and not self.on_change)


def check_edge(path: str) -> str:
    if not re.fullmatch(r"[^/]+/[^/]+(/[^/]+)?", check_topic(path)) or path.startswith("spBv1.0/"):
        raise ValueError("must be GROUP/NODE or GROUP/NODE/DEVICE")
    return path


class SparkplugTag(Scaled):
    sparkplug: Annotated[str, AfterValidator(check_edge)]
    metric: str = Field(min_length=1)

    @property
    def held(self) -> bool:
        return True

    @property
    def edge(self) -> str:
        """Its group and node."""
        return "/".join(self.sparkplug.split("/")[:2])

    @property
    def edge_device(self) -> str:
        """Empty for a metric of the node itself."""
        return self.sparkplug[len(self.edge) + 1 :]


NODE = re.compile(
    r"(?:ns=(?P<index>\d{1,5});|nsu=(?P<uri>.+?);)?"
    r"(?P<name>i=\d{1,10}|s=.+|g=[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|b=[\w+/]+=*)"
)


def check_node(node: str) -> str:
    if not NODE.fullmatch(node):
        raise ValueError('must be a node id such as "ns=2;s=Tank.Level", "ns=3;i=1001" or "nsu=urn:plc;s=Tank.Level"')
    return node


class OpcTag(Scaled):
    device: str
    node: Annotated[str, AfterValidator(check_node)]

    @property
    def held(self) -> bool:
        return True


Tag = ModbusTag | MqttTag | SparkplugTag | OpcTag
KINDS: dict[str, type[Tag]] = {"topic": MqttTag, "sparkplug": SparkplugTag, "node": OpcTag, "device": ModbusTag}


def device_of(tag: Tag) -> str:
    return tag.topic if isinstance(tag, MqttTag) else tag.edge if isinstance(tag, SparkplugTag) else tag.device


def parse_tag(given: Any) -> Tag:
    if isinstance(given, Tag):
        return given
    keys = [key for key in KINDS if isinstance(given, dict) and key in given]
    if len(keys) != 1 and keys != ["node", "device"]:
        raise ValueError("a tag needs one of a device, a topic and sparkplug")
    return KINDS[keys[0]].model_validate(given)
