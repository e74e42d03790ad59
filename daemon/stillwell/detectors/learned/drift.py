"""Which sensors have crept away from their witnesses."""

import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from stillwell.core.model import Floats, Model
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.detectors.learned.zones import zones_of

CHUNK_VALUES = 200_000  # that are evaluated at once
PARTS = 14  # of a period, whose medians show each residual's trend
SLOW_ERROR = 0.002, 0.1  # shares of its sensor's span and its usual error, by which a relation may be off for weeks
CERTAIN, ALIKE = 3.0, 4.0  # standard deviations for a drift to count; chi-squared within which another explains it too


class Residuals(NamedTuple):
    values: Floats  # (samples, r); NaN where unknown
    slopes: Floats  # (r, m): what a steady offset of each sensor adds to each
    slack: Floats  # (r): the sd of each one's honest slow error; infinite for a loose one


class Drift(NamedTuple):
    sensor: int
    size: float  # at the end of the period
    witnesses: int  # relations that show it. With one, it may as well be the plant that has changed
    alike: list[int]  # other sensors whose drift would look the same

    def others(self, model: Model) -> list[str]:
        """Where else to look, in words."""
        return [model.sensors[k] for k in self.alike] + ["the plant around it"] * (self.witnesses < 2)


def relation_errors(model: LearnedModel, values: Floats) -> Floats:
    """(samples, relations); NaN while a relation's gate is shut. Rows are one period apart."""
    coded, found = model.coded(values), []
    before, length = np.vstack([np.nan * coded[:1], coded[:-1]]), CHUNK_VALUES // len(model.tags)
    for start in range(0, len(coded), length):
        rows = slice(start, start + length)
        found.append(np.where(model.gates(coded[rows]) == 1, model.errors(coded[rows], before[rows]), np.nan))
    return np.vstack(found)


def residuals(model: Model, values: Floats) -> Residuals:
    if not isinstance(model, LearnedModel):  # what no state explains
        weighed = model.sight / model.reading_noise[:, None] ** 2
        parity = np.eye(len(weighed)) - model.sight @ np.linalg.pinv(weighed.T @ model.sight) @ weighed.T
        return Residuals(values[:, : len(parity)] @ parity.T, parity, model.reading_noise / 10)
    errors, rows = relation_errors(model, values), np.arange(0, len(values), len(values) // 100 + 1)
    known = ~np.isnan(errors[rows])
    slopes = sum(
        np.add(*(each.toarray() for each in model.slopes(row))) * its[:, None]
        for row, its in zip(np.where(np.isnan(values[rows]), model.typical, values[rows]), known, strict=True)
    )
    slack = [
        np.hypot(*np.multiply(SLOW_ERROR, [model.spans[each.target.tag], each.sd])) if each.is_tight else np.inf
        for each in model.relations
    ]
    return Residuals(errors, slopes / np.maximum(known.sum(axis=0), 1)[:, None], np.array(slack))


def medians(values: Floats) -> Floats:
    """Of each column, and NaN for one that is empty."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(np.nanmedian(values, axis=0))


def _trends(values: Floats) -> Floats:
    """(2, r): each residual at the end, and the sd of that."""
    parts, found = np.array([medians(part) for part in np.array_split(values, min(PARTS, len(values)))]), []
    for column in parts.T:
        (known,) = (~np.isnan(column)).nonzero()
        if len(known) < 4 or known[-1] < 0.7 * (len(column) - 1):
            found.append((0.0, np.inf))
            continue
        line = np.polynomial.Polynomial.fit(known, column[known], 1)
        scatter = np.median(np.abs(column[known] - line(known))) * 1.5
        latest = np.median((column[known] - line(known))[-3:]) + line(len(column) - 0.5)  # a step is no straight line
        found.append((latest, 2 * scatter / np.sqrt(len(known))))
    return np.array(found).T


def drifts(model: Model, found: Residuals) -> list[Drift]:
    """The fewest sensors that explain where the residuals have got to, by matching pursuit. The surest comes first."""
    end, sd = _trends(found.values)
    scale = np.hypot(sd, found.slack)
    effects, end = found.slopes / scale[:, None], end / scale
    information, chosen = (effects**2).sum(axis=0) + 1e-300, list[Drift]()
    visible = information * model.span**2 > CERTAIN**2
    while True:
        squares = (end @ effects) ** 2 / information * visible
        if squares.max() < CERTAIN**2:
            return chosen
        best = effects[:, squares.argmax()]
        (alike,) = (
            (squares > squares.max() - ALIKE) & ((best @ effects) ** 2 > 0.5 * best @ best * information)
        ).nonzero()
        sizes = end @ effects / information
        sensor = int(alike[np.abs(sizes[alike] / model.span[alike]).argmin()])  # the least that it could be
        effect = effects[:, sensor]
        witnesses = int(np.count_nonzero(np.abs(effect * sizes[sensor]) > CERTAIN / 2))
        chosen.append(
            Drift(sensor, float(sizes[sensor]), max(witnesses, 1), [k for k in alike.tolist() if k != sensor])
        )
        end, visible[sensor] = end - effect * sizes[sensor], False


def drifting(
    model: Model, values: Floats, prepare: Callable[[Floats], Floats] = np.asarray
) -> Iterator[tuple[Drift, Residuals]]:
    """A zone at a time, from the `prepare`d residuals. Each comes with those, and its own slopes in them."""
    for part, tags, own in zones_of(model):
        found = residuals(part, values[:, tags])
        found = found._replace(values=prepare(found.values))
        for each in (each for each in drifts(part, found) if own[each.sensor]):
            drift = each._replace(sensor=int(tags[each.sensor]), alike=tags[each.alike].tolist())
            yield drift, found._replace(slopes=found.slopes[:, each.sensor])
