import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stillwell.files.totals import Totalizer


def rates(totals, scale=1):
    return np.array(list(map(Totalizer(1800, scale).rate, np.array(totals, float).tolist())))


@given(st.integers(0, 999), st.sampled_from([2**16, 10**5, 2**32]), st.sampled_from([1, 0.1]))
def test_every_rate_is_right_or_unknown_through_wraps_resets_zeros_and_dips(seed, modulus, scale):
    rng = np.random.default_rng(seed)
    steps = rng.integers(20, 40, 200) * (np.arange(200) % 50 < 40)
    totals = (modulus - 2000.5 + steps.cumsum()) % modulus
    totals[150:] += 7 - totals[150]
    totals[rng.integers(100, 145)] = rng.choice([0, 1, math.nan])
    totals[30:33] = 0
    found = rates(totals * scale, scale)
    assert np.isnan(found).sum() <= 8
    assert np.allclose(found[~np.isnan(found)], 2 * scale * steps[~np.isnan(found)], atol=1e-5)


def test_a_wrap_costs_no_sample_and_a_reset_one():
    assert rates([65510, 65520, 65530, 4, 14])[1:].tolist() == [20] * 4
    assert np.array_equal(rates([500, 510, 520, 3, 13]), [math.nan, 20, 20, math.nan, 20], equal_nan=True)
