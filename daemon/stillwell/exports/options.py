"""What a user can say to settle an ambiguous export."""

from dataclasses import dataclass
from typing import Literal

DateOrder = Literal["dmy", "mdy", "ymd"]
NAME_THEM = "--time-column, --tag-column, --value-column and --quality-column name the columns"


@dataclass(frozen=True)
class Options:
    timezone: str | None = None
    date_order: DateOrder | None = None
    decimal: Literal["point", "comma"] | None = None
    good_quality: tuple[str, ...] = ()
    on_change: tuple[str, ...] = ()  # tags known to be logged on change
    # Each is a heading, a number from 1, or "none":
    time_column: str | None = None
    tag_column: tuple[str, ...] = ()
    value_column: str | None = None
    quality_column: str | None = None

    @property
    def headings(self) -> list[str]:
        return [*filter(None, (self.time_column, *self.tag_column, self.value_column, self.quality_column))]
