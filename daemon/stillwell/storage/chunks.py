"""Some samples' readings and verdicts, as the archive stores them."""

import io
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillwell.core.model import Floats, Mask, Model
from stillwell.core.values import AlarmKind, Codes, Sample, Verdict
from stillwell.files.access import Strict
from stillwell.storage.arrays import read_arrays

KINDS = tuple(AlarmKind)
SUSPECT, NEAR, MAINTAINED = 1, 2, 4  # a tag's flags
Singles = NDArray[np.float32]


class Layout(Strict):
    """What the columns of a chunk are."""

    tags: tuple[str, ...]  # the model's, and then the site's others
    sensors: int  # of the first tags
    states: tuple[str, ...]  # none where they are the sensors
    resolution: tuple[float, ...]
    totalizers: tuple[str, ...] = ()  # of which the rate is kept
    period_s: float
    speed: float
    bundle_sha256: str


class Entry(NamedTuple):
    sample: Sample  # of all the layout's tags, as they were read
    maintained: Mask
    verdict: Verdict


class Chunk(NamedTuple):
    """Each has a row for each sample."""

    times: Floats
    readings: Floats
    flags: Codes
    quality: Codes
    alarms: Mask  # by KINDS
    kept: Mask
    replaced: Singles  # the corrected value, unless the reading was kept
    departure: Singles  # the expected value less the corrected one
    bound: Singles
    margin: Singles  # where there is no bound
    sensor_qualities: Codes
    estimate: Singles
    sd: Singles

    @classmethod
    def of(cls, layout: Layout, entries: Sequence[Entry]) -> "Chunk":
        def each(field: str) -> NDArray[Any]:
            return np.array([getattr(entry.verdict, field) for entry in entries])

        told = {
            alarms: _flags(layout, verdict)
            for alarms, verdict in {e.verdict.alarms: e.verdict for e in entries}.items()
        }
        flags, alarms = map(np.array, zip(*(told[entry.verdict.alarms] for entry in entries), strict=True))
        kept, corrected, states = each("kept"), each("corrected"), slice(len(layout.states))
        readings = np.array([entry.sample.values for entry in entries])
        return cls(
            np.array([entry.sample.time for entry in entries]),
            np.where(readings == readings.round(6), readings, _rounded(readings, 32)),  # exact, or to nine digits
            (flags | MAINTAINED * np.array([entry.maintained for entry in entries])).astype(np.int8),
            each("quality").astype(np.int8),
            alarms,
            kept,
            np.where(kept, np.nan, corrected).astype(np.float32),
            _coarse(each("expected") - corrected),
            _coarse(bound := each("bound")),
            _coarse(np.where(np.isnan(bound), each("margin"), np.nan)),
            each("sensor_qualities"),
            each("estimate")[:, states].astype(np.float32),
            _coarse(each("sd")[:, states]),
        )

    @property
    def corrected(self) -> Floats:
        return np.asarray(np.where(self.kept, self.readings[:, : self.kept.shape[1]], self.replaced))

    def rows(self, which: Mask | slice) -> "Chunk":
        return Chunk._make(part[which] for part in self)

    def between(self, start: float, end: float) -> "Chunk":
        return self.rows((self.times >= start) & (self.times <= end))


def layout_for(
    model: Model, steps: dict[str, float], totalizers: tuple[str, ...], speed: float, bundle_sha256: str
) -> Layout:
    """`steps` has the resolution of each tag that is read, in their order."""
    states = () if model.relates_readings else model.states
    return Layout(
        tags=tuple(steps), sensors=len(model.sensors), states=states, resolution=tuple(steps.values()),
        totalizers=totalizers, period_s=model.period_s, speed=speed, bundle_sha256=bundle_sha256,
    )  # fmt: skip


def _flags(layout: Layout, verdict: Verdict) -> tuple[Codes, list[bool]]:
    near, kinds = [tag for alarm in verdict.alarms for tag in alarm.near], {alarm.kind for alarm in verdict.alarms}
    flags = SUSPECT * np.isin(layout.tags, verdict.suspects) + NEAR * np.isin(layout.tags, near)
    return flags.astype(np.int8), [kind in kinds for kind in KINDS]


def _rounded(values: Floats, bits: int) -> Floats:
    fraction, exponent = np.frexp(values)
    return np.asarray(np.ldexp(np.round(fraction * 2**bits) / 2**bits, exponent))


def _coarse(values: Floats) -> Singles:
    """To within 1%, which packs to a third of the size."""
    return _rounded(values, 7).astype(np.float32)


def packed(layout: Layout, chunk: Chunk) -> bytes:
    """With its layout, so that it depends on no other record."""
    arrays = {name: np.ascontiguousarray(part.T) for name, part in chunk._asdict().items()}
    content, text = io.BytesIO(), np.frombuffer(layout.model_dump_json().encode(), np.uint8)
    np.savez_compressed(content, allow_pickle=False, layout=text, **arrays)
    return content.getvalue()


@lru_cache(4)
def _layout(text: bytes | str) -> Layout:
    return Layout.model_validate_json(text)


def unpacked(content: bytes, shared_layout: str) -> tuple[Layout, Chunk]:
    """The second release's chunks have only a `shared_layout`. Raises ValueError if it is damaged."""
    arrays = read_arrays(content)
    if not arrays.keys() >= {*Chunk._fields}:
        raise ValueError("it lacks an array")
    layout = _layout(arrays["layout"].tobytes() if "layout" in arrays else shared_layout)
    return layout, Chunk._make(arrays[name].T for name in Chunk._fields)
