"""Finds each tag's times, values and flags from what a sheet's columns hold. Headings settle ties."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import polars as pl

from stillwell.errors import listing
from stillwell.exports import flags
from stillwell.exports.options import NAME_THEM, Options
from stillwell.exports.sheet import CLOCK, EPOCH, TIME_WORDS, Sheet, is_date
from stillwell.files.access import fold
from stillwell.files.numerals import WORDS, is_unit
from stillwell.wire.quality import whole

TAG_WORDS = {
    "tag", "tagname", "tagpath", "tagid", "name", "varname", "variable", "field", "measurement", "point",
    "pointname", "item", "itemid", "signal", "sensor", "channel", "parameter", "path", "tagindex",
}  # fmt: skip
VALUE_WORDS = ("value", "varvalue", "valuey", "floatvalue", "val", "reading", "wert", "valeur", "valor")
SUFFIX = re.compile(r"(?i)[\s_.:/(\[-]*(value ?y?|time ?(stamp)?)[)\]]?$")
NUMBER = re.compile(r"=?\"?[(+\u2212-]?[.,]?\d[\d.,' ]*([eE][+-]?\d+)?([)-]$)?\s*(?P<unit>.*)")
FEW_CODES = 12


class Column(NamedTuple):
    """One tag in one sheet, still as text. `rows` has "line", "time" and "value"; and "bad" and "unit" if it says."""

    tag: str
    rows: pl.DataFrame
    time_heading: str
    unit: str = ""
    sparse: bool = False  # an empty cell means that the row is about other tags


def _mostly(cells: Collection[str], test: Callable[[str], object]) -> bool:
    return 2 * sum(map(bool, map(test, cells))) >= max(len(cells), 1)


def _is_reading(cell: str) -> bool:
    found = NUMBER.fullmatch(cell)
    return bool(found and (not found["unit"] or " " in cell or is_unit(found["unit"]))) or cell.lower() in WORDS


def _by_table(names: pl.Series, above: list[list[str]]) -> pl.Series:
    """A data log may list its tags above the header, each with the number by which its rows refer to it."""
    numbers = {name for name in names.drop_nulls().unique() if name.isdecimal()}
    rows = [row for row in above if numbers.intersection(row)]
    columns = list(zip(*rows, strict=False))
    keys = [each for each in columns if set(each) >= numbers and len(set(each)) == len(rows)]
    texts = [each for each in columns if not any(map(_is_reading, each)) and len({*filter(None, each)}) == len(rows)]
    return names.replace(dict(zip(keys[0], texts[0], strict=True))) if keys and texts else names


class SheetLayout:
    """Raises ValueError if the columns are not clear."""

    def __init__(self, sheet: Sheet, options: Options, known: Collection[str], name: str) -> None:
        """A lone column that is only headed as the value takes the sheet's or the file's `name`."""
        self._sheet, self._options, self._known, self._name = sheet, options, set(map(fold, known)), name
        self._words = [*map(fold, sheet.header)]
        self._times = self._time_columns()
        self._time = self._named(options.time_column, "--time-column") or [self._best_time()]
        self._others = [i for i in range(len(sheet.header)) if i not in self._times and sheet.glance(i)]
        self._names = self._name_columns()
        self.told, self.dropped = "", Counter[str]()

    def _heading(self, i: int) -> str:
        return self._sheet.header[i] or f"column {i + 1}"

    def _named(self, given: str | None, option: str) -> list[int]:
        """The column that the user names, if any."""
        header = self._sheet.header
        found = [i for i, name in enumerate(header) if given and name.casefold() == given.strip().casefold()]
        found = found or [
            i for i in range(len(header)) if given == str(i + 1) or (given and self._words[i] == fold(given) != "")
        ]
        if given and given != "none" and not found:
            raise ValueError(f"{option} {given}: there is no such column among {listing(header, 20)}")
        return found[:1]

    def _time_columns(self) -> dict[int, pl.Series]:
        """By position. A date in one column and a clock in the next are joined."""
        sheet, places, times = self._sheet, range(len(self._sheet.header)), {}
        clocks = [i for i in places if _mostly(sheet.glance(i), CLOCK.fullmatch)]
        for i in (i for i in places if _mostly(sheet.glance(i), is_date)):
            times[i], beside = sheet.column(i), [j for j in (i + 1, i - 1) if j in clocks]
            if beside and not any(":" in cell for cell in sheet.glance(i)):
                times[i] = times[beside[0]] = times[i] + (" " + sheet.column(beside[0])).fill_null(" ?")
        headed = [i for i in places if self._words[i] in TIME_WORDS]
        epochs = [i for i in places if _mostly(sheet.glance(i), EPOCH.fullmatch)]
        own = [i for i in epochs if i in headed or "time" in self._words[i]] or headed[:1] or epochs[:1]
        # A total may look like a Unix time too, but not like one of the same months.
        own += [i for i in epochs if own and {x[:3] for x in sheet.glance(i)} & {x[:3] for x in sheet.glance(own[0])}]
        for i in self._named(self._options.time_column, "--time-column") + own * (not times):
            times.setdefault(i, sheet.column(i))
        if not times:
            raise ValueError(f"no column holds times; {NAME_THEM}")
        return times

    def _best_time(self) -> int:
        """A query's start and stop are the same in every row."""
        counts = {i: stamps.n_unique() for i, stamps in self._times.items()} if len(self._times) < 9 else {}
        most = max(counts.values(), default=0)
        rivals = [i for i in self._times if counts.get(i, 0) > 0.9 * most] or list(self._times)
        return max(rivals, key=lambda i: ("utc" in self._sheet.header[i].lower(), self._words[i] in TIME_WORDS, -i))

    def _takes_turns(self, names: pl.Series) -> bool:
        """Whether the rows of each name run alongside the others' in time, as a plant's modes do not."""
        stamps = self._times[self._time[0]]
        rows = pl.DataFrame({"name": names, "time": stamps}).drop_nulls()
        if rows["time"].n_unique() < 0.6 * rows.n_unique():
            return True
        runs = rows.sort("time")["name"].rle().struct.unnest()
        others = runs.filter(pl.col("value") != rows["name"].mode().min())
        return (
            len(others) > 1
            and others.select(pl.col("len").median()).item() <= 2
            and len(runs) > 1.5 * rows["name"].n_unique()
        )

    def _name_columns(self) -> list[int]:
        """Those that say which tag a row is about. There are none in a sheet with a column for each tag."""
        sheet, words, stamps = self._sheet, self._words, self._times[self._time[0]]
        if self._options.tag_column:
            return [i for each in self._options.tag_column for i in self._named(each, "--tag-column")]
        valued = any(words[i] in VALUE_WORDS for i in self._others) or self._options.value_column
        if len(self._others) > 40 or (not valued and self._known.intersection(words[i] for i in self._others)):
            return []
        repeats, ranks = stamps.drop_nulls().n_unique() < 0.6 * stamps.count(), {}
        for i in self._others:
            cells, column, headed = sheet.glance(i), sheet.column(i), words[i] in TAG_WORDS
            count, knows = column.drop_nulls().n_unique(), len(self._known.intersection(map(fold, cells)))
            is_text = not _mostly(cells, _is_reading) and not flags.look_like_flags(cells)
            is_id = repeats and not valued and all(map(str.isdecimal, cells)) and 4 * count < len(column)
            plausible = (is_text or is_id or words[i].endswith("id")) and column.count() > 0.9 * stamps.count()
            if (headed and (valued or is_text)) or (
                plausible and (knows or self._takes_turns(column)) and 2 * count <= len(column)
            ):
                ranks[i] = (
                    knows,
                    is_text or headed,
                    count,
                    headed,
                    not _mostly(cells, is_unit),
                    -"".join(cells).count(" "),
                )
        chosen, rows = list[int](), pl.DataFrame({"time": stamps})
        for i in sorted(ranks, key=ranks.__getitem__, reverse=True):
            # A station and a parameter make a name together, where neither alone tells the rows apart.
            more = rows.with_columns(sheet.column(i).alias(str(i)))
            if not chosen or (ranks[i][1] and more.n_unique() > 1.2 * rows.n_unique()):
                chosen, rows = [*chosen, i], more
        return sorted(chosen)

    def _rows(self, time: int, value: pl.Series, flag: int | None) -> pl.DataFrame:
        sheet = self._sheet
        rows = pl.DataFrame({"time": self._times[time], "value": value}).with_row_index("line", sheet.first_line)
        if flag is None:
            return rows
        codes = sheet.column(flag).set(sheet.column(flag) == sheet.header[flag], None)
        live = codes.filter(value.is_not_null() & rows["time"].str.contains(r"\d"))
        counts = dict(live.drop_nulls().value_counts().iter_rows())
        good = flags.good_codes(counts, live.null_count(), self._heading(flag), sheet.header, self._options)
        self.dropped.update({code: count for code, count in counts.items() if code not in good})
        return rows.with_columns(bad=~codes.is_in(list(good)).fill_null(True))

    def _time_heading(self, i: int) -> str:
        return " ".join([self._sheet.header[i], *self._sheet.units[i : i + 1]])

    def columns(self) -> Iterator[Column]:
        return self._long() if self._names else self._wide()

    def _long(self) -> Iterator[Column]:
        sheet, words, options, time = self._sheet, self._words, self._options, self._time[0]
        names = pl.select(pl.concat_str(map(sheet.column, self._names), separator=".", ignore_nulls=True)).to_series()
        names = _by_table(names, sheet.above) if len(self._names) == 1 else names
        real = ~names.str.starts_with("$RT_") & self._times[time].str.contains(r"\d")

        def follows(i: int, key: pl.Series) -> bool:
            pairs = pl.DataFrame({"key": key, "cell": sheet.column(i)}).filter(real)
            return pairs.n_unique() == pairs["key"].n_unique() < len(pairs)

        rest = [i for i in self._others if i not in self._names]
        units = [
            i for i in rest if _mostly([*set(sheet.glance(i))], is_unit) and (follows(i, names) or "unit" in words[i])
        ]
        free = [i for i in rest if i not in units and not follows(i, names)]
        graded = [i for word in flags.HEADINGS for i in rest if words[i] == word]
        graded += [i for i in rest if flags.look_like_flags(sheet.glance(i)) and words[i] not in VALUE_WORDS]
        graded += [i for i in free if not flags.SUFFIX.sub("", sheet.header[i]) and len(free) > 1 and words[i]]
        numeric = [i for i in free if i not in graded and _mostly(sheet.glance(i), _is_reading)]
        numeric = [i for i in numeric if words[i] and not (len(numeric) > 1 and follows(i, self._times[time]))]
        headed = [i for word in VALUE_WORDS for i in rest if words[i] == word]
        filled = sum(sheet.column(i).count() for i in numeric)
        values = self._named(options.value_column, "--value-column") or (
            numeric if 0 < filled <= len(names) else headed[:1] or [i for i in free if i not in graded] * (not numeric)
        )
        if not values or (len(values) > 1 and values != numeric):
            choices = listing([*map(self._heading, numeric or rest)]) or "none"
            raise ValueError(
                f"{self._heading(self._names[0])!r} names the tags, but their values could be in {choices}; {NAME_THEM}"
            )
        graded += [
            i
            for i in free
            if i not in values and len(set(sheet.glance(i))) <= FEW_CODES and not follows(i, self._times[time])
        ]
        graded = self._named(options.quality_column, "--quality-column") if options.quality_column else graded[:1]
        self.told = "a row for each reading, with " + ", ".join(
            f"the {what} in {' and '.join(map(self._heading, which))}"
            for what, which in (
                ("time", [time]),
                ("tag", self._names),
                ("value", values),
                ("quality", graded),
                ("unit", units[:1]),
            )
            if which
        )
        value = (
            pl.select(pl.coalesce(map(sheet.column, values)))
            .to_series()
            .set(names.str.starts_with("$RT_").fill_null(False), None)
        )
        rows = self._rows(time, value, graded[0] if graded else None).with_columns(tag=names)
        rows = rows.with_columns(unit=sheet.column(units[0])) if units else rows
        for (tag,), part in rows.partition_by("tag", as_dict=True, include_key=False).items():
            if tag and tag != ".".join(sheet.header[i] for i in self._names) and part["time"].str.contains(r"\d").any():
                yield Column(str(tag), part, self._time_heading(time))

    def _unit(self, i: int) -> str:
        return "".join(self._sheet.units[i : i + 1]).strip("[]() -")

    def _told_apart(self, names: dict[int, str]) -> dict[int, str]:
        """A lone value is named after its file, and columns of one name after their units."""
        counts = Counter(names.values())
        if len(names) == 1 and fold(*counts) in {*VALUE_WORDS} - self._known:
            return dict.fromkeys(names, self._name)
        return {i: f"{x} ({self._unit(i)})" if counts[x] > 1 and self._unit(i) else x for i, x in names.items()}

    def _wide(self) -> Iterator[Column]:
        sheet, header, times, given = self._sheet, self._sheet.header, self._times, self._options.quality_column
        # Paired sheets give each tag its own time column, just before its values.
        starts = [i for i in times if i + 1 not in times and i + 1 < len(header)]
        paired = len(starts) > 1 and 4 * len(starts) >= len(header)
        stems, values, graded = [SUFFIX.sub("", name) for name in header], dict[int, str](), dict[int, int]()
        all_have_one = 2 * sum(word.endswith("status") for word in self._words) >= max(len(self._others) - 1, 4)
        named, counts = self._named(given, "--quality-column"), Counter(self._words)
        by_name: dict[str, list[int]] = defaultdict(list)
        for i in (i for i in range(len(header)) if i not in times):
            stem, cells, last = flags.SUFFIX.sub("", header[i]), sheet.glance(i), next(reversed(values), None)
            owners = by_name[fold(stem)] if stem else []
            # "Pump status" may well be a tag, unless every column has one.
            is_tag = self._words[i].endswith("status") and _mostly(cells, _is_reading) and not all_have_one
            says = stem != header[i] and (owners or not stem) and not (is_tag or given == "none")
            shows = flags.look_like_flags(cells) and (stem != header[i] or whole(cells[0]) is None)
            if last is not None and self._words[i] not in self._known and (says or shows or [i] == named):
                lone = not stem and counts[self._words[i]] == 1
                graded |= dict.fromkeys(owners or (values.keys() - graded.keys() if lone else [last]), i)
                values |= {j: stems[j] for j in owners if stems[j]}
            elif paired or header[i]:
                values[i] = (stems[i] or stems[i - 1]) if paired else header[i]
                for name in {fold(stems[i]), self._words[i]}:
                    by_name[name].append(i)
        values = self._told_apart(values)
        name, count = Counter(values.values()).most_common(1)[0] if values else ("", 0)
        if count != 1:
            raise ValueError(f"the header names {f'{name!r} {count} times' if count else 'no tag'}; {NAME_THEM}")
        graded = {} if given == "none" else graded
        self.told = "a column for each tag, with " + (
            "its own times" if paired else f"the time in {self._heading(self._time[0])}"
        )
        self.told += f", and flags for {len(graded)}" * bool(graded)
        ordered = sorted(times)
        for i, tag in values.items():
            time = ordered[max(bisect_left(ordered, i) - 1, 0)] if paired else self._time[0]
            column, unit = sheet.column(i), self._unit(i)
            sparse = not paired and 2 * column.count() <= times[time].count()
            yield Column(tag, self._rows(time, column, graded.get(i)), self._time_heading(time), unit, sparse)
