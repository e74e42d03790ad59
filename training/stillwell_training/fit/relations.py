"""From cleaned readings to a LearnedModel."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from stillwell.core.model import Floats, Indices
from stillwell.detectors.learned.drift import medians, relation_errors
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.detectors.learned.terms import Form, Relation, evaluate, forms, with_brims
from stillwell.units import DAY_S
from stillwell_training.fit.switches import find_bands, find_brims, find_switches
from stillwell_training.fit.terms import FEWEST_ROWS, Choice, Search, blocks_of, centred, group_of, held_out, slowed
from stillwell_training.history.cleaning import Cleaned, within

UNSTEADY = 0.2  # share of its target's sd by which a tight relation may err differently from block to block
PROVEN_S, CLOSE = 186 * DAY_S, 0.05  # so is one that has kept within this share of its tag's span through the seasons
SUMMED = 8  # samples over which a rate's error shows a demand
CHANGED = 1.5  # times its usual error, beyond which a relation was another in some era
STIFF = 0.03  # the weight of the other eras in such a one's slopes
LEAST_CHANGE = 0.1  # share of a sensor's span, below which a change of the plant does not matter
# Shares of the errors, and the standard deviations that they reach: a variance allows for moderate tails.
COVERED, REACHED = np.array([[0.9, 0.99, 0.998], [1.645, 4, 8]])


def spread(errors: Floats) -> float:
    """The variance of the Gaussian that holds as many of the errors."""
    errors = errors[~np.isnan(errors)]
    return float((np.quantile(np.abs(errors), COVERED) / REACHED).max()) ** 2 if len(errors) else 0.0


def _robust_fit(X: Floats, y: Floats) -> Floats:
    """Huber's weights, so that a cleaning or a spike does not bend the relation."""
    scale, weights = np.sqrt(np.mean(X**2, axis=0)) + 1e-300, np.ones(len(y))
    for _ in range(4):
        fit = np.linalg.lstsq(X / scale * weights[:, None], y * weights, rcond=1e-9)[0] / scale
        errors = np.abs(y - X @ fit) + 1e-300
        weights = np.sqrt(np.minimum(2 * np.quantile(errors, 0.9) / errors, 1))
    return np.asarray(fit)


def _as_now(X: Floats, y: Floats, eras: Indices, group: int) -> Floats:
    """As the target would always have read, had its relation been what it is in the last era."""
    if eras[0] == eras[-1]:
        return y
    slow = slowed(X, group)
    errors, scale = (
        slowed(y, group) - slow @ _robust_fit(slow, slowed(y, group)),
        np.sqrt(np.mean(X**2, axis=0)) + 1e-300,
    )
    ridge, own, left = (
        STIFF * np.cov(centred(slow / scale).T) + 1e-9 * np.eye(len(scale)),
        np.zeros(X.shape),
        np.empty(len(y)),
    )
    parts = np.split(np.arange(len(y)), np.flatnonzero(np.diff(eras)) + 1)
    for rows in parts:
        terms = slow[rows] / scale
        own[rows] = np.linalg.solve(terms.T @ terms / len(rows) + ridge, errors[rows] @ terms / len(rows)) / scale
        left[rows] = errors[rows] - np.vecdot(slow[rows], own[rows])
    for rows in parts:
        if len(rows) < FEWEST_ROWS / 2:  # too short to tell, so as it was before
            own[rows] = own[rows[0] - 1] * bool(rows[0])
        elif spread(errors[rows]) < CHANGED**2 * spread(left):
            own[rows] = 0
    return np.asarray(y + np.vecdot(X, own[-1] - own))


def _unsteadiness(errors: Floats) -> float:
    """How differently it erred from one block of time to another."""
    blocks = [errors[rows] for rows in blocks_of(len(errors))]
    sds = np.array([each.std() for each in blocks])
    return float(max(abs(each.mean()) for each in blocks) + errors.std() * np.ptp(sds) / (sds.min() + 1e-100))


def fit_relation(
    choice: Choice, table: Floats, span: float, quantum: float, history: Cleaned, group: int
) -> Relation | None:
    """None if the history has too few complete rows for it."""
    now, target = table[Form.NOW], choice.target
    X, y = evaluate(table, choice.terms), table[target.form, :, target.tag]
    known = ~np.isnan(X.sum(axis=1) + y)
    rows = known if choice.gate is None else known & (now[:, choice.gate] == 1)
    if np.count_nonzero(rows) < FEWEST_ROWS / 4:
        return None
    y = y.copy()
    y[rows] = _as_now(X[rows], y[rows], history.eras[1:][rows], group)
    weights, errors = _robust_fit(slowed(X[rows], group), slowed(y[rows], group)), np.full(len(y), np.nan)
    errors[rows] = np.concatenate(held_out(X[rows], y[rows], blocks_of(int(rows.sum())), group))
    resting = np.zeros(1) if choice.gate is None else now[~np.isnan(y) & (now[:, choice.gate] == 0), target.tag]
    rest, is_rate = float(np.median(resting)), target.form is Form.CHANGE
    whole = span
    span = float(np.ptp(np.quantile(y[rows], [0.05, 0.95]))) if is_rate else span
    sd = float(np.std(y[rows])) if choice.gate is None else span / 3
    # A rate's error is a demand that nothing meters, which may change.
    demand = float(np.std(uniform_filter1d(errors[rows], SUMMED))) if is_rate else 0
    if choice.gate is None and len(choice.terms) == 1:  # nothing holds it to that value, for all that we know
        demand = sd
    usual = float(np.sqrt(np.nanmedian(errors**2) / 0.455 + quantum**2 / 12 + (1e-3 * span) ** 2))
    floor = max(0 if is_rate else LEAST_CHANGE * span, 3 * spread(errors) ** 0.5, 2 * quantum)
    proven = history.seconds > PROVEN_S and usual < CLOSE * whole
    is_tight = proven or _unsteadiness(slowed(errors[rows], group)) + demand < UNSTEADY * sd
    return Relation(target, choice.terms, weights, choice.gate, rest, usual, floor, bool(is_tight))


def learn_model(history: Cleaned, turn: Indices | None = None) -> LearnedModel:
    """Raises ValueError if no sensor has a relation.

    In a zone, each tag has a `turn`: 0 for its own, and less or more if it is borrowed from an earlier or a later zone.
    """
    turn = np.zeros(len(history.tags), np.intp) if turn is None else turn
    values, period_s, statuses = history.values, history.period_s, history.statuses
    m, tags = len(history.sensors), history.sensors + history.inputs
    is_status, coded = np.isin(tags, list(statuses)), values.copy()
    for k in np.flatnonzero(is_status).tolist():
        low, high = statuses[tags[k]]
        coded[:, k] = (values[:, k] - low) / (high - low)
    low, high = np.nanquantile(coded, [0.05, 0.95], axis=0)
    whole = np.nanmax(coded, axis=0) - np.nanmin(coded, axis=0)
    spans, typical = np.where(high > low, high - low, whole), np.nanmedian(values, axis=0)
    typical[is_status] = [statuses[tags[k]][0] if whole[k] else typical[k] for k in np.flatnonzero(is_status)]
    quantum = np.maximum(history.resolution, 1e-6 * np.maximum(np.abs(typical), spans) + 1e-9)  # floats carry 7 digits
    switching = np.flatnonzero(is_status & (whole > 0))

    brims = find_brims(coded[:, :m], quantum)
    coded = with_brims(coded, np.reshape(brims, (-1, 3)))
    is_status = np.append(is_status, np.ones(len(brims), bool))
    group = group_of(period_s)
    table = forms(coded[1:], coded[:-1])
    found = (
        fit_relation(choice, table, spans[choice.target.tag], quantum[choice.target.tag], history, group)
        for choice in Search(coded, m, is_status, quantum, group, brims, history.eras).choose(turn)
    )
    relations = tuple(filter(None, found))
    if not relations:
        raise ValueError("no sensor's reading varies, so there is nothing to learn")
    noise = quantum[:m] / 12**0.5
    for each in relations:
        sensor = each.target.tag
        noise[sensor] = min(each.sd, np.sqrt(spread(np.diff(coded[:, sensor], 2)) / 6 + noise[sensor] ** 2))
    levels = [each.target.tag for each in relations if each.target.form is Form.CHANGE]
    normal = within(history.times, history.normal)
    return LearnedModel(
        period_s, history.sensors, history.inputs, history.sensors,
        relations=relations,
        switches=tuple(find_switches(values, coded, switching, spans, m, history.eras, normal)),
        bands=find_bands(values, levels, history.seconds),
        brims=brims,
        typical=typical,
        spans=spans,
        noise=noise,
        critical=history.critical,
        units=history.units,
        totalizers=history.totalizers,
        ranges=history.ranges,
        statuses=statuses,
    )  # fmt: skip


def as_today(model: LearnedModel, history: Cleaned) -> Floats:
    """The history's values as they would have been, had each relation always stood where it does in the last era."""
    values, eras = history.values.copy(), history.eras
    for k, each in enumerate(model.relations if eras[0] < eras[-1] else ()):
        if each.target.form is Form.NOW:
            errors = relation_errors(replace(model, relations=model.relations[k : k + 1]), values)[:, 0]
            for era in range(eras[0], eras[-1]):
                rows = (eras == era) & ~np.isnan(errors)
                shift = np.nan_to_num(medians(errors[rows]) - medians(errors[eras == eras[-1]]))
                values[rows, each.target.tag] -= shift * (abs(shift) > each.sd)
    return values
