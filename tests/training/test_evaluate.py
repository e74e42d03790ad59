"""Each experiment runs to its report, at the least effort."""

import pytest

from helpers import TANKS, stillwell

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.mark.parametrize(
    ("command", "row"),
    [(["paper"], "MLP1"), (["platoon"], "ACC"), (["adversary", TANKS], "masked"), (["kinds", TANKS], "NNEC")],
)
def test_an_experiment_gives_its_table_and_its_report(tmp_path, command, row):
    done = stillwell("evaluate", *command, "--out", tmp_path, "--effort", 0.01)
    assert done.exit_code == 0, done.output
    assert row in done.stdout
    assert row in (tmp_path / f"{command[0]}.html").read_text()
