"""Which tags an export holds, where no heading simply names them, and what lies between its readings."""

import numpy as np
import pytest

from export_files import saved, workbook
from stillwell.errors import BadInput
from stillwell.exports.compression import are_corners, tolerance_of
from stillwell.exports.grid import read_history
from stillwell.exports.options import Options
from stillwell_training.history.cleaning import clean

HOURS = [f"2025-03-{12 + k // 24} {k % 24:02}:00" for k in range(40)]
LEVEL, FLOW = (np.sin(np.arange(40) / 6) + 3).round(2), (np.cos(np.arange(40) / 5) * 9 + 80).round(2)
FIRST = 1_760_000_400


def read(*paths, **options):
    history = read_history(paths, Options(**options))
    return dict(zip(history.tags, history.values.T.tolist(), strict=True))


@pytest.mark.parametrize("header", [[], [["timestamp", "value"]]])
def test_a_file_of_one_value_names_its_tag(tmp_path, header):
    tags = {"Level": LEVEL.tolist(), "Flow": FLOW.tolist()}
    paths = [saved(tmp_path, [*header, *zip(HOURS, tags[tag], strict=True)], f"{tag}.csv") for tag in tags]
    assert read(*paths) == tags


def test_two_instruments_of_one_name_are_not_woven_together(tmp_path):
    paths = [
        saved(tmp_path, [["time", "PV1"], *((FIRST + 60 * k + late, x) for k, x in enumerate(each))], f"{late}.csv")
        for late, each in ((0, LEVEL), (30, FLOW))
    ]
    with pytest.raises(BadInput, match="PV1 is given twice"):
        read(*paths)


def test_a_table_above_the_header_names_the_indices(tmp_path):
    rows = [[";Tagname", "TTagIndex", "TagType"], ["Level", 0, 2], ["Flow", 1, 2], [";Date", "TagIndex", "Value"]]
    rows += [[hour, i, each[k]] for k, hour in enumerate(HOURS) for i, each in enumerate((LEVEL, FLOW))]
    assert read(saved(tmp_path, rows)) == {"Level": LEVEL.tolist(), "Flow": FLOW.tolist()}


@pytest.mark.parametrize("nothing", ["NULL", "\\N", ""])
def test_a_column_for_each_type_of_value(tmp_path, nothing):
    rows = [["tagpath", "intvalue", "floatvalue", "t_stamp"]]
    for k, hour in enumerate(HOURS):
        rows += [["level", nothing, LEVEL[k], hour], ["pump", k % 2, nothing, hour]]
    assert read(saved(tmp_path, rows)) == {"level": LEVEL.tolist(), "pump": [0, 1] * 20}


def test_units_tell_one_name_apart(tmp_path):
    rows = [["time", "DO", "DO"], ["", "mg/L", "%"], *zip(HOURS, LEVEL, FLOW, strict=True)]
    assert read(saved(tmp_path, rows)) == {"DO (mg/L)": LEVEL.tolist(), "DO (%)": FLOW.tolist()}


def test_a_typed_number_is_not_read_by_the_decimal_option(tmp_path):
    cells = [2.345, "2,5", "1.200"] * 10
    path = workbook(tmp_path / "book.xlsx", data=[["time", "Level"], *zip(HOURS, cells, strict=False)])
    assert read(path, decimal="comma")["Level"][:3] == [2.345, 2.5, 1200]


def test_an_accountants_negatives(tmp_path):
    rows = [["time", "Flow"], *zip(HOURS, ["(21.98)", "21.97-", "3.5"] * 10, strict=False)]
    assert read(saved(tmp_path, rows))["Flow"][:3] == [-21.98, -21.97, 3.5]


def swing(seed):
    k = np.arange(2000)
    return (3 * np.sin(k / 30) + np.random.default_rng(seed).normal(0, 0.05, len(k))).round(3)


def corners(values, tolerance):
    """Each is as far on as a line can go and miss no reading by over the tolerance."""
    kept = [0]
    for end in range(2, len(values)):
        part = values[kept[-1] : end + 1]
        if np.abs(np.linspace(part[0], part[-1], len(part)) - part).max() > tolerance:
            kept.append(end - 1)
    return np.array([*kept, len(values) - 1])


def cleaned(folder, **tags):
    """Each tag is its samples' numbers and its values."""
    rows = [[FIRST + 900 * k, tag, x] for tag, each in tags.items() for k, x in zip(*each, strict=True)]
    return clean(read_history([saved(folder, [["time", "tag", "value"], *rows])], Options()), {}, [])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_on_grid", [False, True])
def test_a_compressed_history_is_said_to_be_and_its_tolerance_is_found(tmp_path, seed, is_on_grid):
    raw, every = swing(seed), np.arange(2000)
    rows = corners(raw, 0.1)
    lines = np.interp(every, rows, raw[rows])
    history, notes = cleaned(tmp_path, Level=(every, lines.round(4)) if is_on_grid else (rows, raw[rows]))
    assert any("Compressed" in note and "Level" in note for note in notes)
    assert history.values[:, 0] == pytest.approx(lines, abs=1e-3)
    assert 0.05 < tolerance_of(history.values[:, 0], history.resolution[0]) < 0.2


@pytest.mark.parametrize("seed", range(10))
def test_a_deadband_and_a_setting_are_not_taken_for_corners(seed):
    raw, rng, logged = swing(seed), np.random.default_rng(seed), [0]
    for k, value in enumerate(raw):
        logged += [k] * bool(abs(value - raw[logged[-1]]) > 0.3)
    assert not are_corners(np.array(logged), raw[logged])
    assert not are_corners(rng.integers(1, 50, 300).cumsum(), rng.uniform(40, 60, 300))


def test_raw_readings_and_a_few_filled_gaps_are_not_compression():
    assert tolerance_of(swing(0), 0.001) == 0
    held = np.repeat(np.arange(100) % 7, 100).astype(float)
    for start in range(90, 600, 100):
        held[start : start + 20] = np.linspace(held[start], held[start + 19], 20)
    assert tolerance_of(held, 1e-4) == 0


def test_an_hourly_tag_among_faster_ones_is_kept(tmp_path):
    every = np.arange(2000)
    history, _ = cleaned(tmp_path, A=(every, swing(0)), B=(every, swing(1)), Slow=(every[::4], swing(2)[::4]))
    assert history.sensors == ("A", "B", "Slow")
    assert np.count_nonzero(~np.isnan(history.values[:, 2])) == 500


def test_a_valves_third_state_is_no_fault_in_a_history(tmp_path):
    every = np.arange(2000)
    valve = every // 200 % 2
    valve[200::400] = 2
    history, notes = cleaned(tmp_path, A=(every, swing(0)), Valve=(every, valve))
    assert history.inputs == ("Valve",)
    assert not [note for note in notes if "Valve" in note and "mpossible" in note]
