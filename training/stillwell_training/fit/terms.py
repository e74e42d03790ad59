"""Chooses each sensor's relation: a few terms that predict it in every block of time, and an order for them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stillwell.core.model import Floats, Indices, Mask
from stillwell.detectors.learned.terms import ONE, Brim, Factor, Form, Term, evaluate, forms

BLOCKS = 6  # of time; each is predicted from the others
MOST_ROWS, MOST_TERMS, SHORTLIST = 4000, 10, 6
WORTH = 0.12  # the fall in the log of the held-out squared error for which a term is kept
QUICK = 0.25  # the weight of what varies within an hour or so
STEADIER = 0.4  # a level is preferred to a change unless the log of its one-step error is larger by this
FEWEST_ROWS = 60  # for a relation, or for a term that a status switches
PRESENT = 0.5  # share of a relation's rows in which a tag must be known to be one of its terms
SHUT = 0.02  # share of a tag's spread within which it rests while its gate is shut
CONSTANT: Term = (ONE, ONE)


@dataclass(frozen=True)
class Choice:
    target: Factor
    terms: tuple[Term, ...]  # the first is CONSTANT
    gate: int | None
    error: float  # the log of its mean error one step ahead

    @property
    def witnesses(self) -> set[int]:
        return {factor.tag for term in self.terms for factor in term if factor.form}


def era_aligned(X: Floats, eras: Indices) -> Floats:
    """With each era's mean moved to the last one's, so that a change of the plant asks for no term."""
    if eras[0] == eras[-1]:
        return X
    X = X.copy()
    for era in np.unique(eras)[:-1]:
        X[eras == era] += X[eras == eras[-1]].mean(axis=0) - X[eras == era].mean(axis=0)
    return X


def group_of(period_s: float) -> int:
    """The rows of about an hour."""
    return int(np.clip(3600 // period_s, 1, 8))


def slowed(X: Floats, group: int) -> Floats:
    """With what varies inside each group of rows played down. A lie lasts, so slow errors matter more than noise."""
    whole = len(X) // group * group
    slow = np.array(X, float, order="C")
    groups = slow[:whole].reshape(whole // group, group, *X.shape[1:])
    sums = groups.sum(axis=1, keepdims=True)
    groups *= QUICK
    groups += (1 - QUICK) / group * sums
    return slow


def centred(X: Floats) -> Floats:
    return np.asarray(X - X.mean(axis=0))


def held_out(X: Floats, y: Floats, blocks: Sequence[slice], group: int = 1) -> list[Floats]:
    """The errors in each block, of a least-squares fit to the others."""
    both = np.empty((len(y), X.shape[1] + 1), order="F")  # by columns, as that is twice as fast
    both[:, :-1], both[:, -1] = X, y
    both[:, :-1] /= np.sqrt(np.einsum("ij,ij->j", both, both)[:-1] / len(y)) + 1e-300
    slow = slowed(both, group) if group > 1 else both
    grams = np.array([slow[rows].T @ slow[rows] for rows in blocks])
    others = grams.sum(axis=0) - grams
    weights = np.linalg.solve(others[:, :-1, :-1] + 1e-9 * len(y) * np.eye(X.shape[1]), others[:, :-1, -1:])
    return [y[rows] - both[rows, :-1] @ each[:, 0] for rows, each in zip(blocks, weights, strict=True)]


def blocks_of(count: int) -> list[slice]:
    edges = np.linspace(0, count, BLOCKS + 1).astype(int).tolist()
    return [slice(start, end) for start, end in pairwise(edges)]


def find_gate(values: Floats, sensor: int, statuses: Indices) -> int | None:
    """The status while which is off the sensor rests at one value, as a stopped pump's flow does."""
    known = values[~np.isnan(values[:, sensor])]
    y, best, most = known[:, sensor], None, 0
    for status in statuses.tolist():
        off, on = y[known[:, status] == 0], y[known[:, status] == 1]
        if len(off) > most and len(on) >= 3:
            rest = np.median(off)
            if np.quantile(np.abs(off - rest), 0.995) < SHUT * np.median(np.abs(on - rest)):
                best, most = status, len(off)
    return best


class Search:
    """`values` has every tag, with statuses as 0 and 1, and NaN in gaps."""

    def __init__(
        self, values: Floats, m: int, is_status: Mask, quantum: Floats, group: int, brims: Sequence[Brim], eras: Indices
    ) -> None:
        self._group, self._owners = group, {k: brim.sensor for k, brim in enumerate(brims, len(is_status) - len(brims))}
        self._values, self._m, self._is_status, self._quantum = values, m, is_status, quantum
        self.moving = np.flatnonzero(np.nanmax(values, axis=0) > np.nanmin(values, axis=0))
        self._centres = np.nanmedian(values, axis=0) * ~is_status
        self._from_zero = np.nanmin(np.abs(values), axis=0) < np.nanmax(np.abs(values), axis=0) / 4  # as a flow is
        steps = np.arange(len(values))
        filled = np.column_stack([np.interp(steps, steps[~np.isnan(v)], v[~np.isnan(v)]) for v in values.T])
        filled[:, is_status] = filled[:, is_status].round()
        self._table = forms(filled[1:], filled[:-1])
        self._known = ~np.isnan(values[1:] + values[:-1])
        self._eras, self._recent = eras[1:], self._known.mean(axis=0) < PRESENT * self._known.mean(axis=0).max()
        statuses = self.moving[is_status[self.moving]]
        self._gates = {
            sensor: find_gate(values, sensor, np.array([k for k in statuses if self._owners.get(k) != sensor], np.intp))
            for sensor in self.moving[self.moving < m].tolist()
        }

    def choose(self, turn: Indices) -> list[Choice]:
        """Last comes a sensor that is new, or that the others explain best. It leaves the pool, and so on.

        Only those whose `turn` is 0 get a relation. Those with an earlier one are given, as the inputs are.
        """
        pool = [sensor for sensor in self._gates if not turn[sensor]]
        inputs = [tag for tag in self.moving.tolist() if tag >= self._m or turn[tag] < 0]
        rates = {sensor: self._fit(sensor, self.moving.tolist(), rate=True) for sensor in pool}
        levels: dict[int, Choice] = {}
        chosen: list[Choice] = []
        while pool:
            for sensor in pool:
                if sensor not in levels or not levels[sensor].witnesses <= {*pool, *inputs}:
                    levels[sensor] = self._fit(
                        sensor, [tag for tag in pool + inputs if sensor not in (tag, self._owners.get(tag))], rate=False
                    )
            last = max(pool, key=lambda sensor: (self._recent[sensor], rates[sensor].error - levels[sensor].error))
            steadier = levels[last].error < rates[last].error + STEADIER or self._gates[last] not in (
                None,
                *self._owners,
            )
            chosen.append(levels[last] if steadier else rates[last])
            pool.remove(last)
        return chosen[::-1]

    def _candidates(self, tags: list[int], rate: bool) -> list[Factor]:
        found = []
        for tag in tags:
            centre = float(self._centres[tag])
            if tag >= self._m or not rate:
                found.append(Factor(Form.NOW, tag, centre))
            if rate:
                found.append(Factor(Form.BEFORE, tag, centre))
            elif not self._is_status[tag]:
                found += [Factor(Form.CHANGE, tag), *[Factor(Form.SQUARE, tag)] * bool(self._from_zero[tag])]
        return found

    def _fit(self, sensor: int, tags: list[int], rate: bool) -> Choice:
        """Forward selection, in which a chosen factor may be multiplied by any other, and then backward."""
        gate, target = self._gates[sensor], Factor(Form.CHANGE if rate else Form.NOW, sensor)
        (every,) = (self._known[:, sensor] & (gate is None or self._values[1:, gate] == 1)).nonzero()
        rows = every[np.arange(len(every)) // self._group % (len(every) // MOST_ROWS + 1) == 0]
        present = self._known[rows].sum(axis=0) >= PRESENT * len(rows)
        factors = self._candidates([tag for tag in tags if present[tag] and (tag != gate or rate)], rate)
        terms = [CONSTANT]
        if len(rows) >= FEWEST_ROWS and factors:
            terms = self._select(self._table[:, rows], self._eras[rows], target, factors)
        X, y = evaluate(self._table, terms)[every], self._table[target.form, every, sensor]
        if len(y):
            X, y = era_aligned(X, self._eras[every]), era_aligned(y, self._eras[every])
        errors = (
            np.concatenate(held_out(X, y, blocks_of(len(y)), self._group)) if len(y) >= FEWEST_ROWS else y - y.mean()
        )
        pole = np.clip(errors[1:] @ errors[:-1] / (errors @ errors + 1e-300), 0, 1)
        ahead = np.abs(errors[1:] - pole * errors[:-1]).sum() / max(len(errors) - 1, 1)
        return Choice(target, tuple(terms), gate, float(np.log(ahead + self._quantum[sensor] / 10)))

    def _select(self, table: Floats, eras: Indices, target: Factor, factors: list[Factor]) -> list[Term]:
        def weighed(X: Floats) -> Floats:
            return slowed(era_aligned(X, eras), self._group)

        y, blocks = weighed(table[target.form, :, target.tag]), blocks_of(table.shape[1])
        floor = self._quantum[target.tag] ** 2 / 12 / self._group

        def misfit(X: Floats) -> float:
            """Each block counts alike, so a term must help in most of them. The worst counts twice."""
            logs = np.log([(np.abs(errors).sum() / len(errors)) ** 2 + floor for errors in held_out(X, y, blocks)])
            return float((logs.sum() + logs.max()) / (len(logs) + 1))

        plain = evaluate(table, [(factor, ONE) for factor in factors])
        simple = [k for k, factor in enumerate(factors) if factor.form in (Form.NOW, Form.BEFORE)]
        terms, columns, candidates = [CONSTANT], np.ones((len(y), 1)), [(factor, ONE) for factor in factors]
        basis, pool = columns / np.sqrt(len(y)), centred(weighed(plain)).astype(np.float32)
        whole, opened, path = (pool**2).sum(axis=0), set[Factor](), [misfit(columns)]
        while len(terms) <= MOST_TERMS and len(path) - np.argmin(path + WORTH * np.arange(len(path))) <= 2:
            residual = y - basis @ (basis.T @ y)
            limit = 4 * np.quantile(np.abs(residual), 0.9) + 1e-300
            left = np.einsum("ij,ij->j", pool, pool)
            promise = (
                (residual.clip(-limit, limit).astype(np.float32) @ pool) ** 2 / (left + 1e-30) * (left > 1e-7 * whole)
            )
            products = len(factors)
            shortlist = [
                *np.argsort(-promise[:products])[: SHORTLIST // 2],
                *(products + np.argsort(-promise[products:])[: SHORTLIST // 2]),
            ]
            tried = {
                k: np.column_stack([columns, weighed(evaluate(table, [candidates[k]]))])
                for k in shortlist
                if promise[k] > 0
            }
            if not tried:
                break
            misfits = {k: misfit(X) for k, X in tried.items()}
            best = min(
                misfits, key=lambda k: misfits[k] + WORTH / 2 * (k >= products or candidates[k][0].form != Form.NOW)
            )
            terms.append(candidates[best])
            columns = tried[best]
            path.append(misfits[best])
            basis = np.linalg.qr(columns)[0]
            newest = basis[:, -1].astype(np.float32)
            pool -= np.outer(newest, newest @ pool)
            if best < products and (factor := factors[best]) not in opened:
                opened.add(factor)
                partners = [
                    k for k in simple
                    if self._is_status[factors[k].tag] or self._is_status[factor.tag] or factors[k] in opened
                ]  # fmt: skip
                more = plain[:, partners] * plain[:, best, None]
                common = np.count_nonzero(more, axis=0) >= FEWEST_ROWS
                candidates += [(factor, factors[k]) for k, enough in zip(partners, common, strict=True) if enough]
                more = centred(weighed(more[:, common]))
                whole = np.append(whole, (more**2).sum(axis=0))
                pool = np.hstack([pool, more - basis @ (basis.T @ more)], dtype=np.float32)
        kept, current = list(range(len(terms))), path[-1]
        while len(kept) > 1:
            without = {k: misfit(columns[:, [j for j in kept if j != k]]) for k in kept[1:]}
            weakest = min(without, key=without.__getitem__)
            if without[weakest] > current + WORTH:
                break
            kept.remove(weakest)
            current = without[weakest]
        return [terms[k] for k in kept]
