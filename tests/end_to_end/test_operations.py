"""The daemon beside an HMI: registers, restarts, reloads and outages."""

import csv
import io
import json
import random
import resource
import shutil
import signal
import socket
import struct
import threading
import time
from contextlib import suppress

import pytest

from helpers import TANKS, eventually, stillwell
from live import STILLWELL, Site, mbpoll, polled
from stillwell_sim.bench.children import free_address


def journal(site):
    return json.loads(stillwell("alarms", site.file, "--json").stdout)


def accusations(site):
    """A busy machine may lose enough samples for other alarms."""
    return [event for event in journal(site) if event["alarm"] == "sensor_inconsistent"]


def test_an_hmi_reads_the_attack_and_cannot_write(tmp_path):
    port = free_address().port
    with Site(tmp_path) as site:
        site.edit(publish=f"modbus = {port}")
        where = {
            row["name"]: row["address"] for row in csv.DictReader(io.StringIO(stillwell("registers", site.file).stdout))
        }
        site.start()
        (beat,) = polled(port, "3", where["heartbeat"])
        site.inject("bias", "L4", "--size", "5")
        eventually(lambda: polled(port, "3", where["alarms"]) == [1])
        assert [polled(port, "3", where[f"suspect.{tag}"]) for tag in ("L4", "L5")] == [[1], [0]]
        for name in ("estimate.h4", "corrected.L4"):
            assert 0.3 < polled(port, "3:float", where[name])[0] < 0.7
        assert polled(port, "3", where["heartbeat"]) != [beat]

        assert all(mbpoll(port, "-a", unit, "-t", "3", "-r", 0).returncode == 0 for unit in (0, 255))

        for table, values in (("4", [1]), ("4", [1, 2]), ("0", [1]), ("0", [1, 0])):
            assert "Illegal function" in mbpoll(port, "-t", table, "-r", 2, write=values).stderr
        with socket.create_connection(("127.0.0.1", port), 10) as hmi:
            for function in (8, 20, 21, 22, 23, 24, 43):
                hmi.sendall(struct.pack(">3H2B10x", 7, 0, 12, 1, function))
                assert hmi.recv(100)[7:] == bytes([0x80 | function, 1])


def test_an_alarm_and_its_distrust_survive_a_restart_and_the_incident_replays(tmp_path):
    liars = {"L5", "P4_5", "P5_6", "P3_5", "P5_7", "P2_5", "P5_8"}  # seven of the nine that see tank 5
    with Site(tmp_path) as site:
        site.start()
        site.inject("coordinated", *liars, "--state", "h5", "--size", "0.5")
        eventually(lambda: site.suspects() == liars)
        site.daemon.stop()
        site.start(warm=200)
        assert site.suspects() == liars
        assert 0.3 < site.metrics()["stillwell_estimate", "h5"] < 0.7
        site.inject("stop")
        published = site.listener.messages["alarm"]
        eventually(lambda: ("sensor_inconsistent", "cleared") in [(each["alarm"], each["event"]) for each in published])
        site.daemon.stop()

    events = accusations(site)
    assert [event["event"] for event in events if event["event"] != "updated"] == ["raised", "cleared"]
    number = events[0]["incident"]
    assert "sensor_inconsistent" in stillwell("alarms", site.file).stdout
    assert stillwell("alarms", site.file, "--export", number, "--out", tmp_path).exit_code == 0
    files = [tmp_path / f"incident-{number}{end}" for end in (".json", "-readings.csv")]
    assert stillwell("replay", TANKS, *files, "--out", tmp_path / "out").exit_code == 0
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out" / f"incident-{number}.csv").read_text())))
    assert rows[0]["time"] < events[0]["onset"]
    assert next(row["time"] for row in rows if row["suspects"]) == events[0]["time"]


def test_a_second_daemon_keeps_quiet_and_alarms_can_be_forgotten(tmp_path):
    with Site(tmp_path) as site:
        site.start()
        site.inject("bias", "L2", "--size", "1")
        eventually(site.suspects)
        assert "another daemon" in stillwell("run", site.file).stderr
        assert [message["status"] for message in site.listener.messages["status"]] == ["online"]
        site.daemon.stop()
        site.inject("stop")
        site.start("--forget-alarms", warm=-1)
        assert not site.suspects()
        eventually(lambda: accusations(site)[-1]["event"] == "cleared")


def test_a_reload_takes_a_sensor_out_of_service_and_a_bad_one_changes_nothing(tmp_path):
    with Site(tmp_path) as site:
        site.start()
        site.inject("bias", "L2", "--size", "1")
        eventually(lambda: site.suspects() == {"L2"})
        good = site.file.read_text()
        for top, publish in (
            ('bundle_sha256 = "abc"', ""),
            ("nonsense", ""),
            ("", f"modbus = {site.broker.address.port}"),
        ):
            refusals = site.log().count("not reloaded")
            site.edit(top, publish)
            site.daemon.process.send_signal(signal.SIGHUP)
            eventually(lambda refusals=refusals: site.log().count("not reloaded") > refusals)
            assert (site.metrics()["stillwell_reload_failed"], site.suspects()) == (1, {"L2"})
            site.file.write_text(good)

        retrained = shutil.copytree(TANKS, tmp_path / "retrained")
        (retrained / "manifest.json").write_text((retrained / "manifest.json").read_text() + "\n")
        site.file.write_text(good.replace(str(TANKS), str(retrained)))
        for top, suspects in (("", {"L2"}), ('out_of_service = ["L2"]', set())):
            site.edit(top)
            loads = site.log().count("watching")
            site.daemon.process.send_signal(signal.SIGHUP)
            eventually(lambda loads=loads: site.log().count("watching") > loads)
            start = site.metrics()["stillwell_samples_total"]
            eventually(lambda start=start: site.metrics()["stillwell_samples_total"] > start + 100)
            assert (site.metrics()["stillwell_reload_failed"], site.suspects()) == (0, suspects)
        assert "L2" in site.listener.latest("estimate")["missing"]
        eventually(lambda: [event["event"] for event in accusations(site)] == ["raised", "cleared"])
        assert [message["status"] for message in site.listener.messages["status"]] == ["online"]


def test_events_raised_while_the_broker_is_down_arrive_afterwards_in_order(tmp_path):
    with Site(tmp_path) as site:
        site.start()
        site.broker.stop()
        site.inject("bias", "L2", "--size", "1", "--seconds", "0.6")
        eventually(lambda: "cleared" in [event["event"] for event in journal(site)])
        waiting = [(event["id"], event["event"]) for event in journal(site)]
        site.daemon.process.send_signal(signal.SIGSTOP)  # so that the listener is back first
        site.broker.start()
        eventually(site.listener.client.is_connected)
        time.sleep(0.2)
        site.daemon.process.send_signal(signal.SIGCONT)
        eventually(lambda: len(site.listener.messages["alarm"]) >= len(waiting))
        assert [(e["id"], e["event"]) for e in site.listener.messages["alarm"][: len(waiting)]] == waiting


@pytest.mark.slow
def test_a_stalled_broker_and_scraper_hold_up_nothing(tmp_path):
    with Site(tmp_path) as site:
        site.start()
        site.broker.child.process.send_signal(signal.SIGSTOP)
        with socket.create_connection(site.http) as scraper:
            scraper.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 1000)
            eventually(lambda: site.metrics()["stillwell_dropped_total", "estimate"] > 50)
            site.inject("bias", "L2", "--size", "1")
            eventually(lambda: site.suspects() == {"L2"})


def test_careless_clients_stop_no_sampling_and_keep_nobody_out(tmp_path):
    port, request = free_address().port, struct.pack(">3H2B2H", 1, 0, 6, 1, 4, 0, 125)
    with Site(tmp_path) as site:
        site.edit("wait_s = 2", f'modbus = {port}\nhttp_hosts = ["Proxy.example"]')
        site.start(command=["prlimit", "--nofile=1024", *STILLWELL], warm=20)
        for host, answer in (("evil.example", b"421"), ("proxy.example:8443", b"200"), ("[::1]:80", b"200")):
            with socket.create_connection(site.http, 10) as browser:
                browser.sendall(f"GET /healthz HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
                assert browser.recv(12)[9:] == answer

        careful, greedy = (site.enter_context(socket.create_connection(("127.0.0.1", port), 20)) for _ in range(2))
        careful.sendall(request)
        assert careful.recv(300)

        def flood():
            with suppress(OSError):
                greedy.sendall(request * 100_000)

        threading.Thread(target=flood, daemon=True).start()
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        for address in [site.http, ("127.0.0.1", port)] * 550:
            site.enter_context(socket.create_connection(address, 20))
        start = site.metrics()["stillwell_samples_total"]
        eventually(lambda: site.metrics()["stillwell_samples_total"] > start + 50)
        careful.sendall(request)
        assert careful.recv(300)
        assert polled(port, "3", 7) == [0]
        assert site.metrics()["process_open_fds"] < 300


def test_a_false_picture_on_the_hmi_reaches_every_output(tmp_path):
    port = free_address().port
    with Site(tmp_path, "--transport", "sparkplug", "--shown", "modbus") as site:
        site.edit(publish=f"modbus = {port}")
        site.start(warm=50)
        site.inject("bias", "L4", "--size", "5", "--shown")
        (event,) = eventually(lambda: [e for e in site.listener.messages["alarm"] if e["alarm"] == "display_mismatch"])
        assert [(tag["name"], round(tag["shown"] - tag["measured"])) for tag in event["tags"]] == [("L4", 5)]
        assert int(polled(port, "3", 2)[0]) & 0b100011 == 0b100000
        assert site.metrics()["stillwell_display_mismatch", "L4"] == 1
        eventually(lambda: site.listener.latest("estimate")["misshown"] == ["L4"])
        assert json.loads(site.get("/view"))["alarms"][-1]["tags"][0]["shown"] > 5
        assert "display_mismatch" in stillwell("alarms", site.file).stdout


def test_no_published_event_is_lost_to_kill_9(tmp_path):
    attacks = (
        f'[[attack]]\nkind = "bias"\nsensors = ["L{k + 1}"]\nstart_s = {k * 0.3}\nduration_s = 0.5\n' for k in range(10)
    )
    (tmp_path / "scenario.toml").write_text("seconds = 3\nrepeat = 100\n" + "".join(attacks))
    moments = random.Random(0)
    with Site(tmp_path, tmp_path / "scenario.toml") as site:
        for _ in range(2):
            heard = len(site.listener.messages["alarm"])
            site.start(warm=0)
            eventually(lambda heard=heard: len(site.listener.messages["alarm"]) > heard + 1)
            time.sleep(moments.choice([0, moments.uniform(0, 0.4)]))
            site.daemon.process.kill()
            site.daemon.process.wait()
            stored = {event["id"]: event for event in journal(site)}
            for published in site.listener.messages["alarm"].copy():
                assert {"schema": 1, "site": "ten-tanks"} | stored[published["id"]] == published


def test_the_watchdog_is_fed(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, Site(tmp_path) as site:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(20)
        monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
        site.start(warm=0)
        assert [systemd.recv(100), systemd.recv(100)] == [b"READY=1\nWATCHDOG=1"] * 2


@pytest.mark.parametrize("port", ["http", "modbus"])
def test_a_port_in_use_is_one_plain_message(tmp_path, port):
    with Site(tmp_path) as site, socket.create_server(("127.0.0.1", 0)) as taken:
        site.file.write_text(
            site.file.read_text().replace(f'http = "{site.http}"', f"{port} = {taken.getsockname()[1]}")
        )
        result = stillwell("run", site.file)
    assert result.exit_code == 1
    assert "cannot listen on 127.0.0.1" in result.stderr
