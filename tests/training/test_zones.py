"""A large plant is learned in zones. Here the zones are made small, so that the plant can be."""

import asyncio
import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import tomli_w

import waterworks
from fieldwork import Gateway, register
from helpers import eventually, judge, refusal, stillwell
from stillwell.core.values import AlarmKind, Quality
from stillwell.detectors.learned.detector import LearnedDetector
from stillwell.detectors.learned.drift import drifting
from stillwell.detectors.learned.zones import zones_of
from stillwell.files.tables import columns
from stillwell.reports.evidence import alarm_event
from stillwell.service import daemon as service
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector
from stillwell.storage.recording import Recording, parse_recording, recording_json
from stillwell_sim.bench.children import free_address
from stillwell_training.commands import bundling
from stillwell_training.fit import zoning
from stillwell_training.history import cleaning as history
from stillwell_training.history.cleaning import Cleaned

LEARNED = 1200
TAGS, VALUES = waterworks.utility(4, LEARNED + 400)


@pytest.fixture(scope="module")
def zoned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zones")
    with pytest.MonkeyPatch.context() as patch:
        for module, name, value in ((bundling, "MOST_WHOLE", 20), (zoning, "MOST_OWN", 12), (bundling, "REHEARSED", 1)):
            patch.setattr(module, name, value)
        path = waterworks.export(folder / "history.csv", VALUES[:LEARNED], TAGS, 300)
        assert "That count is from 1 of its" in stillwell("learn", path, "--out", folder / "bundle").output
    return read_bundle(folder / "bundle")


def later(bundle, length=60):
    return columns(VALUES[LEARNED:][:length], TAGS, bundle.model.tags)


def test_zones_keep_what_belongs_together():
    tags, values = waterworks.utility(40, 2016)
    plant = Cleaned(300, tuple(tags), (), values, np.zeros(400), 0, np.zeros(400), {}, {}, {}, 300 * np.arange(2016.0))
    pools = zoning.find_zones(plant)
    assert sorted(np.concatenate([pool.tags[pool.turn == 0] for pool in pools])) == list(range(400))
    assert max(len(pool.tags) for pool in pools) <= 1.5 * zoning.MOST_OWN + zoning.MOST_BORROWED
    shares = [Counter(tags[k].split("_")[1] for k in pool.tags[pool.turn == 0]) for pool in pools]
    assert np.mean([max(share[str(district)] for share in shares) for district in range(40)]) > 8.5


def test_each_zone_has_all_of_the_evidence_about_its_own_tags(zoned):
    model, zones = zoned.model, zones_of(zoned.model)
    assert len(zones) > 2
    assert not all(zone.own.all() for zone in zones)
    for part, tags, own in zones:
        for k in np.flatnonzero(own):
            assert tags[part.witnesses(k)].tolist() == model.witnesses(tags[k]).tolist()


def test_a_lie_at_an_edge_is_named_and_corrected_and_outlives_a_restart(zoned):
    model, values, detector = zoned.model, later(zoned), load_detector(zoned)
    borrowed = {model.tags[k] for zone in zones_of(model) for k in zone.tags[~zone.own]}
    liar = min(tag for tag in borrowed if tag.startswith("level"))
    values[30:, k := model.tags.index(liar)] += 1
    verdicts = judge(detector, values[:50])
    assert (verdicts[29].alarms, verdicts[29].quality) == ((), Quality.GOOD)
    last, (alarm,) = verdicts[-1], verdicts[-1].alarms
    assert (last.suspects, alarm.onset) == ((liar,), 30 * 300)
    np.testing.assert_allclose(last.corrected, later(zoned)[49, : len(model.sensors)], atol=0.1)
    np.testing.assert_array_equal(last.sample.values, values[49])
    assert liar in alarm_event("raised", alarm, detector, last, {})["tags"][0]["relations"][0]

    saved = parse_recording(recording_json(Recording("", zoned.tuning.rule, (), detector.snapshot(), [])))
    twin, fresh = load_detector(zoned), load_detector(zoned)
    twin.resume(saved.memory)
    fresh.restart(last.alarms)
    ours, theirs, restarted = (judge(each, values[50:], start=50)[-1] for each in (detector, twin, fresh))
    np.testing.assert_array_equal(ours.estimate, theirs.estimate)
    assert (restarted.suspects, restarted.alarms[0].onset, restarted.kept[k]) == ((liar,), alarm.onset, False)
    detector.release([liar])
    assert detector.alarms == ()


def test_the_plant_is_blind_only_when_every_zone_is_dark(zoned):
    values, first = later(zoned), zones_of(zoned.model)[0]
    values[20:, first.tags] = values[40:] = np.nan
    verdicts = judge(load_detector(zoned), values)
    assert [[alarm.kind for alarm in verdicts[t].alarms] for t in (39, 59)] == [[], [AlarmKind.BLIND]]


def test_a_drift_is_found_in_its_zone(zoned):
    values, k = later(zoned, 400), zoned.model.tags.index("street_2")
    values[:, k] += np.linspace(0, 0.5, 400)
    drift = next(drift for drift, _ in drifting(zoned.model, values) if drift.sensor == k)
    assert drift.size == pytest.approx(0.5, rel=0.3)


def test_zones_that_miss_a_tag_are_refused(zoned, tmp_path):
    bundling.write_bundle(tmp_path, replace(zoned.model, zones=zoned.model.zones[1:]), zoned.tuning, {}, 0, {})
    assert "zones: must have each tag once" in refusal("compare", tmp_path, zoned.folder)


def test_too_many_tags_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MOST_TAGS", 39)
    path = waterworks.export(tmp_path / "history.csv", VALUES[:400], TAGS, 300)
    assert "has 40 tags, and the limit is 39" in refusal("learn", path, "--out", tmp_path / "bundle")


async def test_the_field_is_polled_while_a_large_plants_step_is_under_way(zoned, tmp_path, monkeypatch):
    step, resumed, stepping = LearnedDetector.step, threading.Event(), threading.Event()

    def held(detector, sample):
        stepping.set()
        assert resumed.wait(30)
        return step(detector, sample)

    monkeypatch.setattr(service, "MOST_IN_LOOP", 20)
    async with Gateway() as gateway:
        tags = {tag: register("d", k) for k, tag in enumerate(zoned.model.tags)}
        site = {
            "name": "large",
            "bundle": str(zoned.folder),
            "speed": 6000,
            "modbus": {"d": gateway.device()},
            "tags": tags,
        }
        (tmp_path / "site.toml").write_text(tomli_w.dumps(site | {"publish": {"http": str(free_address())}}))
        daemon = service.Service(tmp_path / "site.toml")
        monkeypatch.setattr(LearnedDetector, "step", held)
        running = asyncio.create_task(daemon.run(asyncio.Event(), False))
        assert await asyncio.to_thread(stepping.wait, 30)
        asked = len(gateway.requests)
        await asyncio.to_thread(eventually, lambda: len(gateway.requests) > asked + 3)
        running.cancel()
        resumed.set()
        await asyncio.wait([running])
    assert (running.cancelled(), daemon._board.samples) == (True, 1)
