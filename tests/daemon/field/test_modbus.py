"""Ordinary Modbus faults, each of which looks like false data unless it is handled."""

import asyncio
import random
from itertools import count

import numpy as np
import pytest

from fieldwork import Gateway, acquiring, register, site_and_model
from helpers import program
from stillwell.commands.probe.command import probe
from stillwell.config.tags import parse_tag
from stillwell.core.values import Status
from stillwell_sim.bench.children import Child

OK, MISSING, FAULT, LOST, UNCERTAIN = Status


def only_right_values(samples, expected):
    values = np.array([sample.values for sample in samples])
    return bool(((values == expected) | np.isnan(values)).all())


async def test_an_unplugged_device_goes_missing_then_lost_and_comes_back():
    async with Gateway() as gateway, acquiring({"a": register("d", 5)}, modbus={"d": gateway.device()}) as samples:
        await samples.statuses(OK)
        gateway.script = lambda *_: "silent"
        assert np.isnan((await samples.statuses(MISSING)).values).all()
        await samples.statuses(LOST)
        gateway.script = lambda *_: None
        assert (await samples.statuses(OK)).values == [1005]
    assert np.diff([sample.time for sample in samples]) == pytest.approx(0.05, abs=1e-4)


async def test_a_stopped_counter_makes_the_old_values_missing():
    counter = {"table": "input", "address": 0, "type": "uint16"}
    async with Gateway() as gateway:
        scans = count()
        gateway.script = lambda *_: [next(scans), 7]
        async with acquiring({"a": register("d", 1)}, modbus={"d": gateway.device(counter=counter)}) as samples:
            await samples.statuses(OK)
            gateway.script = lambda *_: [60_000, 7]
            await samples.statuses(MISSING)
            assert all(sample.status != OK for sample in await samples.more(10))
            await samples.statuses(FAULT)


async def test_a_restless_device_that_repeats_itself_is_frozen_without_a_counter():
    async with Gateway() as gateway:
        gateway.script = lambda *_: random.sample(range(1, 9999), 3)
        tags = {name: register("d", i) for i, name in enumerate("abc")}
        async with acquiring(tags, period_s=0.01, modbus={"d": gateway.device()}) as samples:
            await samples.until(lambda _: len(gateway.requests) > 50)
            gateway.script = lambda *_: [1, 2, 3]
            await samples.statuses(FAULT, FAULT, FAULT)
        async with acquiring(tags, faulty="abc", modbus={"d": gateway.device()}) as after_a_restart:
            await after_a_restart.statuses(FAULT, FAULT, FAULT)
            assert not any(OK in sample.status for sample in after_a_restart)
            gateway.script = lambda *_: random.sample(range(1, 9999), 3)
            await after_a_restart.statuses(OK, OK, OK)


@pytest.mark.parametrize("rtu", [False, True])
async def test_a_late_reply_is_never_another_tags_value(rtu):
    tags = {"a": register("d", 1), "b": register("d", 50), "c": register("d", 90)}
    async with Gateway(rtu) as gateway, acquiring(tags, modbus={"d": gateway.device(timeout_s=0.15)}) as samples:
        for late in (0.18, 0.36, 0.48, 0.6, 0.9):
            await samples.statuses(OK, OK, OK)
            delays = [late]
            gateway.delay = lambda _u, _f, address, _c, delays=delays: (
                delays.pop() if delays and address == 50 else 0.004
            )
            await samples.statuses(MISSING, MISSING, MISSING)
        await samples.statuses(OK, OK, OK)
    assert only_right_values(samples, [1001, 1050, 1090])


async def test_a_dead_unit_does_not_stall_the_others_on_its_gateway():
    async with Gateway() as gateway:
        gateway.script = lambda unit, *_: "silent" if unit == 1 else None
        units = {"dead": gateway.device(1), "live": gateway.device(2)}
        async with acquiring({"a": register("dead", 0), "b": register("live", 0)}, modbus=units) as samples:
            await samples.statuses(LOST, OK)
            gateway.requests.clear()
            await samples.more(40)
    dead, live = (sum(unit == each for unit, *_ in gateway.requests) for each in (1, 2))
    assert dead <= 3 < live


async def test_requests_keep_to_the_cap_and_split_between_values():
    tags = {f"t{i}": register("d", 2 * i, type="uint32") for i in range(4)}
    async with Gateway() as gateway, acquiring(tags, modbus={"d": gateway.device(max_registers=5)}) as samples:
        sample = await samples.statuses(OK, OK, OK, OK)
    assert set(gateway.requests) == {(1, 4, 0, 4), (1, 4, 4, 4)}
    assert sample.values[2] == 1004 * 65536 + 1005


async def test_a_refused_register_costs_only_its_own_tag_and_is_named(caplog):
    tags = {"a": register("d", 0), "absent": register("d", 1), "c": register("d", 2), "far": register("d", 4)}
    async with Gateway() as gateway:
        gateway.script = lambda _, address, n: 2 if {1, 3} & set(range(address, address + n)) else None
        async with acquiring(tags, modbus={"d": gateway.device()}) as samples:
            await samples.statuses(OK, FAULT, OK, OK)
    assert "absent: Modbus exception 2" in caplog.text
    assert not any(address <= 3 < address + n for _, _, address, n in gateway.requests)


@pytest.mark.parametrize("reply", [[1], [1, 2, 3], 6], ids=["short", "long", "busy"])
async def test_a_wrong_reply_is_missing_data(reply):
    tags = {"a": register("d", 0), "b": register("d", 1)}
    async with Gateway() as gateway, acquiring(tags, modbus={"d": gateway.device()}) as samples:
        await samples.statuses(OK, OK)
        gateway.script = lambda *_: reply
        await samples.until(lambda _: samples.acquisition.dropped()["bad_reply"] > 3)
    assert only_right_values(samples, [1000, 1001])
    assert not any(FAULT in sample.status for sample in samples)


async def test_modicon_references_reach_all_four_tables():
    places = {"coil": "00002", "discrete": "10001", "input": "30003", "holding": "40001"}
    tags = {name: {"device": "d", "modicon": place} for name, place in places.items()}
    tags["input"] |= {"bit": 1}
    tags["holding"] |= {"type": "int16", "scale": 0.5, "offset": 1}
    async with Gateway() as gateway, acquiring(tags, modbus={"d": gateway.device()}) as samples:
        assert (await samples.statuses(OK, OK, OK, OK)).values.tolist() == [1, 0, 1, 501]
    assert set(gateway.requests) == {(1, 1, 1, 1), (1, 2, 0, 1), (1, 4, 2, 1), (1, 3, 0, 1)}


async def test_sentinels_and_non_finite_values_are_faults():
    tags = {"a": register("d", 0, type="int16", scale=0.1, sentinels=[-32768]), "b": register("d", 1, type="float32")}
    async with Gateway() as gateway, acquiring(tags, modbus={"d": gateway.device()}) as samples:
        gateway.script = lambda *_: [0x8000, 0x7F80, 0]
        await samples.statuses(FAULT, FAULT)


async def test_a_gateway_gets_one_connection_one_request_at_a_time_and_its_pauses():
    async with Gateway() as gateway:
        gateway.delay = lambda *_: 0.005
        units = {f"u{unit}": gateway.device(unit, pause_s=0.02, timeout_s=5) for unit in (1, 2, 3)}
        async with acquiring({name: register(name, 0) for name in units}, period_s=0.2, modbus=units) as samples:
            assert (await samples.statuses(OK, OK, OK)).values.tolist() == [1000, 2000, 3000]
            await samples.more(3)
    assert (gateway.most_clients, gateway.overlaps) == (1, 0)
    assert np.diff(gateway.times).min() >= 0.02


async def test_polling_stops_with_a_request_in_flight():
    async with Gateway() as gateway, asyncio.timeout(20):
        gateway.script = lambda *_: "silent"
        async with acquiring({"a": register("d", 0)}, modbus={"d": gateway.device(timeout_s=60)}) as samples:
            await samples.until(lambda _: gateway.requests)
    assert len(gateway.requests) == 1


async def test_a_serial_line(tmp_path):
    async with Gateway(rtu=True) as gateway:
        line = Child([program("socat"), f"pty,raw,echo=0,link={tmp_path / 'tty'}", f"tcp:127.0.0.1:{gateway.port}"])
        units = {name: {"serial": str(tmp_path / "tty"), "unit": unit} for name, unit in (("x", 3), ("y", 4))}
        try:
            async with acquiring({"a": register("x", 7), "b": register("y", 7)}, period_s=0.2, modbus=units) as samples:
                await samples.statuses(OK, OK)
                gateway.script = lambda unit, *_: "silent" if unit == 3 else None
                await samples.statuses(MISSING, OK)
                gateway.script = lambda *_: None
                await samples.statuses(OK, OK)
        finally:
            await asyncio.to_thread(line.stop)
    assert only_right_values(samples, [3007, 4007])


async def test_probe_shows_the_wire_address_the_words_and_the_other_orders():
    tags = {"level": {"device": "d", "modicon": "40011", "type": "float32"}, "gone": register("d", 70)}
    async with Gateway() as gateway:
        gateway.script = lambda _, address, _n: 2 if address == 70 else [0xE979, 0x42F6]
        lines = []
        assert not await probe(site_and_model(tags, modbus={"d": gateway.device()})[0], 1, lines.append)
    text = " ".join(" ".join(lines).split())
    assert "function 3, holding 10 to 11: level" in text
    assert "level d holding 10 E979 42F6 fault: " in text
    assert "CDAB=123.456 BADC=" in text
    assert "gone d input 70 Modbus exception 2" in text


async def test_one_lost_reply_does_not_cost_a_slow_plant_its_sample():
    async with Gateway() as gateway:
        gateway.script = lambda *_: "silent" if len(gateway.requests) == 1 else None
        settings = {"period_s": 0.8, "wait_s": 30, "modbus": {"d": gateway.device(timeout_s=0.1)}}
        async with acquiring({"a": register("d", 5)}, **settings) as samples:
            assert (await samples.more(1))[0].values == [1005]


async def test_a_flow_computer_and_a_device_that_serves_one_register_at_a_time():
    tags = {f"wide{k}": register("flow", 7001 + k, type="uint32") for k in range(2)}
    tags |= {"narrow": register("flow", 7003), "slow": register("one", 10, type="uint32")}
    async with Gateway() as gateway:
        gateway.script = lambda unit, address, _: [0, 5, 1, 6] if (unit, address) == (1, 7001) else None
        devices = {"flow": gateway.device(1, wide_registers=True), "one": gateway.device(2, max_registers=1)}
        async with acquiring(tags, modbus=devices) as samples:
            assert (await samples.statuses(OK, OK, OK, OK)).values.tolist() == [5, 65542, 8003, 2010 * 65536 + 2011]
            assert set(gateway.requests) == {(1, 4, 7001, 2), (1, 4, 7003, 1), (2, 4, 10, 1), (2, 4, 11, 1)}
            moving = count()
            gateway.script = lambda unit, *_: [next(moving)] if unit == 2 else None
            await samples.until(lambda sample: sample.status[3] == MISSING and samples.acquisition.faults().get("one"))


@pytest.mark.parametrize("typed", [3.4028235e38, 3.402823e38, int(3.4e38), 0x7F7FFFFF])
def test_the_largest_float_is_no_value_however_it_is_typed(typed):
    tag = parse_tag(register("d", 0, type="float32", scale=1e-30, sentinels=[typed]))
    assert tag.read([0x7F7F, 0xFFFF])[1] is FAULT


async def test_a_total_becomes_a_rate_across_a_wrap():
    totals, counter = count(65_500, 10), {"table": "input", "address": 0, "type": "uint16"}
    async with Gateway() as gateway:
        gateway.script = lambda *_: [(total := next(totals)) // 10, total % 65536]
        settings = {"wait_s": 5, "modbus": {"d": gateway.device(counter=counter, timeout_s=5)}}
        async with acquiring({"a": register("d", 1, totalizer=True, max=1e6)}, **settings) as samples:
            await samples.statuses(OK)
            await samples.more(8)
            await samples.statuses(OK)
    assert only_right_values(samples, [10 * 3600 / 0.05])
