"""From cleaned readings to a LearnedModel."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from stillwell.core.model import Floats, Indices
from stillwell.detectors.given import priors
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.detectors.learned.terms import Coding, Form, Relation, evaluate, forms
from stillwell.units import DAY_S
from stillwell_training.fit.noise import SUMMED, correlation, fit_noise, spread
from stillwell_training.fit.switches import find_bands, find_brims, find_switches, unseen_pairs
from stillwell_training.fit.terms import FEWEST_ROWS, Choice, Search, blocks_of, centred, group_of, held_out, slowed
from stillwell_training.history.cleaning import Cleaned, within

UNSTEADY = (0.1, 0.3)  # as a share of the target's sd: from physics to habit
HABIT, HABIT_S = 11.0, 56 * DAY_S  # the cost of a change in a habit that has lasted this long
CHANGED = 1.5  # times its usual error, beyond which a relation was another in some era
STIFF = 0.03  # the weight of the other eras in such a one's slopes
FAMILIAR = 0.97  # the share of the history whose leverage counts as 1 or less
GRADUAL_SD = 2.5  # times the slow error of its witnesses, from which a gradual lie matters
UNCHECKED = 0.5  # share of a sensor's span; if that is more, no gradual lie is looked for
LEAST_LIE = 0.08  # share of a sensor's span, below which a lie does not matter
LEAST_CHANGE = 0.1  # the same for a change of the plant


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


def _lasting(errors: Floats, scale: float, demand: float, seconds: float) -> float:
    """The prior cost of a gradual change. It is high if the relation erred little, or alike in every block of time.

    A rate's error is `demand` that nothing meters, which may change. A habit earns trust by lasting, over a year
    almost as physics does.
    """
    blocks = [errors[rows] for rows in blocks_of(len(errors))]
    sds = np.array([each.std() for each in blocks])
    unsteady = max(abs(each.mean()) for each in blocks) + errors.std() * np.ptp(sds) / (sds.min() + 1e-100) + demand
    habit = np.clip(HABIT + 2.5 * np.log(seconds / HABIT_S), HABIT - 2, priors.CHANGE)
    return float(np.interp(unsteady / (scale + 1e-100), UNSTEADY, [priors.CHANGE, habit]))


def fit_relation(
    choice: Choice, table: Floats, statuses: Indices, span: float, quantum: float, history: Cleaned, group: int
) -> tuple[Relation, Floats] | None:
    """With its held-out errors. None if the history has too few complete rows for it."""
    now, before, target = table[Form.NOW], table[Form.BEFORE], choice.target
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
    span = float(np.ptp(np.quantile(y[rows], [0.05, 0.95]))) if is_rate else span
    sd = float(np.std(y[rows])) if choice.gate is None else span / 3
    demand = float(np.std(uniform_filter1d(errors[rows], SUMMED))) if is_rate else 0
    if choice.gate is None and len(choice.terms) == 1:  # nothing holds it to that value, for all that we know
        demand = sd
    lasting = _lasting(slowed(errors[rows], group), sd, demand, history.seconds)
    noise = fit_noise(
        errors, np.where(rows, X @ weights, np.nan), now, before, statuses, is_rate=is_rate, span=span,
        is_habit=lasting < priors.LIE, quantum=quantum, resting=float(np.mean((resting - rest) ** 2)),
        period_s=history.period_s,
    )  # fmt: skip
    scale = np.sqrt(np.mean(X[rows] ** 2, axis=0)) + 1e-300
    moments = (X[rows] / scale).T @ (X[rows] / scale) / np.count_nonzero(rows)
    leverage = np.linalg.inv(moments + 1e-10 * np.eye(len(scale))) / np.outer(scale, scale)
    leverage /= np.quantile(np.vecdot(X[rows] @ leverage, X[rows]), FAMILIAR)
    floor = max(0 if is_rate else LEAST_CHANGE * span, 3 * spread(errors) ** 0.5, 2 * quantum)
    return Relation(target, choice.terms, weights, choice.gate, rest, leverage, noise, floor, lasting), errors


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
    coded = Coding.of(np.zeros(len(tags)), np.ones(len(tags)), brims).code(coded)
    is_status, real = np.append(is_status, np.ones(len(brims), bool)), switching
    switching = np.append(switching, np.arange(len(tags), len(is_status)))
    group = group_of(period_s)
    table = forms(coded[1:], coded[:-1])
    found = (
        fit_relation(choice, table, switching, spans[choice.target.tag], quantum[choice.target.tag], history, group)
        for choice in Search(coded, m, is_status, quantum, group, brims, history.eras).choose(turn)
    )
    fitted = list(filter(None, found))
    if not fitted:
        raise ValueError("no sensor's reading varies, so there is nothing to learn")
    relations = tuple(relation for relation, _ in fitted)
    floors, noise = np.maximum(LEAST_LIE * spans, 1.5 * quantum)[:m], quantum[:m] / 12**0.5
    for each in relations:
        noise[each.target.tag] = np.sqrt(
            min(
                each.noise.white + each.noise.reading,
                spread(np.diff(coded[:, each.target.tag], 2)) / 6 + noise[each.target.tag] ** 2,
            )
        )
    levels = [each.target.tag for each in relations if each.target.form is Form.CHANGE]
    normal = within(history.times, history.normal)
    model = LearnedModel(
        period_s, history.sensors, history.inputs, history.sensors,
        relations=relations,
        correlations=(correlation([errors for _, errors in fitted]),),
        switches=tuple(find_switches(values, coded, real, spans, m, history.eras, normal)),
        bands=find_bands(values, levels, history.seconds),
        brims=brims,
        unseen=unseen_pairs(coded, switching),
        typical=typical,
        spans=spans,
        extremes=np.nanquantile(values[:, :m], [0.001, 0.999], axis=0),
        floors=floors,
        gradual_floors=floors,
        noise=noise,
        critical=history.critical,
        units=history.units,
        totalizers=history.totalizers,
        ranges=history.ranges,
        statuses=statuses,
    )  # fmt: skip
    return replace(model, gradual_floors=gradual_floors(model, values))


def gradual_floors(model: LearnedModel, values: Floats) -> Floats:
    """A gradual lie must be several times what the lasting relations are known to be off by, for hours on end."""
    m, day = len(model.sensors), max(DAY_S / model.period_s, 24)
    rows = np.where(np.isnan(values), model.typical, values)[:: len(values) // 300 + 1]
    (lasting,) = np.array([each.lasting > priors.LIE for each in model.relations]).nonzero()
    slopes = np.array([np.add(*model.slopes(row))[lasting] for row in rows])
    noises = [model.relations[k].noise for k in lasting]
    sd = np.sqrt([n.coloured * min(2 * (1 + n.pole) / (1 - n.pole) / day, 1) + n.wander * day for n in noises])
    precision = np.linalg.inv(model.correlation[np.ix_(lasting, lasting)]) / np.outer(sd, sd)
    information = (slopes * (precision @ slopes)).sum(axis=1).mean(axis=0)
    floors = np.maximum(GRADUAL_SD * (information + 1e-200) ** -0.5, model.floors)
    return np.where(floors < UNCHECKED * model.spans[:m], floors, np.inf)
