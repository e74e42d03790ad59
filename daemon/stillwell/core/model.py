"""What the detector asks of any plant: what it expects of a sample, how surely, and what could go wrong."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillwell.core import priors

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

HORIZON = 8  # samples in the window, the paper's T


class Scene(NamedTuple):
    """What a sample gives every explanation alike."""

    time: float
    age: int  # samples since the start
    readings: Floats  # (m)
    copied: Mask  # (m): the readings that are copies of earlier ones
    used: Mask  # (m): those that are present, and are not
    added: Floats  # (m): variance that rounding adds
    inputs: Floats  # (p), held through gaps
    doubt: Floats | None  # their variances, unless they are exact
    doubt_before: Floats | None
    novel: bool  # the plant is being run in a way that the model has never seen
    widening: Floats | float  # the model's, at the last sample
    tolerance: Floats | float = 0  # the same, once it has been seen to be inexact


class Linearization(NamedTuple):
    """One step of x' = A x + drive + w and residual = H x' + v, with cov(w) = Q and cov(v) = R.

    A and R are vectors where they are diagonal. `now` and `before` are the residuals' slopes in each fault's
    size at this sample and the last: first the sensors' lies, then the plant's changes.
    """

    A: Floats
    drive: Floats
    Q: Floats
    residual: Floats
    H: Floats
    R: Floats
    now: Floats
    before: Floats | None
    lasting: Floats | float = 0.5  # the share of an outlier that stays in the residual's own state
    delayed: int = 0  # where A is a vector, so many states at the end are those just before them, a sample ago


class Faults(NamedTuple):
    """What can go wrong. The first m faults are the sensors' lies, and the rest are changes of the plant."""

    G: Floats | None  # (n, faults): what each adds to the state in a step
    courses: Floats  # (faults, courses): each fault that can show, then those that one state or actuator moves together
    cost: Floats  # (2, faults): the prior cost of its beginning with a jump, and gradually
    habitual: Mask  # (faults): it is a change of habit, which is no cause for alarm
    statuses: Indices  # the inputs that the sensors can show to be false
    floor: Floats  # (faults): the size below which it does not matter
    gradual_floor: Floats  # the same if it did not begin with a jump; infinite if nothing that lasts could show it
    span: Floats  # (m): a reading's usual range, beyond which a bound says nothing
    near: Mask  # (faults, tags): the tags that it involves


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
        return np.where(np.isnan(given), [[-np.inf], [np.inf]], given)

    @cached_property
    def plausible(self) -> Floats:
        """The same, and less what no instrument that reads the usual values could."""
        reach = np.full(len(self.tags), np.inf)
        reach[: len(self.sensors)] = priors.IMPOSSIBLE * (self.span + np.abs(self.usual[: len(self.sensors)]) + 1)
        return self.limits.clip(-reach, reach)

    @cached_property
    def levels(self) -> Floats:
        """(2, p): each status's two values, and NaN for any other input."""
        return np.array([self.statuses.get(tag, (np.nan, np.nan)) for tag in self.inputs], float).reshape(-1, 2).T

    @cached_property
    def neighbours(self) -> Mask:
        """(tags, tags): whether some change of the plant involves both."""
        near = self.faults.near.astype(np.float32)
        return np.asarray(near.T @ near > 0)

    @cached_property
    def fakes(self) -> Indices:
        """The courses in which several sensors agree on a false state."""
        return np.flatnonzero(np.count_nonzero(self.faults.courses[: len(self.sensors)], axis=0) > 1)

    @cached_property
    def sees(self) -> Mask:
        return np.asarray(self.sight != 0)

    @cached_property
    def sight_squared(self) -> Floats:
        return self.sight**2

    @property
    def span(self) -> Floats:
        return self.faults.span

    def witnesses(self, tag: int) -> Indices:
        """The tags that a relation, or the balance of a state, ties to this one."""
        near = self.faults.near
        return np.setdiff1d(near[near[:, tag]].nonzero()[1], [tag])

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
    def least_variance(self) -> Floats:
        """Of each published state, when every sensor is honest and present."""

    @property
    @abstractmethod
    def unknown_variance(self) -> Floats:
        """Of each published state, beyond which its estimate says nothing."""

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
    def prior(self) -> tuple[Floats, Floats]:
        """The filter's x and its covariance, before the first sample."""

    @property
    @abstractmethod
    def faults(self) -> Faults: ...

    @property
    @abstractmethod
    def tails(self) -> Floats | None:
        """Each residual's tail index. With None the noise is Gaussian, and its level is known."""

    @property
    @abstractmethod
    def relates_readings(self) -> bool:
        """Whether the residuals are functions of true readings, which are then the published states."""

    @abstractmethod
    def linearize(self, scene: Scene, now: Floats, before: Floats) -> Linearization:
        """About these values of every tag, which an explanation takes for the truth."""

    @abstractmethod
    def trusting(self, states: Floats, scene: Scene, inputs_before: Floats) -> Floats:
        """The next value of the published states, for an observer that believes every reading."""

    @cached_property
    def known_range(self) -> Floats:
        """(2, m): within which each sensor's truth has always been."""
        return self.limits[:, : len(self.sensors)]

    def extrapolation(self, states: Floats) -> Floats | float:
        """How far each is outside its history's range, as a share of that range."""
        return 0

    def adrift(self, x: Floats) -> Mask:
        """The sensors around which slow change has been followed far from the model, as a patient lie would be."""
        return np.zeros(len(self.sensors), bool)

    def tolerance(self, x: Floats, inputs: Floats) -> Floats | float:
        """For each fault, the size that the model's own errors may give it, if it has any."""
        return 0

    def resting(self, values: Floats) -> Indices:
        """The sensors that read just what they should while stopped. A wrong scale has no effect on those."""
        return np.empty(0, np.intp)

    def widening(self, now: Floats, before: Floats) -> Floats | float:
        """The log of the factor on each residual's variance at this operating point.

        All explanations share the best one's. Otherwise one could gain by calling an unfamiliar reading false.
        """
        return 0

    def is_novel(self, values: Floats, before: Floats, sd: Floats) -> bool:
        """Whether the plant is run in a way that the model does not cover, or the sensors' `sd` leaves that open."""
        return False

    def broken_rules(self, values: Floats) -> Mask:
        """The tags of the switching rules that these values break."""
        return np.zeros(len(self.tags), bool)


def some(array: NDArray[np.generic]) -> bool:
    """`array.any()`, several times faster on the short arrays that every step handles."""
    return bool(np.count_nonzero(array))
