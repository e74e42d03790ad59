"""What the detector asks of any plant: what it expects of a sample, how surely, and what could go wrong."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillwell.detectors.given import priors

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

HORIZON = 8  # samples in the window, the paper's T


class Scene(NamedTuple):
    """What a sample gives every explanation alike."""

    time: float
    period_s: float
    age: int  # samples since the start
    values: Floats  # (tags): the readings, and then the inputs, which are held through gaps
    copied: Mask  # (m): the readings that are copies of earlier ones
    used: Mask  # (m): those that are present, and are not
    added: Floats  # (m): variance that rounding adds
    doubt: Floats  # (p): the inputs' variances
    doubt_before: Floats
    novel: bool  # the plant is being run in a way that the model has never seen
    widening: Floats  # the model's, at the last sample
    inexact: bool  # the model has been seen to be
    tolerance: Floats  # the model's from then on, and zero before

    @property
    def readings(self) -> Floats:
        return self.values[: len(self.used)]

    @property
    def inputs(self) -> Floats:
        return self.values[len(self.used) :]


class Linearization(NamedTuple):
    """One step of x' = A x + drive + w and residual = H x' + v, with cov(w) = Q and cov(v) = R.

    `now` and `before` are the residuals' slopes in each fault's size at this sample and the last: first the sensors'
    lies, then the plant's changes.
    """

    A: Floats
    drive: Floats
    Q: Floats
    residual: Floats
    H: Floats
    R: Floats
    now: Floats
    before: Floats
    tails: Floats  # each residual's tail index; empty if the noise is Gaussian
    lasting: Floats  # the share of an outlier that stays in the residual's own state


class Faults(NamedTuple):
    """What can go wrong. The first m faults are the sensors' lies, and the rest are changes of the plant."""

    moves: Indices  # (faults): the state to which each adds its size in a step, or -1
    courses: Floats  # (faults, courses): each fault that can show, then those that one state or actuator moves together
    fakes: Indices  # the courses in which several sensors agree on a false state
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
        return dense(np.where(np.isnan(given), [[-np.inf], [np.inf]], given))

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
    def forged(self) -> Floats:
        """(faults, fakes)"""
        return dense(self.faults.courses[:, self.faults.fakes])

    @cached_property
    def sees(self) -> Mask:
        return np.asarray(self.sight != 0)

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
    def trusting(self, states: Floats, scene: Scene, before: Floats) -> Floats:
        """The next published states of an observer that believes every reading. `before` is the last scene's values."""

    @cached_property
    def known_range(self) -> Floats:
        """(2, m): within which each sensor's truth has always been."""
        return self.limits[:, : len(self.sensors)]

    def extrapolation(self, states: Floats) -> Floats:
        """How far each is outside its history's range, as a share of that range."""
        return np.zeros(len(states))

    def adrift(self, x: Floats) -> Mask:
        """The sensors around which slow change has been followed far from the model, as a patient lie would be."""
        return np.zeros(len(self.sensors), bool)

    def tolerance(self, x: Floats, inputs: Floats) -> Floats:
        """For each fault, the size that the model's own errors may give it, if it has any."""
        return np.zeros(len(self.faults.floor))

    def resting(self, values: Floats) -> Mask:
        """The sensors that read just what they should while stopped. A wrong scale has no effect on those."""
        return np.zeros(len(self.sensors), bool)

    def widening(self, now: Floats, before: Floats) -> Floats:
        """The log of the factor on each residual's variance at this operating point; empty if there is none.

        All explanations share the best one's. Otherwise one could gain by calling an unfamiliar reading false.
        """
        return np.empty(0)

    def is_novel(self, values: Floats, before: Floats, sd: Floats) -> bool:
        """Whether the plant is run in a way that the model does not cover, or the sensors' `sd` leaves that open."""
        return False

    def broken_rules(self, values: Floats) -> Mask:
        """The tags of the switching rules that these values break."""
        return np.zeros(len(self.tags), bool)


def dense(array: ArrayLike) -> Floats:
    """A copy as kernels take it."""
    return np.array(array, float, order="C")


def some(array: NDArray[np.generic]) -> bool:
    """`array.any()`, several times faster on the short arrays that every step handles."""
    return bool(np.count_nonzero(array))
