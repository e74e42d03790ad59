"""How far each reading is from what its regressions expect, and which single lie would best account for that."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import block_diag, csr_array, diags_array, hstack

from stillwell.core.model import some
from stillwell.detectors.learned.expectations import (
    HORIZONS,
    KEEP,
    LEVEL,
    RIVALS,
    SHORT,
    Expectations,
    activity_of,
    apply,
)
from stillwell.detectors.learned.memory import Memory, Singles
from stillwell.detectors.learned.observer import Estimate

ECHO = 3.0  # standard deviations of an estimate
INEXACT = 0.1  # the share by which a lie's effect on an error may be other than the slopes say


class Errors(NamedTuple):
    """Scaled. The first four are (samples, horizons, rivals, tags), and the rest (samples, tags)."""

    misses: Singles
    errors: Singles
    spread: Singles  # the error that 1% of honest ones pass, with the witnesses as they now are
    trust: Singles  # the share of that which is not for doubt of the witnesses
    told: Singles  # the reading, or the estimate where there is none
    steps: Singles  # of that
    change: Singles  # the size of the one that its witnesses predict


def errors_of(
    expectations: Expectations, memory: Memory, readings: Singles, estimate: Estimate, rounding: Singles
) -> Errors:
    """`rounding` is the sd that each reading has from being coarser than it was in the history."""
    missing = np.isnan(readings)
    told = np.where(missing, estimate.value, readings)
    unsure = estimate.sd + rounding
    plain = memory.get("errors.plain", 2) > 1 and not some(estimate.sd)
    memory["errors.plain"] = memory.streak("errors.sure", estimate.sd.max(axis=1, keepdims=True) == 0)[-1, 0]
    if plain:  # the observer's terms are these very ones
        terms, predicted = estimate.terms, estimate.predicted
        memory |= {f"errors.{key}": memory[f"observer.{key}"] for key in ("values", "changes", "products")}
    else:
        terms = expectations.scales.terms(memory, "errors", told, estimate.value, expectations.pairs)
        predicted = expectations.predicted(terms)
    first = "errors.sums" not in memory
    misses = (told[:, None, None] - predicted) * ~missing[:, None, None]
    misses[:first, :LEVEL] = 0

    own = np.where(missing, estimate.sd, rounding)[:, None, None]
    sums = np.zeros((2, *misses.shape), np.float32)
    sums[0], at_once = misses, own
    if some(unsure):
        at_once = own + apply(expectations.exposure.change, unsure).reshape(misses.shape)
        sums[1] = apply(expectations.exposure.value, unsure).reshape(misses.shape)
        sums[1, :, :LEVEL] += own * (1 - KEEP[:, :LEVEL])
    sums[1] = memory.previous("errors.exposed", sums[1])
    memory.leaky("errors.sums", sums.swapaxes(0, 1), KEEP)

    if some(estimate.sd):
        # A dropped tag's own past is false, so its errors echo a lie that has ended. They mean no more than this.
        most = np.where((estimate.sd > 0) & ~missing, np.abs(told - estimate.value) + ECHO * estimate.sd, np.inf)
        limit = most[:, None, None] + expectations.usual[SHORT:LEVEL] / 2
        np.clip(sums[0, :, SHORT:LEVEL], -limit, limit, out=sums[0, :, SHORT:LEVEL])
    memory["errors.told"] = sums[:, -1].copy()

    activity = activity_of(memory, predicted, terms[:, : told.shape[1]], expectations.scales.extremes)
    usual = expectations.spread[0]
    for weights, each in zip(expectations.spread[1:], activity, strict=True):
        usual = usual + weights * each[:, None, None]
    spread = np.sqrt(usual**2 + (2 * (at_once + sums[1])) ** 2)
    return Errors(misses, sums[0], spread, usual / spread, told, told - terms[:, : told.shape[1]], activity[1])


class Testimony(NamedTuple):
    """What all the regressions that a tag is in say of a lie on it alone. Each is (samples, horizons, tags)."""

    score: Singles  # the lie's size by least squares, over its own spread
    share: Singles  # of their squared errors, which that lie would account for
    excused: Singles  # its best regression's score, were its witnesses off by as much as their second ones say


class Witnesses:
    def __init__(self, expectations: Expectations) -> None:
        count, rows = expectations.count, RIVALS * expectations.count
        by_horizon = [expectations.effects[start : start + rows] for start in range(0, len(HORIZONS) * rows, rows)]
        own = np.tile(np.arange(count), RIVALS)
        # While its gate is shut, a tag owes nothing to any witness but that status.
        self._gated = np.flatnonzero(expectations.gates >= 0)
        self._gates, always, if_open, excuses = expectations.gates[self._gated], [], [], []
        for effects in (each.tocoo() for each in by_horizon):
            gates = expectations.gates[own[effects.row]]
            others = effects.col != own[effects.row]
            shut = others & (gates >= 0) & (effects.col != gates)
            always.append(csr_array((effects.data * ~shut, (effects.col, effects.row)), (count, rows)))
            if_open.append(csr_array((effects.data * shut, (effects.col, effects.row)), (count, rows)))
            first = others & (effects.row < count)
            places = effects.row[first], effects.col[first] + count
            excuses.append(csr_array((effects.data[first], places), (count, rows)))
        self._effects = csr_array(hstack([block_diag(always), block_diag(if_open)]))
        self._effects.eliminate_zeros()
        self._squares = csr_array(self._effects**2)
        self._members = csr_array(abs(self._effects).minimum(0.1) * 10)
        self._excuses = csr_array(block_diag(excuses))
        precision = diags_array(np.tile(expectations.usual.ravel() ** -2.0, 2))
        self.information = np.sqrt((self._squares @ precision).sum(axis=1)).reshape(len(HORIZONS), count)

    def hear(self, errors: Errors, estimate: Estimate) -> Testimony:
        length, shape = len(errors.errors), (len(errors.errors), len(HORIZONS), -1)
        weighed = np.empty((3, length, 2, *errors.errors.shape[1:]), np.float32)
        precision, pull, squares = weighed[:, :, 0]
        np.divide(1, errors.spread**2 + (INEXACT * errors.errors) ** 2, out=precision)
        np.multiply(errors.errors, precision, out=pull)
        np.multiply(errors.errors, pull, out=squares)
        is_open = np.ones_like(errors.told)
        is_open[:, self._gated] = estimate.value[:, self._gates]
        np.multiply(weighed[:, :, 0], np.abs(is_open)[:, None, None], out=weighed[:, :, 1])
        score = apply(self._effects, weighed[1]) / np.sqrt(apply(self._squares, weighed[0]) + 1e-6)
        share = score**2 / (np.maximum(apply(self._members, weighed[2]), score**2) + 1)
        excuse = apply(self._excuses, errors.errors * errors.trust).reshape(shape) * is_open[:, None]
        excused = (errors.errors[:, :, 0] - excuse) / errors.spread[:, :, 0]
        return Testimony(score.reshape(shape), share.reshape(shape), excused)
