import numpy as np
import pytest

from stillwell.field.timeline import Alignment


def test_a_timestamp_that_has_stopped_is_not_a_new_skew():
    clocks = Alignment(1, wait=0.5, stamped=True)
    placed = [clocks.place("topic", 100, now) for now in np.arange(100, 130, 0.2)]
    assert set(placed[10:]) == {None}


def test_a_first_reading_that_was_held_up_does_not_shift_the_rest():
    counters = Alignment(0.01, wait=25, stamped=False)
    counters.place("near", 0, 1009.4, 2**16)
    for scan in range(10, 60):
        placed = counters.place("near", scan, 1000.4 + scan, 2**16), counters.place("far", scan, 1000.6 + scan, 2**16)
    assert placed == pytest.approx((1059, 1059))


def test_one_counter_that_runs_ahead_moves_no_other():
    counters = Alignment(0.01, wait=25, stamped=False)
    for scan in range(300):
        honest = counters.place("honest", scan, 1000.4 + scan, 2**16)
        counters.place("forged", scan + 20, 1000.5 + scan, 2**16)
        assert honest == pytest.approx(1000 + scan)


@pytest.mark.parametrize("delay", [0, 9])
def test_a_clock_that_is_set_right_is_believed_at_once(delay):
    clocks = Alignment(0.01, wait=25, stamped=True)
    for scan in range(1000, 1300):
        placed = clocks.place("topic", scan + 360_000, scan + 0.2 + delay)
    assert placed == pytest.approx(scan + delay)
    assert clocks.place("topic", 1300, 1300.2 + delay) == pytest.approx(1300)


@pytest.mark.parametrize("rate", [0.99, 1.01])
def test_a_drifting_counter_keeps_reaching_samples_that_are_open(rate):
    counters = Alignment(1, wait=0.5, stamped=False)
    placed = [counters.place("rtu", int(poll * rate + 0.5), 1000.004 + poll, 2**16) for poll in range(1000)]
    on_time = [position == pytest.approx(1000 + poll) for poll, position in enumerate(placed)]
    assert np.mean(on_time) > 0.95
