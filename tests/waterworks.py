"""A small pumped network with daily demand, as a utility's history."""

import numpy as np

from stillwell.formats.tables import write_readings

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


def export(path, values, tags=TAGS):
    write_readings(path, tags, ((START + 3600 * hour, row) for hour, row in enumerate(values)))
    return path
