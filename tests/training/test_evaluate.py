"""Each experiment runs to its report, on the smallest grid and in this process."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import waterworks
from helpers import TANKS, refusal, stillwell
from stillwell_training.experiments import adversary, attackers, kinds, paper, platoon, running
from stillwell_training.networks.pipeline import Trainer


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Gives the cells of the printed row that starts with some text."""
    monkeypatch.setattr(running, "workers", lambda: ThreadPoolExecutor(1))
    monkeypatch.setattr(attackers, "ROUNDS", 1)

    def run(name, *arguments, module=None, **constants):
        for key, value in constants.items():
            monkeypatch.setattr(module, key, value)
        done = stillwell("evaluate", name, *arguments, "--out", tmp_path, "--effort", 0.001)
        assert done.exit_code == 0, done.output
        assert "<table" in (tmp_path / f"{name}.html").read_text()
        rows = [re.split(r"  +", line.strip()) for line in done.stdout.splitlines()]
        return lambda *start: next(row[len(start) :] for row in rows if tuple(row[: len(start)]) == start)

    return run


@pytest.mark.slow
def test_in_the_paper_s_loop_the_oracle_keeps_only_safe_sensors(evaluate, monkeypatch):
    monkeypatch.setattr(Trainer, "train", lambda self: self)  # the package's networks will do
    row = evaluate("paper", module=paper, COUNTS=range(10, 11), MLP_SEEDS=1, GENERATOR_STEPS=150)
    assert (row("oracle")[2], row("unprotected (everything is safe)")[2]) == ("100.0 ± 0.0", "75.0 ± 0.0")
    assert row("Stillwell")


def test_the_platoon_is_always_in_fallback_only_under_that_defence(evaluate):
    row = evaluate("platoon", module=platoon, ONSET=30, LENGTH=100)
    assert (row("greedy", "always ACC")[3], row("greedy", "no defence")[3]) == ("100.00%", "0.00%")


def test_a_gross_lie_is_caught_however_it_is_planned(evaluate):
    grid = {"COUNTS": (4,), "HARMS": (25,), "SEARCH_STEPS": 1, "timing": lambda _: (24, 100)}
    row = evaluate("adversary", TANKS, module=adversary, **grid)
    assert [float(row(each.value, "both")[0]) for each in attackers.Attacker] == [1] * 4


def test_the_kinds_are_told_and_the_codings_compared(evaluate):
    row = evaluate("kinds", TANKS, module=kinds, RECIPES=[kinds.Recipe(), kinds.Recipe(True, True, True)])
    assert row("frozen")[3] == "1"
    assert float(row("softmax")[0]) > float(row("softmax")[2])


def test_corrections_are_measured_on_held_out_history(evaluate, town_bundle, tmp_path):
    assert "add --history" in refusal("evaluate", "corrections", town_bundle.folder)
    history = waterworks.export(tmp_path / "later.csv", waterworks.town(20 * 96, 3), waterworks.TOWN, 900)
    assert int(evaluate("corrections", town_bundle.folder, "--history", history)("all")[-1].rstrip("%")) > 30
