import re
import subprocess

import psutil
import pytest

from helpers import eventually, program
from live import STILLWELL, Site, polled
from stillwell.config.site import read_site


@pytest.mark.parametrize(("transport", "rule"), [("modbus", "paper"), ("mqtt", "risk")])
def test_an_attack_is_named_on_mqtt_and_in_the_metrics(tmp_path, transport, rule):
    attacked = {"L3", "P5_6", "P7_10"}
    with Site(tmp_path, "--transport", transport) as site:
        site.edit(f'pruning = "{rule}"')
        site.start()
        assert site.listener.latest("status")["status"] == "online"
        site.inject("bias", *attacked, "--size", "0.2")
        eventually(lambda: site.suspects() == attacked)
        eventually(lambda: set(site.listener.latest("estimate")["suspects"]) == attacked)

        def named():
            events = [event for event in site.listener.messages["alarm"] if event["alarm"] == "sensor_inconsistent"]
            return {
                tag["name"]: tag["measured"] - tag["expected"]
                for event in events
                for tag in event["tags"]
                if tag["measured"]
            }

        eventually(lambda: set(named()) >= attacked)
        assert named() == pytest.approx(dict.fromkeys(attacked, 0.2), abs=0.06)
        assert site.metrics()["stillwell_alarm_active", "sensor_inconsistent"] == 1
        assert site.get("/healthz") == "ok\n"

        site.daemon.process.terminate()
        assert site.daemon.process.wait(20) == 0
        eventually(lambda: site.listener.latest("status")["status"] == "offline")


def test_mbpoll_reads_the_rtus(tmp_path):
    with Site(tmp_path) as site:
        settings = read_site(site.file)
        port, address = settings.modbus["rtu4"].port, settings.tags["L4"].address
        (first,) = polled(port, "3:int", 0)
        assert 0.3 < polled(port, "3:float", address)[0] < 0.7
        site.inject("bias", "L4", "--size", "10")
        eventually(lambda: 10.3 < polled(port, "3:float", address)[0] < 10.7)
        assert polled(port, "3:int", 0)[0] > first


def test_the_daemon_connects_only_where_its_site_file_says_and_leaves_a_will(tmp_path):
    with Site(tmp_path, "--transport", "both") as site:
        trace = tmp_path / "trace"
        site.start(
            command=[program("strace"), "-f", "--seccomp-bpf", "-e", "trace=connect,bind", "-o", trace, *STILLWELL]
        )
        (daemon,) = psutil.Process(site.daemon.process.pid).children()
        libraries = " ".join(part.path for part in daemon.memory_maps())
        assert not re.search("torch|polars|matplotlib", libraries)
        daemon.kill()
        eventually(lambda: site.listener.latest("status")["status"] == "offline")
        site.daemon.process.wait(20)

        calls = re.findall(
            r'(connect|bind)\(\d+, \{sa_family=AF_INET6?, sin6?_port=htons\((\d+)\)[^"]*"([^"]+)"', trace.read_text()
        )
        calls = [call for call in calls if call != ("bind", "0", "0.0.0.0")]  # the near end of a connection
        assert {host for _, _, host in calls} == {"127.0.0.1"}
        own_pairs = sum(call == "bind" and port == "0" for call, port, _ in calls)  # paho wakes itself through one
        named = {device.port for device in read_site(site.file).modbus.values()} | {site.broker.address.port}
        reached = {int(port) for call, port, _ in calls if call == "connect"}
        assert named <= reached
        assert len(reached - named) <= own_pairs


def test_the_demo_shows_an_attack_being_named_and_leaves_no_process(tmp_path):
    with subprocess.Popen(
        [*STILLWELL, "demo", "--seconds", "8"], stdout=subprocess.PIPE, text=True, cwd=tmp_path
    ) as demo:
        first = demo.stdout.readline()
        children = psutil.Process(demo.pid).children(recursive=True)
        output = first + demo.stdout.read()
    assert demo.returncode == 0
    assert len(children) == 2
    assert not any(child.is_running() for child in children)
    assert output.index("  good\n") < output.index("ATTACK starts on L4 P2_4 P3_4 P4_5 P4_6")
    true, unprotected, protected = map(
        float, re.findall(r"s +(\S+) +(\S+) +(\S+) +\w+ +L4 P2_4 P3_4 P4_5 P4_6", output)[-1]
    )
    assert abs(protected - true) < 0.03 < 0.08 < abs(unprotected - true)
    assert not list(tmp_path.iterdir())
