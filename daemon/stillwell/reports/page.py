"""One self-contained HTML page of text, figures and tables. Everything given to it stays text."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from stillwell.reports.html import render

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#888", "#7f3c8d", "#000"]
STYLE: Any = {
    "text.parse_math": False,  # a tag may hold dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "date.converter": "concise",
    "axes.prop_cycle": f"cycler('color', {COLOURS})",
}
Row = Sequence[str | float | None]


@dataclass
class Section:
    title: str
    text: Sequence[str] = ()  # paragraphs
    header: Sequence[str] = ()
    rows: Sequence[Row] = ()
    figures: list[str] = field(default_factory=list)

    @contextmanager
    def plot(self, rows: int = 1, columns: int = 1, height: float = 3, **sharing: Any) -> Iterator[Any]:
        """Gives a flat list of axes, whose figure then joins the section."""
        with matplotlib.rc_context(STYLE):
            figure = Figure(figsize=(9.5, height), layout="constrained")
            yield list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
            figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
        self.figures.append(base64.b64encode(image.getvalue()).decode())


def write_page(path: Path, title: str, sections: Sequence[Section]) -> None:
    path.write_text(render("sections.html", title=title, sections=sections), encoding="utf-8")
