"""One table in every combination of an export's habits, and each kind of export that was once misread."""

import gzip
import random
import zipfile
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from export_files import saved, text, workbook
from helpers import TANKS, refusal, stillwell
from stillwell.errors import BadInput
from stillwell.exports import containers, layouts
from stillwell.exports.grid import read_history
from stillwell.exports.options import Options
from stillwell.files.access import fold, read_text
from stillwell.files.tables import write_readings

START = datetime(2025, 3, 12, tzinfo=UTC)
TIMES = [START + timedelta(hours=k) for k in range(40)]
UNITS = {"Höhe": "m", "Flow_2": "L/s", "Pump": ""}
VALUES = np.column_stack(
    [np.sin(np.arange(40)) + 2, 1200.5 + 3.25 * np.arange(40) ** 2 % 97, np.arange(40) // 7 % 2]
).round(2)
VALUES[5:7, 0] = VALUES[20, 1] = np.nan
STAMPS = [
    "%Y-%m-%d %H:%M",
    "%d.%m.%Y %H:%M:%S",
    "%m/%d/%Y %I:%M %p",
    "%d-%b-%y %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S%z",
    "epoch",
]
CODES = [
    ("Good", "Bad"),
    ("192", "24"),
    ("100", "0"),
    ("0", "2156658688"),
    ("OK", "Uncertain"),
    ("", "E"),
    ("0", "1"),
    ("1", "0"),
]


def any_export(folder, rng):
    """Gives its path, and whether it has the units."""
    pick, stamp, codes = rng.choice, rng.choice(STAMPS), rng.choice([None, None, *CODES])
    layout, units, separator = pick(["wide", "long", "paired"]), pick([None, "cells", "apart"]), pick(",;\t|")
    mark, east = pick(".,"), pick([0, 0, -5, 5.5]) * (stamp != "epoch")
    clock = pick(["Time", "Date Time", "Zeitpunkt", "when"]) + f", GMT{int(east):+03}:{int(east % 1 * 60):02}" * bool(
        east
    )

    def time(t):
        return (
            str(int(t.timestamp()))
            if stamp == "epoch"
            else t.astimezone(timezone(timedelta(hours=east))).strftime(stamp)
        )

    def reading(tag, value):
        cell = f"{0 if np.isnan(value) else value:g}".replace(".", mark) + f" {UNITS[tag]}".rstrip() * (
            units == "cells"
        )
        return [cell, codes[int(np.isnan(value))]] if codes else [pick(["", "Bad Input"]) if np.isnan(value) else cell]

    flag, samples = (
        pick(["Quality", "Flag", "Status"]),
        [(t, dict(zip(UNITS, row, strict=True))) for t, row in zip(TIMES, VALUES, strict=True)],
    )
    if layout == "long":
        header = [
            clock,
            pick(["Tag", "entity_id", "Register"]),
            pick(["Value", "state", "Messwert"]),
            *[flag] * bool(codes),
        ]
        extras = {"Unit": UNITS.get} if units == "apart" else {}
        extras |= rng.sample(
            [("source", lambda _: "scada"), ("Description", "The {} gauge".format), ("_start", lambda _: time(START))],
            pick([0, 1, 3]),
        )
        rows = [
            [time(t), tag, *reading(tag, v), *(f(tag) for f in extras.values())]
            for t, row in samples
            for tag, v in row.items()
        ]
        order = rng.sample(range(len(rows[0])), len(rows[0]))
        header, *rows = ([row[k] for k in order] for row in [[*header, *extras], *rows])
        top = [header]
    else:
        own = layout == "paired"
        top = [
            [clock] * (not own)
            + [name for tag in UNITS for name in [f"{tag} {clock}"] * own + [tag] + [f"{tag} {flag}"] * bool(codes)]
        ]
        rows = [
            [time(t)] * (not own) + [x for tag, v in row.items() for x in [time(t)] * own + reading(tag, v)]
            for t, row in samples
        ]
        if units == "apart":
            top.append([UNITS.get(name, "") for name in top[0]])
            if pick([own, True]) is False:
                top[0][0], top[1][0] = "", clock
        if not own and pick([True, False]):
            top, rows = (
                [["#" * (not k), *row] for k, row in enumerate(top)],
                [[str(k), *row] for k, row in enumerate(rows)],
            )
    pick([rng.shuffle, list.reverse, len])(rows)
    rows.insert(pick([10, len(rows)]), pick([[], top[0]]))
    rows = pick([[], [["Trend export"], []], [["Made", "2025-06-01 08:00"]], [["# north works"]]]) + top + rows
    suffix, content = (
        pick([".csv", ".csv", ".csv.gz", ".xlsx"]),
        text(rows, separator).encode(pick(["utf-8", "utf-8-sig", "utf-16", "cp1252"])),
    )
    if (path := folder / f"export{suffix}").suffix == ".xlsx":
        return workbook(path, data=rows), bool(units)
    path.write_bytes(gzip.compress(content) if suffix == ".csv.gz" else content)
    return path, bool(units)


def misread(folder, seed):
    """Nothing if it is read rightly, "asked" if it is refused for its flags, and otherwise what went wrong."""
    path, has_units = any_export(folder, rng := random.Random(seed))
    try:
        history = read_history([path], Options(), rng.choice([None, tuple(UNITS)]))
    except BadInput as error:
        return "asked" if "--good-quality" in str(error) else str(error)
    if set(history.tags) - {"#"} != set(UNITS):
        return history.tags
    values = history.values[:, [history.tags.index(tag) for tag in UNITS]]
    same = history.times.tolist() == [t.timestamp() for t in TIMES] and np.array_equal(values, VALUES, equal_nan=True)
    return (
        "other samples"
        if not same
        else history.units
        if has_units and history.units != {"Höhe": "m", "Flow_2": "L/s"}
        else None
    )


def test_any_export_gives_the_same_samples_or_asks_what_its_flags_mean(tmp_path):
    found = {seed: misread(tmp_path, seed) for seed in range(100)}
    assert {seed: fault for seed, fault in found.items() if fault not in (None, "asked")} == {}
    assert list(found.values()).count("asked") < 40


def long(header, row):
    return [
        header,
        *(
            row(t, tag, v)
            for t, values in zip(TIMES, VALUES, strict=True)
            for tag, v in zip(UNITS, values, strict=True)
        ),
    ]


def assert_same(*paths, **options):
    history = read_history(paths, Options(**options))
    assert (history.tags, history.times[0]) == (tuple(UNITS), START.timestamp())
    assert np.allclose(history.values, VALUES, equal_nan=True)
    return history


def test_each_tag_at_its_own_times_under_unknown_headings(tmp_path):
    def late(t, tag):
        return (t + timedelta(seconds=len(tag) + t.hour % 3)).isoformat()

    assert_same(saved(tmp_path, long(["entity_id", "state", "last_changed"], lambda t, tag, v: [tag, v, late(t, tag)])))


def test_a_column_of_modes_does_not_name_tags(tmp_path):
    rows = [["time", "mode", "level"], *([t.isoformat(), ["Auto", "Hand"][t.hour // 8 % 2], t.hour] for t in TIMES)]
    history = read_history([saved(tmp_path, rows)], Options())
    assert history.tags == ("mode", "level")
    assert "no good number for mode ('Auto')" in " ".join(history.notes)


def test_a_station_and_a_parameter_make_one_name(tmp_path):
    rows = [
        [t.isoformat(), place, what, t.hour] for t in TIMES for place in ("north", "south") for what in ("pH", "flow")
    ]
    history = read_history([saved(tmp_path, [["t", "site", "what", "result"], *rows])], Options())
    assert history.tags == ("north.pH", "north.flow", "south.pH", "south.flow")


def test_the_columns_can_be_named(tmp_path):
    path = saved(
        tmp_path,
        long(
            ["at", "what", "mean", "most", "k"],
            lambda t, tag, v: [t.isoformat(), tag, np.nan_to_num(v), v + 1, 7 + np.isnan(v)],
        ),
    )
    with pytest.raises(BadInput, match=r"could be in mean, most.*--value-column"):
        read_history([path], Options())
    assert_same(
        path, time_column="1", tag_column=("What",), value_column="mean", quality_column="k", good_quality=("7",)
    )


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [("Tagname Timestamp Value Quality", "100", "0"), ("TagName DateTime Value Quality", "133", "1"),
     ("tag time value StatusCode", "0", "0x808C0000"), ("tag time value Q", "262336", "262168")],
)  # fmt: skip
def test_quality_conventions(tmp_path, header, good, bad):
    rows = long(header.split(), lambda t, tag, v: [tag, t.isoformat(), np.nan_to_num(v), bad if np.isnan(v) else good])
    assert "left out 3 readings" in assert_same(saved(tmp_path, rows)).notes[0]


def test_the_end_of_logging_ends_a_held_value(tmp_path):
    rows = [["VarName", "TimeString", "VarValue", "Validity"], *(["a", t.isoformat(), t.hour, 1] for t in TIMES)]
    rows += [
        [tag, (TIMES[k] + timedelta(minutes=9)).isoformat(), k, 1] for tag, k in (("b", 0), ("$RT_OFF$", 2), ("b", 4))
    ]
    held = read_history([saved(tmp_path, rows)], Options()).values[1:7, 1]
    assert np.array_equal(held, [0, 0, np.nan, np.nan, 4, 4], equal_nan=True)


def one(heading, cell, time=datetime.isoformat):
    return [[heading, "a"], *([time(t), cell(k)] for k, t in enumerate(TIMES))]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (one("time", lambda k: f"{k} {'kW' if k < 38 else 'W'}"), "a: its unit changes, as W and kW"),
        (one("time", lambda k: "Pt Created"), "for a .'Pt Created'"),
        (one("Time (CET)", str, lambda t: f"{t:%Y-%m-%d %H:%M}"), "--timezone"),
        ([*one("time", str), ["1970-01-01T00:00:00Z", "1"]], "line 42: 1970-01-01 00:00:00 is far"),
        (long(["tag", "time", "value", "quality"], lambda t, tag, v: [tag, t.isoformat(), 1, 24]), "marked '24'"),
        (long(["tag", "time", "value", "quality"], lambda t, tag, v: [tag, t.isoformat(), 1, 0]), "--good-quality"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused_with_its_cause(tmp_path, rows, message):
    with pytest.raises(BadInput, match=message):
        read_history([saved(tmp_path, rows)], Options())


def test_parquet_and_the_sheets_of_a_workbook(tmp_path):
    table = pl.DataFrame(VALUES, list(UNITS), nan_to_null=True).insert_column(0, pl.Series("at", TIMES))
    zoned = table.with_columns(pl.col("at").dt.convert_time_zone("Asia/Kolkata"), pl.col("Pump").cast(pl.Boolean))
    zoned.write_parquet(tmp_path / "a.parquet")
    assert_same(tmp_path / "a.parquet")
    apart = [["Date", "Clock", *UNITS], *([t.date(), t.time(), *row] for t, *row in table[20:].rows())]
    book = workbook(
        tmp_path / "a.xlsx", notes=[["Ask", "me"]], march=[table.columns, *table[:20].rows()], more=apart, empty=[]
    )
    assert "left out the sheet notes" in assert_same(book).notes[0]


def test_what_unpacks_past_the_limit_or_is_damaged_is_refused(tmp_path, monkeypatch):
    for name in ("LARGEST_PACKED", "LARGEST_WORKBOOK"):
        monkeypatch.setattr(containers, name, 2**20)
    (tmp_path / "big.csv.gz").write_bytes(gzip.compress(bytes(2**21)))
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/worksheets/sheet1.xml", bytes(2**21))
    with xlsxwriter.Workbook(tmp_path / "stray.xlsx") as book:
        book.add_worksheet().write("XFD1000000", 1)
    causes = {"big.csv.gz": "limit of 1 MB", "big.xlsx": "limit of 1 MB", "stray.xlsx": "look for a stray one"}
    causes |= {saved(tmp_path, "time,a\n", f"text{end}").name: "damaged" for end in (".xlsx", ".gz", ".parquet")}
    for name, cause in causes.items():
        with pytest.raises(BadInput, match=cause):
            read_history([tmp_path / name], Options())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_one_accent_in_a_long_text_survives_each_encoding(tmp_path, encoding):
    content = "1,2\n" * 50_000 + "Höhe m³"
    (tmp_path / "a").write_bytes(content.encode(encoding))
    assert read_text(tmp_path / "a") == content


def test_names_that_look_like_formulas_and_rates_survive_our_own_export(tmp_path):
    tags = ("=A1+K2", "-F3", "'=x")
    write_readings(tmp_path / "a.csv", tags, ["-F3"], zip([t.timestamp() for t in TIMES], VALUES, strict=True))
    history = read_history([tmp_path / "a.csv"], Options()).with_rates(["-F3"])
    assert history.tags == tags
    assert np.array_equal(history.values, VALUES, equal_nan=True)


def test_no_command_overwrites_a_users_file_and_each_replaces_its_own(tmp_path):
    run, theirs = tmp_path / "run.csv", saved(tmp_path, "time,a\n2026-01-01T00:00:00.000Z,1\n", "theirs.csv")
    for _ in range(2):
        assert stillwell("sim", "--seconds", 0.2, "--record", run).exit_code == 0
        assert "20 samples, one every 0.01 s" in stillwell("replay", TANKS, run, "--out", tmp_path / "out").stderr
    (tmp_path / "out/run.csv").write_bytes(before := theirs.read_bytes())
    (tmp_path / "app").mkdir()
    saved(tmp_path, '{"name": "app"}', "app/manifest.json")
    for command in (
        ("sim", "--seconds", 0.2, "--record", theirs),
        ("sim", "--write-site", theirs),
        ("advise", TANKS, run, "--out", theirs),
        ("replay", TANKS, run, "--out", tmp_path / "out"),
        ("replay", TANKS, run, "--out", tmp_path),
        ("bench", run, "--junit", theirs),
        ("archive", tmp_path, "--out", theirs),
        ("learn", run, "--out", tmp_path / "app"),
    ):
        assert "another name" in (message := refusal(*command)) or "holds other files" in message
    assert theirs.read_bytes() == (tmp_path / "out/run.csv").read_bytes() == before


def test_the_work_on_a_wide_header_grows_only_with_its_columns(tmp_path, monkeypatch):
    folded, names = [], [f"flow {k}" for k in range(200)]
    monkeypatch.setattr(layouts, "fold", lambda text: folded.append(text) or fold(text))
    rows = [["time", *names], *([f"2026-03-01 0{hour}:00", *["1.5"] * 200] for hour in range(3))]
    (tmp_path / "wide.csv").write_text("\n".join(map(",".join, rows)))
    assert read_history([tmp_path / "wide.csv"], Options(), None, None).tags == tuple(names)
    assert 200 < len(folded) < 2000
