"""Whether to stay on the primary controller or fall back, by a policy that was solved offline."""

from dataclasses import dataclass
from enum import StrEnum

from stillwell.core.values import Quality, Verdict


class Advice(StrEnum):
    PRIMARY = "primary"
    FALLBACK = "fallback"


@dataclass(frozen=True)
class Policy:
    on_report: Advice  # while an attack alarm is active
    on_silence: Advice
    dwell_s: float


class Advisor:
    """Falls back at once, and returns only after the dwell time has passed without cause."""

    def __init__(self, policy: Policy, period_s: float) -> None:
        self.policy, self._dwell = policy, round(policy.dwell_s / period_s)
        self.left: int | None = None  # samples of dwell; None until the detector has first seen anything

    def resume(self, seconds_since_cause: float) -> None:
        """After a restart, serve what is left of the dwell."""
        if seconds_since_cause < self.policy.dwell_s:
            self.left = round(self._dwell * (1 - max(seconds_since_cause, 0) / self.policy.dwell_s))

    def step(self, verdict: Verdict) -> Advice:
        blind = verdict.quality is Quality.UNAVAILABLE
        wanted = self.policy.on_report if verdict.attack_alarm else self.policy.on_silence
        if blind and self.left is None:
            return Advice.FALLBACK
        self.left = self._dwell + 1 if blind or wanted is Advice.FALLBACK else max((self.left or 0) - 1, 0)
        return Advice.FALLBACK if self.left else Advice.PRIMARY
