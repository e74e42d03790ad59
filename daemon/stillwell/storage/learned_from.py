"""The history that a bundle was learned from. It is kept so that learning again forgets no mode or season."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.model import Floats
from stillwell.files.access import blaming
from stillwell.files.tables import columns
from stillwell.storage.arrays import read_arrays
from stillwell.storage.bundle import HISTORY, Bundle


class LearnedFrom(NamedTuple):
    tags: Sequence[str]
    times: Floats
    values: Floats  # a row for each period, but with long gaps cut short
    resolution: Floats
    changes: Floats  # the times at which the plant changed for good
    seconds: float  # that it covered, before it was thinned
    first_until: float = np.inf  # the last time that the site's first bundle was learned from

    def columns(self, tags: Sequence[str]) -> Floats:
        """NaN for a tag that it lacks."""
        return columns(self.values, self.tags, tags)

    def content(self) -> bytes:
        np.savez_compressed(
            content := io.BytesIO(), allow_pickle=False, **self._asdict() | {"values": np.asfortranarray(self.values)}
        )
        return content.getvalue()


def _parsed(content: bytes) -> LearnedFrom:
    try:
        arrays = read_arrays(content)
        tags = list(map(str, arrays.pop("tags")))
        found = {name: np.asarray(array, float) for name, array in arrays.items()}
        rows, numbers = len(found["times"]), [float(found[key]) for key in ("seconds", "first_until") if key in found]
        history = LearnedFrom(tags, found["times"], found["values"], found["resolution"], found["changes"], *numbers)
    except (KeyError, TypeError) as error:
        raise ValueError("not a history as `stillwell learn` writes it") from error
    shapes = [each.shape for each in (history.times, history.values, history.resolution)]
    if shapes != [(rows,), (rows, len(tags)), (len(tags),)] or not (rows and np.isfinite(history.times).all()):
        raise ValueError("its times, tags and readings do not fit each other")
    return history


def read_learned_from(bundle: Bundle) -> LearnedFrom | None:
    """None if it has none, or that was left behind. Nothing that runs a bundle needs it."""
    with blaming(path := bundle.folder / HISTORY):
        return _parsed(content) if path.exists() and (content := bundle.file(HISTORY)) else None
