"""A learned plant's relations as arrays, and the kernels that evaluate them at one sample."""

from collections.abc import Sequence
from math import exp, log1p, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import HORIZON, Floats, Mask, Scene, dense
from stillwell.detectors.given import priors
from stillwell.detectors.learned.terms import ONE, Coding, Form, Relation, code

FACTOR = np.dtype([("form", np.intp), ("tag", np.intp), ("centre", float)])
NOISE = ("white", "reading", "coloured", "pole", "resting", "by_size", "level")
ROW = np.dtype(  # of one relation
    [
        ("terms", np.intp),  # with its target, which is the first
        ("target", np.intp),
        ("gate", np.intp),  # or -1
        ("rest", float),
        ("is_rate", bool),
        ("lagged", bool),
        # Of its target:
        ("low", float),
        ("high", float),
        ("span", float),
        ("sd", float),
        # As in Noise:
        ("smallest", float),
        ("largest", float),
        *((name, float) for name in NOISE),
    ]
)


class Table(NamedTuple):
    rows: NDArray[Any]
    factors: NDArray[Any]  # (relations, terms, 2)
    weights: Floats  # (relations, terms): the residual is the weighted sum
    leverage: Floats  # (relations, terms, terms)
    coding: Coding


class Errors(NamedTuple):
    by_input: Floats  # (relations, coded tags)
    switching: Floats
    uses: Mask
    correlation: Floats
    wanders: Floats  # their covariance


def tabulate(
    relations: Sequence[Relation], coding: Coding, correlation: Floats, extremes: Floats, spans: Floats, noise: Floats
) -> tuple[Table, Errors]:
    r, width = len(relations), max((len(each.terms) for each in relations), default=0) + 1
    rows, factors = np.zeros(r, ROW), np.zeros((r, width, 2), FACTOR)
    weights, leverage = np.zeros((r, width)), np.zeros((r, width, width))
    by_input, switching, uses = np.zeros((3, r, len(spans) + len(coding.brims)))
    for k, each in enumerate(relations):
        n, target, terms = len(each.terms) + 1, each.target.tag, [(each.target, ONE), *each.terms]
        factors[k, :n], weights[k, :n] = [list(map(tuple, term)) for term in terms], np.append(1, -each.weights)
        leverage[k, 1:n, 1:n], uses[k, each.tags] = each.leverage, 1
        for table, given in ((by_input, each.noise.by_input), (switching, each.noise.switching)):
            table[k, list(given)] = list(given.values())
        lagged = any(factor.form in (Form.BEFORE, Form.CHANGE) for term in terms for factor in term)
        rows[k] = (
            n, target, -1 if each.gate is None else each.gate, each.rest, each.target.form == Form.CHANGE, lagged,
            *extremes[:, target], spans[target], noise[target], *each.noise.sizes,
            *(getattr(each.noise, name) for name in NOISE),
        )  # fmt: skip
    wander = np.sqrt([each.noise.wander for each in relations])
    errors = Errors(by_input, switching, uses > 0, dense(correlation), dense(correlation * np.outer(wander, wander)))
    return Table(rows, factors, weights, leverage, coding), errors


@inner
def _factor(factor: Any, now: Floats, before: Floats) -> tuple[float, float, float]:
    """Its value, as `forms` has it less the centre, and its slopes in its tag now and a sample ago."""
    form, x, earlier, centre = factor["form"], now[factor["tag"]], before[factor["tag"]], factor["centre"]
    if form == Form.ONE.value:
        return 1 - centre, 0.0, 0.0
    if form == Form.NOW.value:
        return x - centre, 1.0, 0.0
    if form == Form.BEFORE.value:
        return earlier - centre, 0.0, 1.0
    if form == Form.CHANGE.value:
        return x - earlier - centre, 1.0, -1.0
    return x * abs(x) - centre, 2 * abs(x), 0.0


@inner
def _runs(row: Any, coded: Floats) -> bool:
    return bool(row["gate"] < 0 or coded[row["gate"]] != 0)


@inner
def strayed(row: Any, values: Floats, margin: float) -> int:
    """1 for a relation of a level that is at or above its history's range, plus that share of it. Below, -1."""
    reach, value = (
        margin * (row["high"] - row["low"]) if margin else -2 * priors.CORE * row["sd"],
        values[row["target"]],
    )
    return int(row["is_rate"]) * (int(value > row["high"] + reach) - int(value < row["low"] - reach))


@kernel
def resting(table: Table, values: Floats, m: int) -> Mask:
    coded, rests = code(table.coding, values), np.zeros(m, np.bool_)
    for row in table.rows:
        rests[row["target"]] |= not _runs(row, coded) and values[row["target"]] == row["rest"]
    return rests


@kernel
def widening(table: Table, values: Floats, earlier: Floats) -> Floats:
    """A relation errs more where it predicts more, and far more where its history has nothing like these values.

    A level that has stopped at the edge of its history's range, or strayed far beyond, may be at a brim.
    """
    now, before = code(table.coding, values), code(table.coding, earlier)
    logs, terms = np.empty(len(table.rows)), np.empty(table.weights.shape[1])
    for k, row in enumerate(table.rows):
        predicted = leverage = 0.0
        for t in range(row["terms"]):
            terms[t] = _factor(table.factors[k, t, 0], now, before)[0] * _factor(table.factors[k, t, 1], now, before)[0]
        for t in range(1, row["terms"]):
            predicted -= table.weights[k, t] * terms[t]
            for other in range(1, row["terms"]):
                leverage += terms[t] * table.leverage[k, t, other] * terms[other]
        misfit = leverage**priors.LEVERAGE_POWER - 1 if leverage > 1 and _runs(row, now) else 0
        misfit *= (row["coloured"] + priors.HIDDEN_MISFIT * row["white"]) / (row["coloured"] + row["white"])
        stopped = strayed(row, values, 0.0) * (terms[0] * predicted < predicted**2 / 2)
        if (stopped + strayed(row, values, priors.STRAYED)) * predicted > 0:
            misfit += HORIZON * predicted**2 / row["white"]
        logs[k] = row["by_size"] * min(max(predicted, row["smallest"]), row["largest"]) + log1p(misfit)
    return logs


@kernel
def residuals(table: Table, values: Floats, earlier: Floats, m: int) -> tuple[Floats, Floats, Floats]:
    """With their slopes in each fault, now and a sample ago. A change of the plant is an offset in one relation."""
    now, before, r = code(table.coding, values), code(table.coding, earlier), len(table.rows)
    residual, by_now, by_before = np.zeros(r), np.zeros((r, m + r)), np.zeros((r, m + r))
    for k, row in enumerate(table.rows):
        if not _runs(row, now):
            residual[k], by_now[k, row["target"]] = now[row["target"]] - row["rest"], 1
            continue
        by_now[k, m + k] = 1
        for t in range(row["terms"]):
            pair = _factor(table.factors[k, t, 0], now, before), _factor(table.factors[k, t, 1], now, before)
            residual[k] += table.weights[k, t] * pair[0][0] * pair[1][0]
            for side in range(2):
                tag = table.factors[k, t, side]["tag"]
                if tag < m:
                    by_now[k, tag] += table.weights[k, t] * pair[side][1] * pair[1 - side][0]
                    by_before[k, tag] += table.weights[k, t] * pair[side][2] * pair[1 - side][0]
    return residual, by_now, by_before


@kernel
def noises(
    table: Table, errors: Errors, scene: Scene, values: Floats, earlier: Floats, n: int
) -> tuple[Floats, Floats, Floats]:
    """Q, H and R, for the state that LearnedModel describes."""
    now, before, r, m = code(table.coding, values), code(table.coding, earlier), len(table.rows), len(scene.used)
    Q, H, R, shocks, reading = np.zeros((n, n)), np.zeros((r, n)), np.zeros((r, r)), np.empty(r), 2 * r
    for k, row in enumerate(table.rows):
        level, switching, lacking = row["level"] + scene.widening[k], 0.0, int(row["lagged"] and not scene.age)
        for tag in range(len(now)):
            level += errors.by_input[k, tag] * now[tag]
            switching += errors.switching[k, tag] * (now[tag] != before[tag])
        for which, doubt in enumerate(scene.doubt):
            lacking += errors.uses[k, m + which] and doubt > 0
        scale, runs = exp(min(level, priors.WIDEST)), _runs(row, now)
        R[k, k] = row["white"] * scale + switching if runs else row["resting"]
        R[k, k] += lacking * row["span"] ** 2  # a relation that lacks one of its terms abstains
        shocks[k], Q[k, k] = sqrt(row["coloured"] * (1 - row["pole"] ** 2) * scale), switching * (not row["is_rate"])
        H[k, k] = H[k, r + k] = runs
        if row["reading"]:
            Q[reading, reading] = row["reading"] * scale
            H[k, reading], H[k, reading + (n - 2 * r) // 2], reading = runs, -1.0 * runs, reading + 1
    for i in range(r):
        for j in range(r):
            Q[i, j] += errors.correlation[i, j] * shocks[i] * shocks[j]
            Q[r + i, r + j] = errors.wanders[i, j]
    return Q, H, R


class Familiar(NamedTuple):
    """What the history has shown."""

    typical: Floats  # (tags)
    still: Floats  # how far each tag that never moved may be from that, and infinity for the others
    extremes: Floats
    unseen: NDArray[np.intp]


@kernel
def is_novel(table: Table, known: Familiar, values: Floats, before: Floats, sd: Floats) -> bool:
    """A level that has strayed may meet a brim, which acts as a status never seen."""
    novel, coded = False, code(table.coding, values)
    for row in table.rows:
        novel |= strayed(row, before, priors.STRAYED) != 0
    for i in range(len(sd)):
        low, high = known.extremes[0, i], known.extremes[1, i]
        novel |= sd[i] > 0 and abs(values[i] - (low + high) / 2) > (high - low) * 0.55
    for brim in table.coding.brims:
        novel |= 0 < sd[int(brim[0])] * 5 > (brim[1] - values[int(brim[0])]) * brim[2]
    for tag, value in enumerate(values):
        novel |= abs(value - known.typical[tag]) > known.still[tag]
    for pair in known.unseen:
        novel |= coded[pair[0]] == pair[1] and coded[pair[2]] == pair[3]
    return novel
