"""The CSV that `replay` writes, and text that must stay text in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from stillwell.core.advice import Advisor
from stillwell.core.model import Floats, Model
from stillwell.core.values import Verdict
from stillwell.formats.messages import iso


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + cell if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def number_cells(numbers: list[float]) -> list[str]:
    return (("%.9g," * len(numbers)) % tuple(numbers)).replace("nan", "").split(",")[:-1]


def write_readings(path: Path, tags: Sequence[str], rows: Iterable[tuple[float, Floats]]) -> None:
    """Times and values, in the plain form that `replay` and `train` read."""
    with path.open("w", newline="", encoding="utf-8") as file:
        out = csv.writer(file)
        out.writerow(["time", *map(as_text, tags)])
        out.writerows([iso(time), *number_cells(values.tolist())] for time, values in rows)


def write_result(path: Path, model: Model, verdicts: Iterable[Verdict], advisor: Advisor | None) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        out = csv.writer(file)
        columns = (("estimate", model.states), ("sd", model.states), ("corrected", model.sensors))
        names = [f"{kind}.{name}" for kind, names in columns for name in names]
        out.writerow(["time", "alarm", "quality", "suspects", *names, "alarms", "lies", *["advice"] * bool(advisor)])
        for verdict in verdicts:
            out.writerow(
                [
                    iso(verdict.sample.time),
                    int(verdict.attack_alarm),
                    verdict.quality.word,
                    as_text("|".join(verdict.suspects)),
                    *number_cells(np.concatenate([verdict.estimate, verdict.sd, verdict.corrected]).tolist()),
                    "|".join(alarm.kind for alarm in verdict.alarms),
                    "|".join(lie for alarm in verdict.alarms for lie in alarm.lies),
                    *([advisor.step(verdict)] if advisor else []),
                ]
            )


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table for a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
