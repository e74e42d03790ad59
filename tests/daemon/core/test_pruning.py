from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import columns
from stillwell.core.pruning import Rule, paper_ranking, prune, safe_count_distribution, trust_integer
from stillwell.detectors.given.linear import observed_rank
from stillwell_sim.plants.tanks import tanks_model

MODEL = tanks_model()
EVERY = np.ones(40, bool)
SNAPSHOT = np.eye(40) - MODEL.C @ np.linalg.pinv(MODEL.C)  # the precision that one sample gives, with no dynamics
chances = st.lists(st.floats(0, 1), min_size=1, max_size=8).map(np.array)


def enumerated(p):
    distribution = np.zeros(len(p) + 1)
    for outcome in product((0, 1), repeat=len(p)):
        distribution[sum(outcome)] += np.where(outcome, p, 1 - p).prod()
    return distribution


@given(chances)
def test_equation_28_matches_enumeration(p):
    assert safe_count_distribution(p) == pytest.approx(enumerated(p), abs=1e-12)


@pytest.mark.parametrize("seed", range(40))
def test_equation_27_is_the_largest_count_that_is_reliable(seed):
    rng = np.random.default_rng(seed)
    p, reliability = rng.uniform(0.3, 1, rng.integers(1, 9)), rng.uniform(0.05, 0.99)
    distribution = enumerated(p)
    assert trust_integer(p, reliability) == max(k for k in range(len(p) + 1) if distribution[k:].sum() >= reliability)


def test_claim_37_is_false():
    p = np.full(30, 0.95)
    ranked, count = paper_ranking(p, p, np.ones(30, bool), 0.9)
    assert count == 27
    assert p[ranked[:count]].prod() == pytest.approx(0.25, abs=0.005)


def test_the_papers_rule_keeps_every_tank_observed():
    confidence = np.where(MODEL.C[:, 9] != 0, 0.55, 0.75)
    safe = np.full(40, 0.99)
    ranked, count = paper_ranking(safe, confidence, EVERY, 0.9)
    assert observed_rank(MODEL.A, MODEL.C[ranked[:count]]) < 10
    kept = prune(Rule.PAPER, safe, confidence, EVERY, SNAPSHOT)
    assert observed_rank(MODEL.A, MODEL.C[kept]) == 10
    assert count < kept.sum() <= count + 2


def by_risk(doubted, chance):
    safe = np.full(40, 0.999)
    safe[doubted] = chance
    return prune(Rule.RISK, safe, np.ones(40), EVERY, SNAPSHOT)


def test_the_risk_rule_drops_a_doubtful_sensor_only_while_others_can_stand_in():
    assert np.flatnonzero(~by_risk(columns(MODEL, "L4"), 0.7)).tolist() == columns(MODEL, "L4")
    last_tank = np.flatnonzero(MODEL.C[:, 9])
    assert 0 < by_risk(last_tank, 0.7)[last_tank].sum() < len(last_tank)
    assert not by_risk(last_tank, 0.2)[last_tank].any()
    assert by_risk(slice(None), 0.95).all()
