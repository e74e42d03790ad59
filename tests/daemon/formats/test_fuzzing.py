"""A moment of what tests/benchmarks/fuzz.py does for minutes."""

import random

import pytest

from fuzzing import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_spoilt_input_gives_a_result_or_a_clear_error(name, tmp_path):
    trial = TARGETS[name](tmp_path)
    for seed in range(15 if name == "recordings" else 150):
        trial(random.Random(seed))
