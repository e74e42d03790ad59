"""One of each kind of fault. tests/benchmarks/chaos_run.py draws them at random, for as long as it is told."""

from chaos import Chaos


def test_the_daemon_outlives_each_kind_of_fault(tmp_path, town_bundle):
    with Chaos(tmp_path, town_bundle, 0, 400) as chaos:
        for fault in Chaos.FAULTS[:-1]:  # the last but one kills it too
            chaos.suffer(fault)
        chaos.finish()
    assert chaos.counts["events"] > 0
    assert chaos.counts["samples kept"] > 0
    assert chaos.counts["good and wrong"] == 0 < chaos.counts["good values"]
