"""One stretch of history gives one result, however it was exported."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillwell.errors import BadInput
from stillwell.exports.grid import read_history
from stillwell.exports.options import Options

START = datetime(2025, 3, 12, tzinfo=UTC)
TIMES = [START + timedelta(hours=k) for k in range(60)]
TAGS = ("Level", "Flow", "Pump")
VALUES = np.column_stack(
    [np.sin(np.arange(60)).round(2) + 2, 1200.5 + 3.25 * np.arange(60), np.arange(60) // 7 % 2]
).round(2)
VALUES[5:7, 0] = np.nan


def cell(value, gap="", mark="."):
    return gap if np.isnan(value) else f"{value:g}".replace(".", mark)


def wide(stamp=datetime.isoformat, **spelling):
    return [
        ["time", *TAGS],
        *([stamp(t), *(cell(v, **spelling) for v in row)] for t, row in zip(TIMES, VALUES, strict=True)),
    ]


def long(header, row):
    return [header, *(row(tag, t, VALUES[i, k]) for k, tag in enumerate(TAGS) for i, t in enumerate(TIMES))]


def saved(folder, rows, separator=",", encoding="utf-8", name="export.csv"):
    (folder / name).write_bytes("".join(separator.join(row) + "\r\n" for row in rows).encode(encoding))
    return folder / name


def assert_same(paths, **options):
    history = read_history(paths, Options(**options), TAGS)
    assert (history.times[0], history.period_s) == (START.timestamp(), 3600)
    assert np.array_equal(history.values, VALUES, equal_nan=True)


STAMPS = [
    "%Y-%m-%d %H:%M",
    "%d.%m.%Y %H:%M:%S",
    "%m/%d/%Y %I:%M %p",
    "%d/%m/%y %H",
    "%d-%b-%y %H:%M:%S",
    "%Y%m%dT%H%M%SZ",
]


@given(
    st.sampled_from(STAMPS),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8-sig", "utf-16", "cp1252"]),
    st.booleans(),
    st.randoms(),
)
def test_any_spelling_and_row_order(tmp_path_factory, stamp, separator, encoding, comma, random):
    header, *rows = wide(
        lambda t: t.strftime(stamp),
        gap=random.choice(["", "Bad Input", "#VALUE!", "Störung"]),
        mark="," if comma and separator != "," else ".",
    )
    random.shuffle(rows)
    title = [["Report for the north works"], [""]] * random.randrange(2)
    header = random.choice([header, [name.upper() for name in header]])
    assert_same([saved(tmp_path_factory.mktemp("any"), [*title, header, *rows, [""]], separator, encoding)])


def graded(header, good, bad):
    return long(header, lambda tag, t, v: [tag, t.isoformat(), cell(v, "0"), bad if np.isnan(v) else good])


@pytest.mark.parametrize(
    "rows",
    [
        long(["Tag", "Timestamp", "Value"], lambda tag, t, v: [tag, t.isoformat(), cell(v, "I/O Timeout")]),
        graded(["TagName", "DateTime", "Value", "Quality"], "0", "1"),
        graded(["VarName", "TimeString", "VarValue", "Validity"], "1", "0"),
        graded(["tag", "time", "value", "quality"], "192", "0"),
        graded(["tag", "time", "value", "quality"], "Good", "Bad"),
        [[f"{tag} {part}" for tag in TAGS for part in ("Time", "ValueY")]]
        + [[x for v in row[1:] for x in (row[0], v)] for row in wide()[1:]],
        [[*row[:3], {"0": "Off", "1": "On"}.get(row[3], row[3])] for row in wide()],
        wide(lambda t: str(int(t.timestamp() * 1000))),
        wide(lambda t: t.astimezone(ZoneInfo("Asia/Kolkata")).isoformat()),
    ],
    ids=["long", "wonderware", "wincc", "opc", "words", "paired", "states", "epoch", "offset"],
)
def test_layouts(tmp_path, rows):
    assert_same([saved(tmp_path, rows)])


def test_several_files_that_overlap(tmp_path):
    header, *rows = wide()
    assert_same(
        [saved(tmp_path, [header, *rows[25:]], name="b.csv"), saved(tmp_path, [header, *rows[:30]], name="a.csv")]
    )


def test_a_tag_logged_on_change_is_held(tmp_path):
    rows = long(["tag", "time", "value"], lambda tag, t, v: [tag, t.isoformat(), cell(v)])
    assert_same([saved(tmp_path, [row for k, row in enumerate(rows) if row[0] != "Pump" or (k - 121) % 7 == 0])])


def test_letter_case_parts_two_tags_only_if_both_are_logged_at_once(tmp_path):
    rows = long(
        ["tag", "time", "value"], lambda tag, t, v: [tag.upper() if t.hour % 5 else tag, t.isoformat(), cell(v)]
    )
    assert_same([saved(tmp_path, rows)])
    assert read_history([saved(tmp_path, [["time", "p", "P", "x"], *wide()[1:]])], Options()).tags == ("p", "P", "x")


def test_the_hour_that_autumn_repeats(tmp_path):
    times = [datetime(2025, 10, 25, 20, tzinfo=UTC) + timedelta(hours=k) for k in range(12)]
    path = saved(
        tmp_path,
        [
            ["time", "a"],
            *([f"{t.astimezone(ZoneInfo('Europe/Berlin')):%Y-%m-%d %H:%M}", str(k)] for k, t in enumerate(times)),
        ],
    )
    with pytest.raises(BadInput, match="--timezone"):
        read_history([path], Options())
    history = read_history([path], Options(timezone="Europe/Berlin"))
    assert (history.times[0], history.values[:, 0].tolist()) == (times[0].timestamp(), list(range(12)))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["time", "a"], ["01/02/2025 00:00", "1"], ["01/02/2025 01:00", "2"]], "--date-order"),
        (graded(["tag", "time", "value", "quality"], "0", "1"), "--good-quality"),
        ([["time", "a"], *([t.isoformat(), '"1,234"'] for t in TIMES)], "--decimal"),
        ([*wide()[:9], ["2025-13-45 00:00", "1", "1", "1"], *wide()[9:]], "line 10"),
        ([*wide()[:9], [TIMES[8].isoformat(), "1", "5", "1", "1"]], "line 10: more cells"),
        ([["time", "a", "a"], *(row[:3] for row in wide()[1:])], "names 'a' 2 times"),
        (
            [["time", "a"], *([f"2025-01-01 00:00:0{k}", "1"] for k in range(9)), ["2095-01-01 00:00:00", "1"]],
            "line 11",
        ),
        ([["just some words"]], "no header row"),
    ],
)
def test_an_unclear_file_gets_a_message_that_names_the_cause(tmp_path, rows, message):
    with pytest.raises(BadInput, match=message):
        read_history([saved(tmp_path, rows)], Options())


def test_a_gap_between_long_exports_does_not_make_their_short_dates_ambiguous(tmp_path):
    days = [datetime(2014, 1, 6, tzinfo=UTC) + timedelta(hours=12 * k + 20_004 * (k > 400)) for k in range(600)]
    (path := tmp_path / "years.csv").write_text(
        "time,a\n" + "".join(f"{t:%d/%m/%y %H},{k}\n" for k, t in enumerate(days))
    )
    assert read_history([path], Options()).times[0] == days[0].timestamp()


def test_a_tag_that_moves_only_in_its_decimals_does_not_take_the_step_of_the_statuses(tmp_path):
    rng = np.random.default_rng(0)
    values = np.column_stack([3 + 0.003 * rng.standard_normal(200), rng.integers(2, size=(200, 2))])
    rows = [f"2024-01-01 {k // 60:02}:{k % 60:02}," + ",".join(map(str, row)) for k, row in enumerate(values)]
    (tmp_path / "fine.csv").write_text("\n".join(["time,fine,first,second", *rows]))
    assert read_history([tmp_path / "fine.csv"], Options()).resolution.tolist() == [0, 1, 1]
