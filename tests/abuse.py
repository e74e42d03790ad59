"""What can be done to a plant's readings, and what must hold of the verdicts whatever it is."""

import numpy as np

from stillwell.core.values import Quality


def abused(values, model, rng, start, end):
    """Several things happen to random tags, each over a random part of those rows."""
    values, m = values.copy(), len(model.sensors)
    for kind in rng.integers(8, size=4):
        rows = slice(*np.sort(rng.choice(np.arange(start, end + 1), 2, replace=False)))
        sensor, tag, size = (
            rng.integers(m),
            rng.integers(len(model.tags)),
            rng.choice([-1, 1]) * 10 ** rng.uniform(0.5, 3),
        )
        match kind:
            case 0:
                values[rows, rng.random(len(model.tags)) < rng.choice([0.3, 1])] = np.nan
            case 1:
                values[rows.start, tag] = rng.choice([9999, -1e11, 1e14, 3.4e38, np.inf])
            case 2:
                values[rows, sensor] = rng.choice([0, -9999, 65535])
            case 3:
                values[rows, sensor] = values[rows.start, sensor]
            case 4:
                values[rows, sensor] += size * model.unit[sensor]
            case 5:
                values[rows, sensor] += np.linspace(0, size * model.unit[sensor], rows.stop - rows.start)
            case 6:
                values[rows, sensor] += rng.normal(0, abs(size) * model.unit[sensor], rows.stop - rows.start)
            case 7:
                values[rows, sensor] *= -1
    return values


def assert_finite_or_unknown(verdicts):
    for verdict in verdicts:
        known, sensors = verdict.qualities != Quality.UNAVAILABLE, verdict.sensor_qualities
        assert np.isfinite([verdict.estimate[known], verdict.sd[known]]).all()
        assert np.isfinite(verdict.corrected[sensors != Quality.UNAVAILABLE]).all()
        assert np.isfinite(verdict.bound[sensors == Quality.GOOD]).all()
        assert not np.isinf([*verdict.estimate, *verdict.expected, *verdict.bound, *verdict.corrected]).any()
        assert np.isfinite(verdict.fit)


def beyond_bound(verdicts, honest):
    """The share of the good corrected values that are further than their bound from the honest reading."""
    good = np.array([verdict.sensor_qualities == Quality.GOOD for verdict in verdicts])
    errors = np.abs([verdict.corrected for verdict in verdicts] - honest[:, : good.shape[1]])
    return (errors > [verdict.bound for verdict in verdicts])[good].mean()
