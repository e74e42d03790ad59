"""Takes what the daemon's own sources give, so that `probe` judges each value just as the daemon would."""

import math
from collections.abc import Iterable

from stillwell.commands.probe.lines import PATIENT_PERIOD_S, Line
from stillwell.config.site import Site
from stillwell.core.values import Status
from stillwell.errors import printable
from stillwell.field.source import Intake, Reading
from stillwell.field.timeline import Timeline

LOOK_S = 0.05  # between looks at what has come


class Notes(Intake):
    def __init__(self, site: Site, period_s: float, pace_s: float = PATIENT_PERIOD_S) -> None:
        """`period_s` is the plant's. The sources are asked for samples as if it were `pace_s`."""
        super().__init__(site, Timeline(pace_s))
        self.period_s, self._held = period_s, {name for name, tag in site.places.items() if tag.held}
        self.readings: dict[str, tuple[float, Status]] = {}

    def put(self, position: float, readings: list[Reading]) -> None:
        for name, value, status in readings:
            if status is not Status.MISSING or name in self._held:
                self.readings[name] = value, status
            if not status:
                self.remark(name, "")

    def vouch(self, names: Iterable[str], through: float, until: float) -> None:
        pass

    def complain(self, subject: str, fault: str) -> None:
        self.faults[subject] = fault

    def line(self, name: str, place: str, raw: str, *others: str | None) -> Line:
        """The `others` are the causes to give if it has none of its own."""
        value, status = self.readings.get(name, (math.nan, Status.LOST))
        causes = filter(None, (self.faults.get(name), self.cause(name, status), *others))
        return Line(name, place, raw, value, printable(next(causes), 1000) if status else "ok")

    def warnings(self, lines: Iterable[Line]) -> list[str]:
        """What is wrong besides."""
        told = {line.quality for line in lines}
        return [printable(f"{x}: {fault}", 1000) for x, fault in self.faults.items() if fault and fault not in told]
