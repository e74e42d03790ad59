"""The CSV that `replay` writes."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stillwell.core.advice import Advisor
from stillwell.core.model import Floats, Model
from stillwell.core.values import Alarm, AlarmKind, Verdict, raises_attack, suspects_in
from stillwell.files.tables import as_text
from stillwell.wire.messages import QUALITIES

CHUNK_VALUES = 200_000  # held at once
WORDS = pl.Series(QUALITIES)


def stamps(times: Floats) -> pl.Series:
    moments = pl.Series("time", np.round(1000 * times).astype(np.int64)).cast(pl.Datetime("ms"))
    return moments.dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ")


def _words(alarms: tuple[Alarm, ...]) -> tuple[str | None, ...]:
    """The cells alarm, suspects, alarms, lies, near and faulty."""
    lists = suspects_in(alarms), [alarm.kind for alarm in alarms], [lie for alarm in alarms for lie in alarm.lies]
    near = [tag for alarm in alarms for tag in alarm.near]
    faulty = [tag for alarm in alarms if alarm.kind is AlarmKind.INSTRUMENT_FAULT for tag in alarm.tags]
    return str(int(raises_attack(alarms))), *(as_text("|".join(names)) or None for names in (*lists, near, faulty))


def numbers(kind: str, names: Sequence[str], rows: object, digits: int | None = None) -> dict[str, pl.Series]:
    """The columns KIND.NAME, to so many significant digits."""
    frame = pl.DataFrame(np.asarray(rows, float), [f"{kind}.{name}" for name in names], orient="row", nan_to_null=True)
    return (frame.select(pl.all().round_sig_figs(digits)) if digits else frame).to_dict() if names else {}


def grades(names: Sequence[str], rows: object) -> dict[str, pl.Series]:
    return {f"quality.{name}": WORDS.gather(codes) for name, codes in zip(names, np.asarray(rows).T, strict=True)}


def _frame(model: Model, verdicts: list[Verdict], advisor: Advisor | None) -> pl.DataFrame:
    def each(field: str) -> list[Any]:
        return [getattr(verdict, field) for verdict in verdicts]

    words = {alarms: _words(alarms) for alarms in set(each("alarms"))}
    alarm, suspects, kinds, lies, near, faulty = zip(*map(words.get, each("alarms")), strict=True)
    first = {"time": stamps(np.array([sample.time for sample in each("sample")])), "alarm": alarm}
    first |= {"quality": [quality.word for quality in each("quality")], "suspects": suspects}
    last = {"alarms": kinds, "lies": lies} | ({"advice": tuple(map(advisor.step, verdicts))} if advisor else {})
    table = pl.DataFrame(first, dict.fromkeys(first, pl.String)).to_dict()
    table |= numbers("estimate", model.states, each("estimate"), 9) | numbers("sd", model.states, each("sd"), 9)
    table |= numbers("corrected", model.sensors, each("corrected"))
    table |= pl.DataFrame(last | {"near": near}, dict.fromkeys([*last, "near"], pl.String)).to_dict()
    table |= numbers("expected", model.sensors, each("expected"), 9) | numbers("bound", model.sensors, each("bound"), 4)
    # A sensor and a state of one name share a column, which is the sensor's: it is never the better of the two.
    table |= grades(model.states, each("qualities")) | grades(model.sensors, each("sensor_qualities"))
    table |= {"faulty": pl.Series(faulty, dtype=pl.String)} | numbers("safe", model.sensors, each("safe"), 4)
    return pl.DataFrame(table)


def write_result(path: Path, model: Model, verdicts: Iterable[Verdict], advisor: Advisor | None) -> None:
    """A thread writes each chunk while the next is judged."""
    rest, written = iter(verdicts), None
    with path.open("wb") as file, ThreadPoolExecutor(1) as thread:

        def write(chunk: list[Verdict]) -> None:
            _frame(model, chunk, advisor).write_csv(file, include_header=not file.tell())

        while chunk := list(islice(rest, CHUNK_VALUES // len(model.tags))):
            if written:
                written.result()
            written = thread.submit(write, chunk)
        if written:
            written.result()
