"""Times as exports spell them, as microseconds since 1970."""

import re
import zoneinfo
from functools import cache
from typing import get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stillwell.exports.options import DateOrder, Options
from stillwell.units import DAY_S

Micros = NDArray[np.int64]
SECOND, DAY = 10**6, DAY_S * 10**6

MONTHS = {name: f"{n:02}" for n, names in enumerate(
    ("jan", "feb", "mar mär", "apr", "may mai", "jun", "jul", "aug", "sep", "oct okt", "nov", "dec dez"), 1
) for name in names.split()}  # fmt: skip
STAMP = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<a>\d{1,4}|[a-zä]{3,9})(?:st|nd|rd|th)?(?<mark>[-/. ])\s*(?<b>\d{1,2}|[a-zä]{3,9})(?:st|nd|rd|th)?"
    r"[-/.,\s]+(?<c>\d{1,4})"
    r"(?:[t\s,_]+(?<hour>\d{1,2})(?:[:.](?<minute>\d\d)(?:[:.](?<second>\d\d)(?:[.,:](?<fraction>\d+))?)?)?)?"
    r"\s*(?<half>[ap])?(?:\.?m\.?)?\s*(?<zone>z|utc|gmt)?\s*(?:(?<sign>[+-])(?<zh>\d\d?):?(?<zm>\d\d)?)?$"
)
SPREADSHEET_DAYS = (20_000, 80_000)  # 1954 to 2119, counted from 1899-12-30
SPREADSHEET_EPOCH = 25_569


def _whole(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Int64, strict=False)


def _date(order: DateOrder) -> pl.Expr:
    """A four-digit year or a month's name settles a row's order by itself."""
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    name_first, name_second = a.str.contains(r"^\D"), b.str.contains(r"^\D")
    year_first = (a.str.len_chars() == 4) & ~name_first | ((order == "ymd") & (c.str.len_chars() < 3) & ~name_first)
    month_first = name_first | ((order == "mdy") & ~name_second & ~year_first)
    year = pl.when(year_first).then(a).otherwise(c)
    month = pl.when(month_first).then(a).otherwise(b).str.head(3).replace(MONTHS)
    day = pl.when(year_first).then(c).when(month_first).then(b).otherwise(a)
    century = pl.when(year.str.len_chars() == 4).then(pl.lit("")).when(year < "70").then(pl.lit("20"))
    text = pl.concat_str(
        century.otherwise(pl.lit("19")), year, pl.lit("-"), month.str.zfill(2), pl.lit("-"), day.str.zfill(2)
    )
    date = text.str.to_date("%Y-%m-%d", strict=False)
    return pl.when(year.str.len_chars().is_in([2, 4])).then(date.cast(pl.Int64) * DAY)


def _clock() -> pl.Expr:
    hour, minute, second = (_whole(name).fill_null(0) for name in ("hour", "minute", "second"))
    half = pl.col("half")
    valid = (hour <= pl.when(half.is_null()).then(24).otherwise(12)) & (minute < 60) & (second <= 60)
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    fraction = pl.col("fraction").str.head(6).str.pad_end(6, "0").cast(pl.Int64).fill_null(0)
    east = (_whole("zh") * 60 + _whole("zm").fill_null(0)) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    return pl.when(valid).then(((hour * 60 + minute - east.fill_null(0)) * 60 + second) * SECOND + fraction)


def _from_numbers(numbers: pl.Series) -> tuple[pl.Series, bool]:
    """Spreadsheet days, which are local, or seconds to nanoseconds since 1970."""
    low, high = np.nanmin(numbers.to_numpy()), np.nanmax(numbers.to_numpy())
    if SPREADSHEET_DAYS[0] < low and high < SPREADSHEET_DAYS[1]:
        return ((numbers - SPREADSHEET_EPOCH) * DAY_S).round(2) * SECOND, False
    return numbers * next((scale for limit, scale in ((1e11, 1e6), (1e14, 1e3), (1e17, 1)) if high < limit), 1e-3), True


def parse_times(texts: pl.Series, options: Options) -> pl.DataFrame:
    """For each distinct text: "at", null if it is no time, and whether it is "zoned" or local."""
    texts = texts.drop_nulls().unique(maintain_order=True).alias("time")
    tidy = texts.str.to_lowercase().str.replace(
        r"^(\d{4})(\d\d)(\d\d)(?:[t ]?(\d\d):?(\d\d):?(\d\d))", "$1-$2-$3 $4:$5:$6"
    )
    numbers = tidy.str.replace(",", ".").cast(pl.Float64, strict=False)
    if 2 * numbers.is_finite().sum() > len(texts):
        at, zoned = _from_numbers(numbers.set(~numbers.is_finite().fill_null(False), None))
        return pl.DataFrame({"time": texts, "at": at.round().cast(pl.Int64, strict=False), "zoned": zoned})
    parts = tidy.str.extract_groups(STAMP).struct.unnest()
    orders = (options.date_order,) if options.date_order else get_args(DateOrder)
    readings = parts.select(**{order: _date(order) + _clock() for order in orders})
    zoned_rows = parts["zone"].is_not_null() | parts["sign"].is_not_null()
    return pl.DataFrame({"time": texts, "at": _choose(readings, texts, parts), "zoned": zoned_rows})


def _longest_gap(times: Micros) -> float:
    """A long history may have a few real ones, such as between two exports."""
    gaps = np.sort(np.diff(times))
    return float(gaps[: len(gaps) - len(np.unique(times // DAY)) // 50].max(initial=0))


def _choose(readings: pl.DataFrame, texts: pl.Series, parts: pl.DataFrame) -> pl.Series:
    """The order of day, month and year that reads the most dates, and leaves no jumps between days."""
    fewest = min(reading.null_count() for reading in readings)
    valid = [reading for reading in readings if reading.null_count() == fewest]
    gaps = {r.name: _longest_gap(np.sort(r.drop_nulls().to_numpy())) for r in valid}
    least = min(gaps.values())
    even = [r for r in valid if gaps[r.name] < 4 * least + DAY or least > 7 * DAY]
    first = even[0]
    rival = next((reading for reading in even if not reading.equals(first)), None)
    # Nobody writes 06.01.14 or 06-Jan-14 but day first.
    customary = ((parts["mark"] == ".") | parts["b"].str.contains(r"^\D")).all()
    if rival is None or (customary and first.name == "dmy"):
        return first
    example = texts.filter(rival != first)[0]
    choices = " or ".join(f"--date-order {reading.name}" for reading in even)
    raise ValueError(f"the date in {example!r} can be read in more than one way; add {choices}")


def zone_in(heading: str, title: str, given: str | None) -> str | None:
    """The zone that a time column's heading names, or a title's line on the zone; or else the one `given`.

    It is a zone's name, or an offset such as UTC-05:00.
    """
    lines = [heading, *re.findall(r"(?i)(?:time ?zone|zeitzone)(.*)", title)]
    for text in (line.replace("_", " ") if "/" not in line else line for line in lines):
        if names := [name for name in re.findall(r"[A-Z]\w+(?:/[\w+-]+)+", text) if name in _zones()]:
            return str(names[0])
        offset = re.search(r"(?i)(?<![a-z])(?:gmt|utc)(?![a-z])\s*(?:([+\u2212-])\s*(\d\d?):?(\d\d)?)?", text)
        # An abbreviation, or a Windows zone's label, does not say whether the clocks change in summer.
        vague = re.search(r"\b(?:[ECMP][SD]?T|[CEW]ES?T|MES?Z|BST|IST|JST|A[ECW][SD]T|NZ[SD]T)\b|\d\) [A-Z]\w+", text)
        if vague and not given:
            raise ValueError(
                f"its times are in {text.strip(' :,;=')!r}; add --timezone with a name such as Europe/Berlin"
            )
        if offset and not vague:
            return (
                f"UTC{offset[1].replace(chr(0x2212), '-')}{int(offset[2]):02}:{offset[3] or '00'}"
                if offset[1]
                else "UTC"
            )
    return given


@cache
def _zones() -> set[str]:
    return zoneinfo.available_timezones()


def to_utc(local: pl.Series, zone: str) -> pl.Series:
    """One tag's local times, in the file's order. Null where the clocks skipped the time.

    In the hour that autumn repeats, a time belongs to the second pass if the file has already been there.
    """
    if offset := re.fullmatch(r"UTC([+-])(\d\d):(\d\d)", zone):
        return local - int(f"{offset[1]}1") * (60 * int(offset[2]) + int(offset[3])) * 60 * SECOND
    if zone not in _zones():
        raise ValueError(f"--timezone {zone!r} is not a zone name such as Europe/Berlin")
    backwards = (local.diff() < 0).sum() > (local.diff() > 0).sum()
    ordered = local.reverse() if backwards else local
    again = (ordered <= ordered.cum_max().shift()).fill_null(False)
    which = again.replace_strict({True: "latest", False: "earliest"}, return_dtype=pl.String)
    stamps = ordered.cast(pl.Datetime("us")).dt.replace_time_zone(zone, ambiguous=which, non_existent="null")
    return stamps.dt.epoch("us").reverse() if backwards else stamps.dt.epoch("us")
