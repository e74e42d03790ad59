"""An explanation's extended Kalman filter, which is the pruned observer."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stillwell.core import priors
from stillwell.core.bank import FADE, Bank, Singles
from stillwell.core.explanation import Explanation, Slots, floors, less_lies, whitener
from stillwell.core.model import HORIZON, Floats, Indices, Linearization, Mask, Model, Scene, some

GAP = 4.0  # times its span squared: the variance of a reading that is not used
COPIED = 0.1  # the same for the last one before a copy was recognized, which was false already


class Jumps(NamedTuple):
    """Faults whose size jumps at this sample."""

    faults: Indices
    sizes: Floats
    covariance: Floats


class Update(NamedTuple):
    """A filter's step. The bank is still the last sample's, as only the explanations that survive need it."""

    after: Explanation
    plant: Linearization
    H: Floats  # of the whole state
    whiten: Floats  # the inverse of the Cholesky factor of the innovations' covariance
    gain: Floats  # (residuals, state), on the whitened innovation
    innovation: Floats  # whitened
    raw: tuple[Floats, Floats]  # `whiten` and `innovation` before any outlier was allowed for
    surprise: float  # the most that another explanation could gain from this sample's outliers


def _advance(rows: Singles, slots: Slots, plant: Linearization, G: Floats | None) -> Floats:
    """The transition matrix times `rows`, which is (state, anything)."""
    A, n, delayed = plant.A.astype(rows.dtype, copy=False), len(plant.A), plant.delayed
    moved: Any = np.empty_like(rows)
    moved[:n] = A.dot(rows[:n]) if A.ndim == 2 else A[:, None] * rows[:n]
    moved[n - delayed : n] = rows[n - 2 * delayed : n - delayed]
    if len(slots):
        moved[n::3] = (rows[n::3] + rows[n + 2 :: 3]) * ~slots["gap"][:, None]
        moved[n + 1 :: 3], moved[n + 2 :: 3] = rows[n::3], rows[n + 2 :: 3]
        if G is not None and some(G[:, slots["fault"]]):
            moved[:n] += G[:, slots["fault"]].dot(moved[n::3])
    return np.asarray(moved)


def _steady(model: Model, slots: Slots) -> Mask:
    """Only a plain offset can be held against a sensor with no lasting witness. Anything more may be the plant."""
    return np.asarray(np.isinf(model.faults.gradual_floor[slots["fault"]]))


def _read(model: Model, scene: Scene, last: Explanation) -> tuple[Explanation, Floats]:
    """The sample as an explanation takes it. Where a relation needs an unused reading, its error becomes a state."""
    m, values = len(model.sensors), np.concatenate([scene.readings, scene.inputs])
    for which in last.flipped:
        values[m + which] = model.levels[:, which].sum() - values[m + which]
    if some(~scene.used):
        filled = less_lies(last.values, last.slots, last.x[last.sizes] * last.slots["gap"], m)
        values[:m] = np.where(scene.used, values[:m], filled[:m])
        if model.relates_readings:
            (absent,) = (~scene.used & model.faults.courses[:m].any(axis=1)).nonzero()
            squares = model.faults.span[absent] ** 2
            last, gaps = last.opened(absent, scene.time, COPIED * squares * scene.copied[absent], gap=True)
            last = replace(last, slots=last.slots.copy())
            last.slots["liveliness"][gaps] = GAP * squares
    return last, values


def _move_faults(
    model: Model, scene: Scene, last: Explanation, values: Floats, jumps: Jumps | None, jumped: Indices
) -> tuple[Slots, Floats, Floats]:
    """The slots at this sample, with each fault's predicted size and the variance that the sample adds to it."""
    slots, n = last.slots.copy(), last.sizes.start
    size, noise = (last.x[n::3] + last.x[n + 2 :: 3]) * ~slots["gap"], slots["liveliness"].copy()
    if not scene.age:
        slots["onset"][slots["inherited"]] = slots["found"][slots["inherited"]] = scene.time - model.period_s
    if model.relates_readings:  # a lie may be a wrong scale, and then moves with the reading
        slots["acts"] = slots["gap"] | (slots["fault"][:, None] != model.resting(values)).all(axis=1)
        scalable = (slots["fault"] < len(model.sensors)) & ~_steady(model, slots) & slots["acts"] & last.slots["acts"]
        now, then = (each[slots["fault"] * scalable] for each in (values, last.values))
        share = np.minimum(np.abs(size) / (np.maximum(np.abs(now), np.abs(then)) + 1e-100), priors.SCALING)
        noise += (share * (now - then) * scalable) ** 2
    if jumps:
        size[jumped] += jumps.sizes
        restless = scene.time - slots["jumped"][jumped] < HORIZON * model.period_s  # and so it will jump again
        slots["liveliness"][jumped] += jumps.covariance.diagonal() / 4 * restless
        slots["jumped"][jumped] = scene.time
    return slots, size, noise


def step(model: Model, scene: Scene, last: Explanation, jumps: Jumps | None = None) -> Update:
    """Predict, and update with one sample. Where a true reading is far from known, the linearization is iterated."""
    (last, values), m, G = _read(model, scene, last), len(model.sensors), model.faults.G
    last, jumped = last.opened(jumps.faults, scene.time) if jumps else (last, np.empty(0, np.intp))
    n, earlier = last.sizes.start, last.x[last.sizes]
    slots, size, noise = (
        _move_faults(model, scene, last, values, jumps, jumped) if len(earlier) else (last.slots, earlier, earlier)
    )
    before, point = less_lies(last.values if scene.age else values, last.slots, earlier, m), size
    for _ in range(2 if model.relates_readings and (jumps or some(slots["gap"])) else 1):
        plant = model.linearize(scene, less_lies(values, slots, point, m), before)
        x = _advance(last.x[:, None], slots, plant, G)[:, 0]
        P = _advance(_advance(last.P, slots, plant, G).T, slots, plant, G)
        x[:n] += plant.drive
        P[:n, :n] += plant.Q
        H, residual = plant.H, plant.residual
        if len(slots):
            which, is_lie, rates = slots["fault"], slots["fault"] < m, range(n + 2, len(x), 3)
            spread = np.zeros((len(x), len(slots)))  # a change acts on the plant in the step in which it comes
            spread[:n], spread[n::3] = 0 if G is None else G[:, which], np.eye(len(slots))
            x += spread.dot(size - x[n::3])
            P += (spread * noise).dot(spread.T)
            if jumps:
                P += spread[:, jumped].dot(jumps.covariance).dot(spread[:, jumped].T)
            P[rates, rates] += priors.TURNING * slots["liveliness"] * ~slots["gap"]
            if last.concert:
                pattern = last.pattern(m)
                together = last.concert * pattern.dot(pattern.T)
                P[n::3, n::3] += together
                P[n + 2 :: 3, n + 2 :: 3] += priors.CONCERT_TURNING * together
            H = np.zeros((len(residual), len(x)))
            H[:, :n], H[:, n::3] = plant.H, plant.now[:, which] * slots["acts"]
            if plant.before is not None:
                H[:, n + 1 :: 3] = plant.before[:, which] * last.slots["acts"]
            residual = residual + H[:, n::3].dot(point * is_lie) + H[:, n + 1 :: 3].dot(earlier * is_lie)
        weight = last.weight - priors.FLIPPED * len(last.flipped)
        predicted = replace(last, weight=weight, x=x, P=P, slots=slots, values=values)
        update = _correct(predicted, plant, H, residual - H.dot(x), model.tails, scene.novel)
        point = update.after.x[n::3]
    return update


def _correct(
    predicted: Explanation, plant: Linearization, H: Floats, innovation: Floats, tails: Floats | None, novel: bool
) -> Update:
    """With heavy tails, an outlier's own noise is widened to fit it, at the cost that a power law gives it.

    The first states are then the residuals' own. In a `novel` mode that is free, and the noise stays wide.
    """
    P, R, volatility, own = predicted.P, plant.R, predicted.volatility, np.arange(len(innovation))
    if tails is not None:
        P[own, own] += plant.Q[own, own] * H[own, own] * (volatility - 1)
        R = R * volatility
    HP = H.dot(P)
    S = HP.dot(H.T) + (R if R.ndim == 2 else np.diag(R))
    whiten = whitener(S)
    white = whiten.dot(innovation)
    raw, surprise, penalty = (whiten, white), np.inf, 0.0
    if tails is not None:
        precision = np.vecdot(whiten.T, whiten.T)
        squares = white.dot(whiten) ** 2 / precision  # of each residual, given all the others
        excess, core = np.maximum(squares / priors.CORE**2, 1), np.minimum(squares, priors.CORE**2)
        if some(excess > 1):
            extra = (excess - 1) / precision
            lasting = extra * H[own, own] * plant.lasting
            P[own, own] += lasting
            HP[own, own] += lasting
            whiten = whitener(S + np.diag(extra))
            white, penalty = whiten.dot(innovation), 0 if novel else float(tails.dot(np.log(excess))) / 2
        surprise = penalty + float(np.log(excess).sum() + core.dot(squares > 4)) / 2
        volatility = volatility * np.exp(priors.VOLATILITY * (core - 1)) * (excess if novel else 1)
        volatility = volatility.clip(1, 1e10 if novel else priors.MOST_VOLATILE)
    gain = whiten.dot(HP)
    P = P - gain.T.dot(gain)
    weight = predicted.weight + float(np.log(whiten.diagonal()).sum() - white.dot(white) / 2) - penalty
    after = replace(predicted, weight=weight, x=predicted.x + white.dot(gain), P=(P + P.T) / 2, volatility=volatility)
    return Update(after, plant, H, whiten, gain, white, raw, surprise)


def aged(model: Model, scene: Scene, last: Explanation, count: int) -> Explanation:
    """After so many more samples with no readings. Its means stay, and each variance grows as it would by itself."""
    plant, x, P, n = model.linearize(scene, last.values, last.values), last.x.copy(), last.P.copy(), last.sizes.start
    poles = plant.A if plant.A.ndim == 1 else plant.A.diagonal()
    steps = np.sqrt(1 / np.maximum(1 - poles**2, 1 / count))
    P[:n, :n] += plant.Q * np.outer(steps, steps)
    sizes = np.arange(n, len(x), 3)
    spread = np.where(last.slots["gap"], 1, count) * last.slots["liveliness"] + (count * x[sizes + 2]) ** 2
    P[sizes, sizes] += np.minimum(
        spread, x[sizes] ** 2 + (priors.LARGEST * model.faults.floor[last.slots["fault"]]) ** 2
    )
    x[sizes + 2] = 0
    return replace(last, x=x, P=P, bank=Bank._make(0 * part for part in last.bank))


def onset_effects(model: Model, plant: Linearization) -> Floats:
    """(residuals, faults): what a jump of each fault adds to the innovation."""
    return plant.now if model.faults.G is None else plant.now + plant.H.dot(model.faults.G)


def _follow_bank(model: Model, update: Update, seen: Floats, bank: Bank, courses: Singles, fade: Singles) -> Bank:
    """Each fault's effect goes through the same filter as the readings do. `fade` is its last size over its present."""
    plant, G, single, shape = update.plant, model.faults.G, np.float32, bank.shift.shape
    courses, fade, whiten = (each.astype(single) for each in (courses, fade, update.whiten))
    shift = _advance(bank.shift.reshape(shape[0], -1), update.after.slots, plant, G).reshape(shape)
    shift *= fade
    if G is not None:
        shift[: len(G)] += G.astype(single).dot(courses)[:, None]
    signature = seen.astype(single).dot(shift.reshape(shape[0], -1)).reshape(-1, *shape[1:])
    signature += whiten.dot(plant.now.astype(single)).dot(courses)[:, None]
    if plant.before is not None:
        signature += whiten.dot(plant.before.astype(single)).dot(courses)[:, None] * fade
    flat = signature.reshape(len(signature), -1)
    shift -= update.gain.T.astype(single).dot(flat).reshape(shape)
    shift += 1e-15  # and so never subnormal, which is slow
    score = fade * bank.score + update.innovation.astype(single).dot(flat).reshape(shape[1:])
    information = fade**2 * bank.information + np.einsum("ra,ra->a", flat, flat).reshape(shape[1:])
    return Bank(score, information, shift, signature)


def _follow_slots(model: Model, scene: Scene, update: Update, seen: Floats) -> Slots:
    """Learn how lively each fault is, and whether it is still there."""
    after, G, n = update.after, model.faults.G, update.after.sizes.start
    slots, floor = after.slots.copy(), model.faults.floor[after.slots["fault"]]
    effect = seen[:, n::3] if G is None else seen[:, n::3] + seen[:, :n].dot(G[:, slots["fault"]])
    precision, least = np.vecdot(effect.T, effect.T), (priors.LARGEST * floor) ** -2
    shows = (precision > least) | (precision * slots["liveliness"] > 0.1)  # or would, if it were calmer
    precision = np.where(shows, precision, least)
    surprises = np.minimum(update.innovation.dot(effect) ** 2 / precision, priors.CORE**2)
    grown = slots["liveliness"] * np.exp(priors.LEARNING * (surprises - 1.2)) * ~_steady(model, slots)
    grown /= np.where(surprises < 1e-4, 10, 1)  # it is far too lively
    slots["liveliness"] = (
        np.where(shows, np.maximum(grown, priors.CALMEST / precision), slots["liveliness"]) * ~slots["gap"]
    )
    square, variance = after.x[n::3] ** 2, np.abs(after.P.diagonal()[n::3]) + 1e-100
    slots["inherited"] &= variance > 4 * floor**2
    # A lively fault that passes through zero has not ended, and nor has one that nothing has tested.
    standing = np.minimum(square / variance, priors.CORE**2) + 4 * (
        slots["liveliness"] * precision + slots["inherited"]
    )
    slots["presence"] += (standing - slots["presence"]) / 4 * shows
    slots["swing"] += (np.minimum(square * slots["acts"], 4 * floors(model, scene, slots) ** 2) - slots["swing"]) / 2
    lag = after.x[n::3] - slots["smooth"]
    slots["smooth"] += lag * np.clip(
        (lag / (priors.SUDDEN * floor)) ** 2 + (slots["onset"] == scene.time), priors.SMOOTHEST, 1
    )
    return slots


def _follow_mirror(model: Model, update: Update, seen: Floats, slots: Slots) -> Bank:
    after, floor = update.after, model.faults.floor[slots["fault"]]
    if not some(accused := after.effects(model) != 0):
        return after.mirror
    before, now = after.slots["smooth"] / floor, slots["smooth"] / floor
    fade = (before * now + 1).dot(accused) / np.maximum((now**2 + 1).dot(accused), 1)
    return _follow_bank(model, update, seen, after.mirror, model.faults.courses[:, model.fakes], fade.clip(-4, 4)[None])


def _follow_concert(model: Model, update: Update, seen: Floats) -> float:
    effect = seen[:, update.after.sizes].dot(update.after.pattern(len(model.sensors)))
    if (precision := float(np.vdot(effect, effect))) < 1:
        return 0
    surprise = min(float(np.sum(update.innovation.dot(effect) ** 2)) / precision, priors.CORE**2)
    grown = update.after.concert * float(np.exp(priors.CONCERT_LEARNING * (surprise - 1.2)))
    return min(max(grown, priors.CONCERT_CALMEST / precision), 1 / HORIZON)


def finish(model: Model, scene: Scene, update: Update) -> Explanation:
    """The explanation with its bank and its slots brought up to date."""
    after, seen = update.after, update.whiten.dot(update.H)
    bank = _follow_bank(model, update, seen, after.bank, model.faults.courses, FADE[: len(after.bank.score), None])
    if not len(after.slots):
        return replace(after, bank=bank)
    slots, concert = _follow_slots(model, scene, update, seen), _follow_concert(model, update, seen)
    done = replace(after, bank=bank, slots=slots, mirror=_follow_mirror(model, update, seen, slots), concert=concert)
    over = after.slots["gap"] & (after.slots["liveliness"] == 0)
    return done.closed(over) if some(over) else done
