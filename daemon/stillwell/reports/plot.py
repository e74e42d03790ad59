"""One tag's trend as SVG paths, in a box of 1000 by 100. The daemon draws these, and so loads no plotting library."""

from typing import NamedTuple

import numpy as np

from stillwell.core.model import Floats
from stillwell.core.runs import runs_of
from stillwell.storage.archive import Trace

MOST_POINTS = 500


class Plot(NamedTuple):
    start: float
    end: float
    low: float
    high: float
    paths: dict[str, str]  # by their style


def _points(x: Floats, y: Floats) -> str:
    return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x.tolist(), y.tolist(), strict=True))


def _runs(y: Floats) -> list[slice]:
    """So that a gap stays a gap."""
    return [slice(*run) for run in runs_of(np.isfinite(y))]


def draw(trace: Trace, tag: str, onset: float, alarm: tuple[float, float]) -> Plot | None:
    """Of many points, the furthest from expected are drawn."""
    k = trace.tags.index(tag)
    off = np.nan_to_num(np.abs(trace.measured[:, k] - trace.expected[:, k]), nan=-1)
    stride = -(-len(off) // MOST_POINTS) or 1
    rows = np.pad(off, (0, -len(off) % stride), constant_values=-2).reshape(-1, stride).argmax(axis=1)
    rows += stride * np.arange(len(rows))
    times, measured, expected = trace.times[rows], trace.measured[rows, k], trace.expected[rows, k]
    if len(times) < 2 or np.isnan([measured, expected]).all():
        return None
    low, high = np.nanmin([measured, expected]), np.nanmax([measured, expected])
    room = (high - low) / 12 or 0.5
    low, high, width = float(low - room), float(high + room), trace.margin[rows, k]

    def across(time: Floats | float) -> Floats:
        return np.asarray(np.interp(time, times[[0, -1]], [0, 1000]))

    x, (y, middle, top, bottom) = (
        across(times),
        np.interp([measured, expected, expected + width, expected - width], [low, high], [100, 0]),
    )
    paths = {
        "alarm": "M{:.1f},0H{:.1f}V100H{:.1f}Z".format(*across(np.array([*alarm, alarm[0]]))),
        "band": "".join(
            f"M{_points(x[run], top[run])} {_points(x[run][::-1], bottom[run][::-1])}Z" for run in _runs(top)
        ),
        "onset": f"M{across(onset):.1f},0V100",
    }
    for name, line in (("expected", middle), ("measured", y)):
        paths[name] = "".join(f"M{_points(x[run], line[run])}h.5" for run in _runs(line))
    return Plot(float(times[0]), float(times[-1]), low, high, paths)
