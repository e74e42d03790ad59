"""The CSV that `replay` writes."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from stillwell.core.advice import Advisor
from stillwell.core.model import Model
from stillwell.core.values import Alarm, Verdict, raises_attack, suspects_in
from stillwell.formats.tables import as_text

CHUNK_VALUES = 200_000  # held at once


def _words(alarms: tuple[Alarm, ...]) -> tuple[str | None, ...]:
    """The cells alarm, suspects, alarms and lies."""
    lists = suspects_in(alarms), [alarm.kind for alarm in alarms], [lie for alarm in alarms for lie in alarm.lies]
    return str(int(raises_attack(alarms))), *(as_text("|".join(names)) or None for names in lists)


def _frame(model: Model, verdicts: list[Verdict], advisor: Advisor | None) -> pl.DataFrame:
    def numbers(kind: str, names: tuple[str, ...], rows: object) -> pl.DataFrame:
        return pl.DataFrame(np.asarray(rows), [f"{kind}.{name}" for name in names], orient="row", nan_to_null=True)

    samples, qualities, alarms, estimates, sds, expected, kept = zip(
        *((v.sample, v.quality, v.alarms, v.estimate, v.sd, v.expected, v.kept) for v in verdicts), strict=True
    )
    words = {each: _words(each) for each in set(alarms)}
    alarm, suspects, kinds, lies = zip(*map(words.get, alarms), strict=True)
    times = pl.Series([round(1000 * sample.time) for sample in samples], dtype=pl.Datetime("ms"))
    readings = np.array([sample.values for sample in samples])[:, : len(model.sensors)]
    first = {"time": times.dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ"), "alarm": alarm}
    first |= {"quality": [quality.word for quality in qualities], "suspects": suspects}
    last = {"alarms": kinds, "lies": lies} | ({"advice": tuple(map(advisor.step, verdicts))} if advisor else {})
    states = numbers("estimate", model.states, estimates).hstack(numbers("sd", model.states, sds))
    parts = [
        pl.DataFrame(first, dict.fromkeys(first, pl.String)),
        states.select(pl.all().round_sig_figs(9)),
        numbers("corrected", model.sensors, np.where(kept, readings, expected)),
        pl.DataFrame(last, dict.fromkeys(last, pl.String)),
    ]
    return pl.DataFrame([column for part in parts for column in part])


def write_result(path: Path, model: Model, verdicts: Iterable[Verdict], advisor: Advisor | None) -> None:
    rest = iter(verdicts)
    with path.open("wb") as file:
        while chunk := list(islice(rest, CHUNK_VALUES // len(model.tags))):
            _frame(model, chunk, advisor).write_csv(file, include_header=not file.tell())
