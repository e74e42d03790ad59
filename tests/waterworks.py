"""A small pumped network with daily demand, as a utility's history."""

import numpy as np

from stillwell.files.tables import write_readings

TAGS = ("level", "flow", "pressure", "demand", "spare", "pump")
START = 1_735_689_600


def history(length, seed=0, weak_from=None):
    """Hourly. The pump starts at 2 m and stops at 4 m, at any minute of the hour."""
    rng, level, pump, rows = np.random.default_rng(seed), 3.0, 0.0, []
    for hour in range(length):
        demand = 20 + 8 * np.sin(2 * np.pi * hour / 24) + rng.normal(0, 1)
        strength = 0.6 if weak_from is not None and hour >= weak_from else 1
        flow = pump * strength * (55 - 2 * level)
        rows.append([level, flow, 30 + level + 0.2 * flow - 0.1 * demand, demand, 0, pump])
        for _ in range(12):
            level += (pump * strength * (55 - 2 * level) - demand) * 0.001
            pump = 1.0 if level < 2 else 0.0 if level > 4 else pump
    values = np.array(rows)
    values[:, :4] += rng.normal(0, [0.01, 0.1, 0.03, 0.1], (length, 4))
    return values.round(2)


def export(path, values, tags=TAGS, period=3600):
    write_readings(path, tags, (), ((START + period * t, row) for t, row in enumerate(values)))
    return path


TOWN = ("upper", "lower", "duty", "booster", "outlet", "suction", "street", "hill", "ph", "duty_on", "booster_on")


def town(length, seed=0, demand=1.0, speed=1.0, leak_from=None, stuck=None, fooled_from=None, shift=0.0):
    """Every 15 minutes. A pump on a quadratic curve fills one tank, and a booster lifts from that to another.

    Nothing checks the pH. `leak_from` opens a burst at the lower tank, and `stuck` holds the booster off for some rows.
    From `fooled_from` the booster is blind to its level. `shift` moves both pumps' start and stop levels.
    That, the `demand` and the duty pump's `speed` may each have a value for every row.
    """
    rng, level, on, slow, ph, rows = np.random.default_rng(seed), np.array([3.0, 3.0]), np.zeros(2), np.zeros(2), 0, []
    demand, speed, shift = (np.broadcast_to(each, length) for each in (demand, speed, shift))
    for t in range(length):
        slow, ph = 0.97 * slow + rng.normal(0, 0.015, 2), 0.995 * ph + rng.normal(0, 0.01)
        drawn = demand[t] * np.array([9, 14]) * (1 + 0.35 * np.sin(2 * np.pi * t / 96 + np.array([0, 1])) + slow)
        wanted = np.where(level < 2 + shift[t], 1, np.where(level > 4 + shift[t], 0, on))
        on = np.where([t >= (fooled_from or length), False], on, wanted) * [t not in (stuck or ()), 1]
        duty = on[1] * np.sqrt((48 * speed[t] ** 2 - 30 - level[1]) / 0.005)
        booster = on[0] * np.sqrt((34 - 25 - level[0] + level[1]) / 0.015)
        net = np.array([booster, duty - booster - 25 * (t >= (leak_from or length))]) - drawn
        heads = [
            30 + level[1] + 0.001 * duty**2,
            level[1] - 0.0015 * booster**2,
            *(20 + level - 0.001 * drawn**2)[::-1],
        ]
        rows.append([*level, duty, booster, *heads, 7.2 + ph, *on[::-1]])
        level = np.clip(level + net / [150, 300], 0, 6)
    values = np.array(rows)
    noise = rng.normal(0, [0.01, 0.01, 0.3, 0.15, 0.04, 0.04, 0.04, 0.04, 0.01], (length, 9))
    values[:, :9] += noise * (values[:, :9] != 0)
    return values.round(2)


DISTRICT = ("level", "lift", "suction", "delivery", "inlet", "outlet", "street", "far", "transfer", "pump")


def utility(districts, length, seed=0):
    """Tags and values, every five minutes, of a ring of districts. Each has a pump, and a tank that feeds the next.

    The seed draws the weather, and not the plant. The tags come in no order.
    """
    made, rng = np.random.default_rng(districts), np.random.default_rng([seed, 1])
    base, area, phase, low, loss = (
        made.uniform(*ends, districts) for ends in ((15, 40), (150, 400), (-0.5, 0.5), (1.5, 2.5), (0.5, 1.5))
    )
    level, on, mood, rows = rng.uniform(2.5, 3.5, districts), np.zeros(districts), np.zeros(districts), []
    for t in range(length):
        on = np.where(level < low, 1, np.where(level > low + 2, 0, on))
        mood = 0.98 * mood + 0.03 * rng.standard_normal(districts)
        demand = base * (1 + 0.4 * np.sin(2 * np.pi * t / 288 + phase)) * np.exp(mood)
        lift, transfer = on * base * (2.8 - 0.1 * level), 3 * (level - np.roll(level, -1))
        inlet, drop, head = lift - 0.1 * demand, loss * (demand / base) ** 2, loss * (lift / base) ** 2
        street, delivery = 30 + level - drop, 50 + level + head / 2
        rows.append([level, lift, 6 - head / 3, delivery, inlet, demand, street, street - 5 - drop, transfer, on])
        level = level + 0.3 * (inlet - demand - transfer + np.roll(transfer, 1)) / area
    values, noise = np.array(rows), np.array([0.01, 0.3, 0.03, 0.03, 0.3, 0.2, 0.03, 0.03, 0.1, 0])[:, None]
    values += noise * rng.standard_normal(values.shape) * (values != 0)
    tags, order = [f"{name}_{k}" for name in DISTRICT for k in range(districts)], made.permutation(10 * districts)
    return [tags[k] for k in order], values.reshape(length, -1)[:, order].round(3)
