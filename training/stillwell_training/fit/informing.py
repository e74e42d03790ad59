"""What a hydraulic model adds to relations that were learned from history. Where the history speaks, it wins.

The model says which of them last through weeks of other demand, what the pumps that never ran would do to each, and at
which levels the pumps switch. Terms that were chosen from its weeks fitted the history worse than the history's own.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stillwell.core.model import Floats, Mask
from stillwell.detectors.learned.drift import relation_errors
from stillwell.detectors.learned.equations import amount
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.detectors.learned.terms import ONE, Factor, Form, Relation, Switch, Term, evaluate, forms
from stillwell.errors import listing
from stillwell_training.fit.relations import fit_relation, spread
from stillwell_training.fit.switches import find_switches
from stillwell_training.fit.terms import CONSTANT, FEWEST_ROWS, Choice, find_gate, group_of
from stillwell_training.history.cleaning import Cleaned

MOVED, ALIKE, DISAGREES = 2.0, 2.0, 3.0  # times a relation's usual error


class _Weeks:
    """The model's run, as the learned model would see it."""

    def __init__(self, model: LearnedModel, history: Cleaned) -> None:
        length, m = len(next(iter(history.modelled.values()))), len(model.sensors)
        self.values = np.column_stack([history.modelled.get(tag, np.full(length, np.nan)) for tag in model.tags])
        self._model, self.coded = model, model.coded(self.values)
        self.history = replace(
            history,
            values=self.values,
            times=np.arange(length, dtype=float) * history.period_s,
            changes=(),
            seconds=length * history.period_s,
        )
        self.statuses = np.flatnonzero(np.isin(model.tags, list(model.statuses)))
        # A pump that never ran, with any flow that it alone moves.
        self.idle = {
            k: list[int]() for k in self.statuses.tolist() if not model.spans[k] and (self.coded[:, k] == 1).any()
        }
        self.idle = {k: flows for k, flows in self.idle.items() if model.coded(model.typical)[k] == 0}
        for sensor in np.flatnonzero((model.spans[:m] == 0) & ~np.isnan(self.values[:, :m]).all(axis=0)).tolist():
            if (gate := find_gate(self.coded, sensor, np.array(list(self.idle), np.intp))) is not None:
                self.idle[gate].append(sensor)
        self.table, running = forms(self.coded[1:], self.coded[:-1]), (self.coded[:, list(self.idle)] == 1).any(axis=1)
        self.usual: Mask = ~(running[1:] | running[:-1])
        self.group = group_of(history.period_s)

    def errors(self, relation: Relation, weights: Floats) -> Floats:
        alone = replace(self._model, relations=(replace(relation, weights=weights),))
        return relation_errors(alone, self.values)[1:, 0]

    def fitted(self, choice: Choice, rows: Mask, quantum: float) -> Relation | None:
        table, column = np.where(rows[:, None], self.table, np.nan), self.coded[:, choice.target.tag]
        if np.isnan(column).all():
            return None
        return fit_relation(
            choice, table, float(np.nanmax(column) - np.nanmin(column)), quantum, self.history, self.group
        )


def _with_idle_pumps(relation: Relation, errors: Floats, weeks: _Weeks, unit: float) -> Relation:
    """With a term for each that moves it. That is zero while the pump is off, so the history's own fit stands."""
    usual = max(spread(errors[weeks.usual]) ** 0.5, unit)
    times = (Form.BEFORE, Form.NOW) if relation.target.form is Form.CHANGE else (Form.NOW,)
    pumps = {k: (weeks.table[Form.NOW, :, k] == 1) & ~np.isnan(errors) for k in weeks.idle}
    terms: dict[int, Term] = {}
    rows = ~weeks.usual & ~np.isnan(errors)
    for status in (k for k, its in pumps.items() if its.sum() >= FEWEST_ROWS / 4):
        tried = [(Factor(form, tag), ONE) for tag in (*weeks.idle[status], status) for form in times]
        X = np.nan_to_num(evaluate(weeks.table, tried)[rows])
        terms[status] = tried[int(((errors[rows] @ X) ** 2 / ((X**2).sum(axis=0) + 1e-300)).argmax())]
    if not terms:
        return relation
    X = np.nan_to_num(evaluate(weeks.table, list(terms.values())))
    weights = np.linalg.lstsq(X[rows], errors[rows], rcond=None)[0]
    effects = np.abs(weights) * np.abs(X).max(axis=0)
    (kept,) = (effects > MOVED * usual).nonzero()
    return replace(
        relation,
        terms=(*relation.terms, *(list(terms.values())[k] for k in kept)),
        weights=np.append(relation.weights, weights[kept]),
    )


def _tried(model: LearnedModel, relation: Relation, weeks: _Weeks) -> Relation:
    tag, unit = relation.target.tag, model.unit[relation.target.tag]
    theirs = weeks.fitted(
        Choice(relation.target, relation.terms, relation.gate, 0), weeks.usual, weeks.history.resolution[tag]
    )
    if not theirs:
        return relation
    errors = weeks.errors(relation, theirs.weights)
    if unit < ALIKE * spread(errors[weeks.usual]) ** 0.5 and theirs.is_tight:
        relation = replace(relation, is_tight=True)
    return _with_idle_pumps(relation, errors, weeks, unit)


def _rules(model: LearnedModel, history: Cleaned, weeks: _Weeks) -> Iterator[Switch]:
    """Those for which the history has too few starts, if it never breaks them."""
    rows, m = np.append(False, weeks.usual), len(model.sensors)
    ruled = {each.status for each in model.switches}
    statuses = np.array([k for k in weeks.statuses.tolist() if model.spans[k] and k not in ruled], np.intp)
    values, coded = (np.where(rows[:, None], each, np.nan) for each in (weeks.values, weeks.coded))
    spans = model.spans * ~np.isnan(values).all(axis=0)
    for each in find_switches(values, coded, statuses, spans, m, np.zeros(len(rows), np.intp), np.zeros_like(rows)):
        level, status = history.values[:, [each.sensor, each.status]].T
        if not each.broken(status, level).any():
            yield each


def informed(model: LearnedModel, history: Cleaned) -> LearnedModel:
    """The first run of an idle pump still counts as a new mode."""
    if not history.modelled:
        return model
    weeks, first = _Weeks(model, history), list[Relation]()
    spans, noise = model.spans.copy(), model.noise.copy()
    for status, flows in weeks.idle.items():
        for flow in flows:
            if own := weeks.fitted(
                Choice(Factor(Form.NOW, flow), (CONSTANT,), status, 0), np.ones_like(weeks.usual), 0.01
            ):
                first.append(replace(own, is_tight=False))
                spans[flow], noise[flow] = abs(own.weights[0]), own.sd
    weeks.idle = {status: [flow for flow in flows if spans[flow]] for status, flows in weeks.idle.items()}
    relations = (*first, *(_tried(model, each, weeks) for each in model.relations))
    switches = (*model.switches, *_rules(model, history, weeks))
    return replace(model, relations=relations, switches=switches, spans=spans, noise=noise)


def disagreements(model: LearnedModel, history: Cleaned) -> Iterator[str]:
    """Where the relations, which follow the history, do not fit the model's weeks."""
    weeks, found = _Weeks(model, history), dict[str, float]()
    for each in model.relations:
        errors, k = weeks.errors(each, each.weights)[weeks.usual], each.target.tag
        off, tag = float(np.nanmedian(np.abs(errors))) if (~np.isnan(errors)).any() else 0, model.tags[k]
        if off > DISAGREES * model.unit[k]:
            pace = " a sample" * (each.target.form is Form.CHANGE)
            found[f"{tag} by {amount(model, tag, off)}{pace}"] = off / model.unit[k]
    if found:
        worst = listing(sorted(found, key=lambda text: -found[text]), 30)
        yield f"The model disagrees with the history, which wins, on {worst}. Check its pipes and curves there."
    else:
        yield "The model agrees with the history on every relation."
    if weeks.idle:
        yield f"Only the model has shown {listing([model.tags[k] for k in weeks.idle])} running."
    if strangers := [tag for tag in model.tags if tag not in history.modelled]:
        yield f"Not in the model, so learned from the history alone: {listing(strangers, 30)}."
