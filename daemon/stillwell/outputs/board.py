"""What the outputs may show: the latest verdict, and whether it is still current."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from stillwell.core.model import Model
from stillwell.core.values import Verdict

STUCK_S = 2.0  # past a sample's deadline, after which the last verdict is no longer live


@dataclass
class Board:
    site: str
    model: Model
    overdue_s: Callable[[], float]
    dropped: Callable[[], Mapping[str, int]]
    skews: Callable[[], Mapping[str, float]]
    samples: int = 0
    incomplete: int = 0
    step_seconds: float = 0
    latest: Verdict | None = field(default=None, repr=False)

    def post(self, verdict: Verdict, seconds: float) -> None:
        self.latest = verdict
        self.samples += 1
        self.incomplete += bool(verdict.sample.status.any())
        self.step_seconds += seconds

    @property
    def healthy(self) -> bool:
        """Health means that samples are being completed."""
        return self.overdue_s() < STUCK_S

    @property
    def live(self) -> Verdict | None:
        return self.latest if self.healthy else None
