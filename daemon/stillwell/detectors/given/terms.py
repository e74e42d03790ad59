"""What the tracker asks of a plant: what it expects of a sample, how surely, and what could go wrong."""

from typing import NamedTuple

from stillwell.core.model import Floats, Indices, Mask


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
    statuses: Indices  # the inputs that the sensors can show to be false
    floor: Floats  # (faults): the size below which it does not matter
    span: Floats  # (m): a reading's usual range, beyond which a bound says nothing
    near: Mask  # (faults, tags): the tags that it involves
