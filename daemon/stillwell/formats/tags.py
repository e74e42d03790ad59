"""Where one value lives in the field, and how to turn it into engineering units."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stillwell.core.values import Status
from stillwell.formats import registers
from stillwell.formats.files import Strict
from stillwell.formats.registers import BIT_TABLES, Order, Span, Table, Type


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

    def span(self, name: str) -> Span:
        return Span(self.table, self.address, registers.width(self.type), name)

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

    @model_validator(mode="after")
    def _sensible(self) -> Self:
        if self.scale == 0:
            raise ValueError("scale cannot be 0")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError("min must be below max")
        return self

    def judge(self, raw: float) -> tuple[float, Status]:
        value = raw * self.scale + self.offset
        inside = (self.min is None or value >= self.min) and (self.max is None or value <= self.max)
        return (value, Status.OK) if inside and math.isfinite(value) else (math.nan, Status.FAULT)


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
        """The smallest change that the tag can show."""
        return self.resolution if self.type.startswith("float") else max(self.resolution, abs(self.scale))

    @property
    def uncertainty(self) -> float:
        return 0

    def read(self, words: list[int]) -> tuple[float, Status]:
        return (math.nan, Status.FAULT) if words in self.sentinel_words else self.judge(self.raw(words))


class MqttTag(Scaled):
    topic: Topic
    field: str | None = None  # a dotted path into a JSON payload; without it the payload is the value
    time_field: str | None = None
    every_s: float | None = Field(None, gt=0)  # how often it is sent, if not once a period
    on_change: bool = False
    deadband: float = Field(0, ge=0)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.on_change and self.every_s:
            raise ValueError("a tag is either on_change or sent every_s, not both")
        if self.deadband and not self.on_change:
            raise ValueError("deadband needs on_change = true")
        if self.time_field and not self.field:
            raise ValueError("time_field needs field")
        return self

    @property
    def step(self) -> float:
        return self.resolution

    @property
    def uncertainty(self) -> float:
        """The variance of an error spread evenly across the deadband."""
        return self.deadband**2 / 3

    def read(self, raw: float) -> tuple[float, Status]:
        return (math.nan, Status.FAULT) if raw in self.sentinels else self.judge(raw)


Tag = ModbusTag | MqttTag


def parse_tag(given: Any) -> Tag:
    if isinstance(given, Tag):
        return given
    if not isinstance(given, dict) or ("topic" in given) == ("device" in given):
        raise ValueError("a tag needs either a device or a topic")
    return MqttTag.model_validate(given) if "topic" in given else ModbusTag.model_validate(given)
