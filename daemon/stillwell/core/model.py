"""What is known of any plant, however it is judged: its tags, their ranges and noise, and what is published."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

HORIZON = 8  # samples in the window, the paper's T


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """There are m sensors and p inputs. `states` are what is published, which need not be the filter's own x."""

    period_s: float
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    sensors: tuple[str, ...]
    _: KW_ONLY
    # By tag:
    units: Mapping[str, str] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float | None, float | None]] = field(default_factory=dict)
    statuses: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # an input's only two values
    totalizers: tuple[str, ...] = ()  # tags that are the rate of a running total, for each hour

    @cached_property
    def tags(self) -> tuple[str, ...]:
        """Everything a sample holds, in its order."""
        return self.sensors + self.inputs

    @cached_property
    def limits(self) -> Floats:
        """(2, tags): below the first row or above the second, a reading is an instrument's fault."""
        given = np.array([self.ranges.get(tag, (None, None)) for tag in self.tags], float).T
        return dense(np.where(np.isnan(given), [[-np.inf], [np.inf]], given))

    @cached_property
    def levels(self) -> Floats:
        """(2, p): each status's two values, and NaN for any other input."""
        return np.array([self.statuses.get(tag, (np.nan, np.nan)) for tag in self.inputs], float).reshape(-1, 2).T

    def rounding_variance(self, resolution: Floats) -> Floats:
        """Of each tag's readings, if they are rounded to these steps. A status is exact, not a rounded number."""
        return resolution**2 / 12 * (np.arange(len(self.tags)) < len(self.sensors))

    def samples(self, seconds: float, least: int, most: int) -> int:
        """A duration as a number of samples, within bounds."""
        return min(max(round(seconds / self.period_s), least), most)

    @property
    @abstractmethod
    def critical_states(self) -> Mask:
        """Those on which the overall quality depends."""

    @property
    @abstractmethod
    def unit(self) -> Floats:
        """Each sensor's noise unit: the usual sd of its reading about what the model and the others expect."""

    @property
    @abstractmethod
    def reading_noise(self) -> Floats:
        """The sd of each sensor's own noise."""

    @property
    @abstractmethod
    def usual(self) -> Floats:
        """A typical value of each tag."""

    @property
    @abstractmethod
    def sight(self) -> Floats:
        """(m, states): what each sensor should read, as a sum of the published states."""

    @property
    @abstractmethod
    def span(self) -> Floats:
        """Each sensor's usual range, beyond which a bound says nothing."""

    @property
    @abstractmethod
    def relates_readings(self) -> bool:
        """Whether the published states are the sensors' true readings."""

    @abstractmethod
    def witnesses(self, tag: int) -> Indices:
        """The tags that a relation, or the balance of a state, ties to this one."""

    @cached_property
    def sees(self) -> Mask:
        return np.asarray(self.sight != 0)


def dense(array: ArrayLike) -> Floats:
    """A copy as kernels take it."""
    return np.array(array, float, order="C")


def some(array: NDArray[np.generic]) -> bool:
    """`array.any()`, several times faster on the short arrays that every step handles."""
    return bool(np.count_nonzero(array))
