"""What a user can say to settle an ambiguous export."""

from dataclasses import dataclass
from typing import Literal

DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class Options:
    timezone: str | None = None
    date_order: DateOrder | None = None
    decimal: Literal["point", "comma"] | None = None
    good_quality: tuple[str, ...] = ()
    on_change: tuple[str, ...] = ()  # tags known to be logged on change
