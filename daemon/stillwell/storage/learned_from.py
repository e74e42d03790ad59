"""The history that a bundle was learned from. It is kept so that learning again forgets no mode or season."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.model import Floats
from stillwell.files.tables import columns
from stillwell.storage.bundle import Bundle

HISTORY = "history.npz"


class LearnedFrom(NamedTuple):
    tags: Sequence[str]
    times: Floats
    values: Floats  # a row for each period, but with long gaps cut short
    resolution: Floats
    changes: Floats  # the times at which the plant changed for good
    seconds: float  # that it covered, before it was thinned

    def columns(self, tags: Sequence[str]) -> Floats:
        """NaN for a tag that it lacks."""
        return columns(self.values, self.tags, tags)

    def content(self) -> bytes:
        np.savez_compressed(
            content := io.BytesIO(), allow_pickle=False, **self._asdict() | {"values": np.asfortranarray(self.values)}
        )
        return content.getvalue()


def read_learned_from(bundle: Bundle) -> LearnedFrom | None:
    if not (content := bundle.file(HISTORY)):
        return None
    with np.load(io.BytesIO(content)) as parts:
        found = LearnedFrom(**parts)
    return found._replace(tags=list(map(str, found.tags)), seconds=float(found.seconds))
