"""Keeps enough of the recent past to record any incident from before its onset."""

from collections import deque
from collections.abc import Callable

from stillwell.core.detector import Detector
from stillwell.core.values import Sample
from stillwell.storage.recording import Recording
from stillwell.units import DAY_S

SAMPLES_IN_PART, VALUES_IN_PART, PARTS = 200, 100_000, 4
LEAD = 24  # samples before the onset
LARGE = 1000  # sensors. A larger plant's incidents start from its alarms alone, as its memory takes 10 kB for each


class Recorder:
    def __init__(self, detector: Detector, bundle_sha256: str, save: Callable[[int, Recording], None]) -> None:
        self._detector, self._sha256, self._save = detector, bundle_sha256, save
        self._parts: deque[tuple[object, list[Sample]]] = deque(maxlen=PARTS)
        self._open: dict[int, tuple[Recording, int]] = {}  # each with the length at which it is complete
        self._length = min(SAMPLES_IN_PART, VALUES_IN_PART // len(detector.model.tags))
        self._after = detector.model.samples(DAY_S, LEAD, self._length)

    def coming(self, sample: Sample) -> None:
        """Call it before the detector sees the sample."""
        if not self._parts or len(self._parts[-1][1]) == self._length:
            detector = self._detector
            self._parts.append((detector.alarms if len(detector.model.sensors) > LARGE else detector.snapshot(), []))
        self._parts[-1][1].append(sample)
        for incident, (recording, length) in list(self._open.items()):
            recording.samples.append(sample)
            if len(recording.samples) >= length:
                self._save(incident, self._open.pop(incident)[0])

    def raised(self, incident: int, onset: float) -> None:
        """Save what there is at once, in case of a crash, and again when the samples after it are in."""
        model, parts = self._detector.model, list(self._parts)
        early = [k for k, (_, samples) in enumerate(parts) if samples[0].time <= onset - LEAD * model.period_s]
        parts = parts[max(early, default=0) :]
        samples = [sample for _, part in parts for sample in part]
        recording = Recording(self._sha256, self._detector.rule, model.tags, parts[0][0], samples, model.totalizers)
        self._save(incident, recording._replace(samples=samples.copy()))
        self._open[incident] = recording, len(samples) + self._after

    def finish(self) -> None:
        while self._open:
            incident, (recording, _) = self._open.popitem()
            self._save(incident, recording)
