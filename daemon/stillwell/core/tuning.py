"""What training measured about the localizer and about clean data."""

from dataclasses import dataclass

from stillwell.core.model import Floats
from stillwell.core.pruning import Rule


@dataclass(frozen=True)
class Tuning:
    rule: Rule
    confidence: Floats  # the paper's p: the share of each sensor's verdicts that were right
    slope: float  # calibrated log-odds of being safe = slope * the localizer's + intercept
    intercept: float
    model_error: float  # the share by which the model's rates may be off; 0 if it was fitted to the plant
    naming_evidence: float  # summed log-odds at which an alarm names a sensor
    mismatch_on: Floats  # for each consistency statistic, the level that raises the alarm
    mismatch_off: Floats  # and the level below which it may clear
