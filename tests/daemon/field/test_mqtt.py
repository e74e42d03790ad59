"""Ordinary MQTT faults, against a real Mosquitto."""

import asyncio
import json
import subprocess
import time

import numpy as np
import pytest

from fieldwork import acquiring, send, sending, site_and_model, subscribed
from helpers import program
from live import Mosquitto
from stillwell.commands.probe.command import probe
from stillwell.config.peers import Broker
from stillwell.core.values import Status
from stillwell.field.assembler import Assembler
from stillwell.field.timeline import Timeline
from stillwell.wire.payloads import LARGEST_PAYLOAD

OK, MISSING, FAULT, LOST, UNCERTAIN = Status


async def test_a_retained_message_stays_out_of_detection(broker):
    await send(broker, "a", "1.5", retain=True)
    async with acquiring({"a": {"topic": "a"}}, **broker.settings) as samples:
        await samples.until(lambda _: samples.acquisition.dropped()["retained"])
        async with sending(broker, "a", lambda: "2.5"):
            await samples.statuses(OK)
    assert 1.5 not in [sample.values[0] for sample in samples]


async def test_it_subscribes_again_after_the_broker_restarts(broker):
    async with acquiring({"a": {"topic": "a", "field": "x.0"}}, **broker.settings) as samples:
        for value in (1, 2):
            async with sending(broker, "a", lambda value=value: json.dumps({"x": [value]})):
                assert (await samples.statuses(OK)).values == [value]
            broker.stop()
            await samples.statuses(MISSING)
            broker.start()


async def test_an_older_broker_gets_subscriptions_in_batches_and_a_refusal_is_reported(caplog):
    async def stingy(reader, writer):
        """It speaks only MQTT 3.1.1."""
        if (await reader.read(1000))[8] == 5:
            writer.write(b"\x20\x02\x00\x01")
            return writer.close()
        writer.write(b"\x20\x02\x00\x00")
        for _ in range(2):
            packet = await reader.readexactly((await reader.readexactly(2))[1])
            batches.append((len(packet) - 2) // 4)
            writer.write(bytes([0x90, 2 + batches[-1]]) + packet[:2] + b"\0" * (batches[-1] - 1) + b"\x80")
        await reader.read(1000)

    batches, server = [], await asyncio.start_server(stingy, "127.0.0.1", 0)
    async with acquiring(
        {name: {"topic": name} for name in "abcdefghij"},
        mqtt={"host": "127.0.0.1", "port": server.sockets[0].getsockname()[1]},
    ) as s:
        await s.until(lambda _: "refused the subscription to j" in caplog.text)
    server.close()
    assert batches == [8, 2]


async def test_an_on_change_tag_holds_with_its_deadband_until_the_link_goes(broker):
    tags = {"held": {"topic": "a", "on_change": True, "deadband": 0.3}, "periodic": {"topic": "b"}}
    async with acquiring(tags, **broker.settings) as samples:
        await subscribed(samples)
        await send(broker, "a", "4")
        await send(broker, "b", "5")
        sample = await samples.statuses(OK, LOST)
        assert (sample.values[0], sample.variance[0]) == (4, pytest.approx(0.03))
        broker.stop()
        await samples.statuses(LOST, LOST)
    assert sum(sample.values[1] == 5 for sample in samples) + samples.acquisition.dropped()["late"] == 1


async def test_a_reload_keeps_held_values(broker):
    tags = {"held": {"topic": "a", "on_change": True}}
    async with acquiring(tags, close=False, **broker.settings) as first:
        await subscribed(first)
        await send(broker, "a", "4")
        await first.statuses(OK)
    async with acquiring(tags, before=first.acquisition, **broker.settings) as second:
        assert {sample.values[0] for sample in await second.more(3)} == {4}
        await send(broker, "a", "5")
        await second.until(lambda sample: sample.values == [5])


def test_a_replaced_password_is_a_new_identity(tmp_path):
    broker, identities = Broker(host="h", username="u", password_file=tmp_path / "password"), []
    for password in ("old", "old", "new"):
        broker.password_file.write_text(password)
        identities.append(broker.identity())
    assert identities[0] == identities[1] != identities[2]


async def test_a_time_from_the_future_blocks_nothing_and_a_skewed_clock_is_followed(broker):
    def stamped(value, skew):
        return lambda: json.dumps({"v": value, "t": time.time() + skew})

    async with acquiring({"a": {"topic": "a", "field": "v", "time_field": "t"}}, **broker.settings) as samples:
        await subscribed(samples)
        await send(broker, "a", stamped(9, 1e6)())
        for value, skew in ((1, 0), (2, -200)):
            async with sending(broker, "a", stamped(value, skew)):
                await samples.until(lambda sample, value=value: sample.values == [value])
            assert samples.acquisition.skews()["a"] == pytest.approx(skew, abs=5)
    assert 9 not in [sample.values[0] for sample in samples]


async def test_bad_payloads_are_counted_and_dropped(broker):
    async with acquiring({"a": {"topic": "a", "field": "v"}}, **broker.settings) as samples:
        await subscribed(samples)
        for payload in (
            b"\xff\xfe",
            "{",
            "[" * 100_000,
            '{"v": "high"}',
            '{"w": 1}',
            " " * LARGEST_PAYLOAD + '{"v": 1}',
        ):
            await send(broker, "a", payload)
        async with sending(broker, "a", lambda: '{"v": 2}'):
            assert (await samples.statuses(OK)).values == [2]
    dropped = +samples.acquisition.dropped()
    del dropped["late"]  # as a good message may be, on a busy machine
    assert dropped == {"malformed": 5, "oversized": 1}


async def test_tls_with_a_client_certificate_and_a_password(tmp_path, caplog):
    def make(*command):
        subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=tmp_path)

    for name in ("server", "client", "stranger"):
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{name}.key")
        names = ("-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1")
        make(program("openssl"), "req", "-x509", *key, *names, "-out", f"{name}.pem")
    make(program("mosquitto_passwd"), "-b", "-c", "users", "watcher", "s3cret")
    (tmp_path / "password").write_text("s3cret\n")
    files = {"cafile": "client.pem", "certfile": "server.pem", "keyfile": "server.key", "password_file": "users"}
    broker = Mosquitto(
        tmp_path, "require_certificate true\n" + "".join(f"{k} {tmp_path / v}\n" for k, v in files.items())
    )
    files = {"ca_file": "server.pem", "cert_file": "client.pem", "key_file": "client.key", "password_file": "password"}
    mqtt = broker.address._asdict() | {"tls": True, "username": "watcher"} | {k: tmp_path / v for k, v in files.items()}
    tls = {"ca_certs": mqtt["ca_file"], "certfile": mqtt["cert_file"], "keyfile": mqtt["key_file"]}
    lines, tags = [], {"a": {"topic": "a"}}
    try:
        async with sending(broker, "a", lambda: "3", tls=tls, auth={"username": "watcher", "password": "s3cret"}):
            assert await probe(site_and_model(tags, mqtt=mqtt)[0], 20, lines.append)
            stranger = mqtt | {"ca_file": tmp_path / "stranger.pem"}
            assert not await probe(site_and_model(tags, mqtt=stranger)[0], 1, lines.append)
    finally:
        broker.stop()
    assert "certificate verify failed" in lines[-2]
    assert "s3cret" not in caplog.text + "".join(lines)


def test_tags_at_their_own_rates_become_samples_on_a_period_of_minutes():
    tags = {
        "fast": {"topic": "f", "every_s": 10},
        "slow": {"topic": "s", "every_s": 900},
        "held": {"topic": "h", "on_change": True},
    }
    site, model = site_and_model(tags, period_s=300, mqtt={"host": "127.0.0.1"})
    assembler, samples = Assembler(site, model, Timeline(300, lambda: 0, lambda: 30_001)), []
    for second in range(30_002, 31_300):
        due = {"fast": second % 10 == 3 and second < 30_700, "slow": second % 900 == 450, "held": second == 30_100}
        assembler.put(second / 300, [(name, second, OK) for name in tags if due[name]])
        samples += assembler.due(second / 300)
    assert [sample.time for sample in samples] == [30_300, 30_600, 30_900, 31_200]
    expected = [[30_293, 30_150, 30_100], [30_593, np.nan, 30_100], [np.nan, np.nan, 30_100], [np.nan, 31_050, 30_100]]
    assert np.array_equal([sample.values for sample in samples], expected, equal_nan=True)
