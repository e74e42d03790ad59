import csv
from types import SimpleNamespace

import numpy as np
import pytest

from helpers import TANKS, refusal, stillwell
from stillwell.config.policy import read_advisor
from stillwell.core.advice import Advice, Advisor, Policy
from stillwell.core.values import Quality
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector
from stillwell_sim.plants.built_in import BUNDLES
from stillwell_training.commands.game import PLANS, Costs, Rates, equilibrium, payoffs, solve
from stillwell_training.experiments.platoon import LENGTH, ONSET, drive


def costs(damage, fallback, gain, effort):
    return Costs(defender={"damage": damage, "fallback": fallback}, attacker={"gain": gain, "effort": effort})


def test_a_game_solved_on_paper():
    # The defender must be indifferent after a report: 0.9 a (10 - 1) = 0.1 (1 - a), so a = 1/82.
    # The attacker must be indifferent: 4 (1 - 0.9 f) = 1, so it falls back with f = 5/6.
    game = costs(10, 1, 4, 1), Rates(0.9, 0.1)
    attacks, plans = equilibrium(*game)
    assert attacks == pytest.approx([81 / 82, 1 / 82])
    assert plans @ PLANS == pytest.approx([5 / 6, 0])
    policy = solve(*game, "")
    assert (policy.on_report, policy.on_silence) == (Advice.FALLBACK, Advice.PRIMARY)
    assert policy.reasons["cost_at_equilibrium_without_attack"] == pytest.approx(0.1 * 5 / 6)
    assert policy.reasons["cost_of_advice_without_attack"] == pytest.approx(0.1)


def test_a_fallback_dearer_than_the_damage_is_never_advised():
    assert solve(costs(1, 5, 4, 1), Rates(0.9, 0.1), "").on_report is Advice.PRIMARY


@pytest.mark.parametrize("seed", range(100))
def test_neither_player_gains_by_deviating(seed):
    rng = np.random.default_rng(seed)
    game = costs(*10 ** rng.uniform(-1, 6, 4)), Rates(rng.uniform(0.5, 0.999), 10 ** rng.uniform(-5, -0.5))
    (attacker, defender), (attacks, plans) = payoffs(*game), equilibrium(*game)
    assert (attacker @ plans).max() <= attacks @ attacker @ plans + 1e-9 * np.abs(attacker).max()
    assert (attacks @ defender).max() <= attacks @ defender @ plans + 1e-9 * np.abs(defender).max()


def test_advice_falls_back_at_once_and_dwells_before_it_returns():
    advisor = Advisor(Policy(Advice.FALLBACK, Advice.PRIMARY, dwell_s=3), period_s=1)
    qualities = {"?": Quality.UNAVAILABLE}
    verdicts = [
        SimpleNamespace(attack_alarm=c == "!", quality=qualities.get(c, Quality.GOOD)) for c in "??..!.!.....?...."
    ]
    assert "".join(advisor.step(verdict)[0] for verdict in verdicts) == "ffppffffffppffffp"


def test_the_dwell_outlives_a_restart():
    advisor = Advisor(Policy(Advice.FALLBACK, Advice.PRIMARY, dwell_s=10), period_s=1)
    advisor.resume(seconds_since_cause=6)
    quiet = SimpleNamespace(attack_alarm=False, quality=Quality.GOOD)
    assert "".join(advisor.step(quiet)[0] for _ in range(5)) == "fffpp"


def test_advice_is_absent_unless_costs_are_given_and_is_tied_to_its_bundle(tmp_path):
    stillwell("sim", "--seconds", 1, "--record", tmp_path / "run.csv")
    command = ["replay", TANKS, tmp_path / "run.csv", "--out", tmp_path / "out"]
    assert "another bundle" in refusal(*command, "--policy", BUNDLES / "platoon-policy.json")
    assert (
        "after a report"
        in stillwell("advise", TANKS, BUNDLES / "platoon-costs.toml", "--out", tmp_path / "p.json").stdout
    )
    for options, expected in (([], [None, None]), (["--policy", tmp_path / "p.json"], ["fallback", "primary"])):
        stillwell(*command, *options)
        rows = list(csv.DictReader((tmp_path / "out/run.csv").read_text().splitlines()))
        assert [rows[0].get("advice"), rows[-1].get("advice")] == expected


@pytest.mark.slow
def test_a_boiling_frog_wrecks_the_platoon_unless_it_takes_the_advice():
    bundle = read_bundle(BUNDLES / "platoon")
    defence = load_detector(bundle), read_advisor(BUNDLES / "platoon-policy.json", bundle).policy
    lie = np.zeros((LENGTH, len(bundle.model.sensors)))
    assert drive([1], lie, *defence).fallback < 0.01
    lie[ONSET:, bundle.model.sensors.index("heard_speed3_2")] = np.linspace(0, 4, LENGTH - ONSET)
    assert drive([1], lie).collided
    assert drive([1], lie, *defence).gaps.min() > 4
