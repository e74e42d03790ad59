import socket
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from helpers import TANKS, eventually, stillwell
from live import STILLWELL, Site, mbpoll, polled
from stillwell.config.site import read_site
from stillwell_sim.bench.children import free_address
from stillwell_sim.plants.tanks import tanks_model


def bench(folder, text):
    (folder / "scenario.toml").write_text(text)
    command = [*STILLWELL, "bench", folder / "scenario.toml", "--junit", folder / "junit.xml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (folder / "junit.xml").exists(), done.stderr
    return done, [case.get("name") for case in ElementTree.parse(folder / "junit.xml").findall("testcase[failure]")]


@pytest.mark.slow
def test_no_harmless_fault_is_an_attack_and_an_attack_in_an_outage_is_named(tmp_path):
    done, _ = bench(
        tmp_path,
        """
        transport = "both"
        seconds = 17
        fault = [
            { kind = "late", device = "rtu3", start_s = 1.5, duration_s = 1 },
            { kind = "short", device = "rtu4", start_s = 2, duration_s = 1 },
            { kind = "exception", device = "rtu5", start_s = 3, duration_s = 1 },
            { kind = "frozen", device = "rtu1", start_s = 3, duration_s = 2.5 },
            { kind = "sentinel", tags = ["L3", "L8"], start_s = 4, duration_s = 1 },
            { kind = "retained", device = "plant/lower", start_s = 5, duration_s = 1 },
            { kind = "broker_restart", start_s = 5.5, duration_s = 0.5 },
            { kind = "clock_jump", device = "plant/lower", start_s = 8, duration_s = 1.5 },
            { kind = "dead", device = "rtu4", start_s = 11, duration_s = 3 },
        ]
        attack = [{ kind = "bias", sensors = ["L2", "L7"], size = 0.2, start_s = 12, duration_s = 2 }]
        """,
    )
    assert done.returncode == 0, done.stdout
    assert "all named after" in done.stdout


def test_the_bench_fails_an_attack_that_is_missed(tmp_path):
    done, failed = bench(
        tmp_path, 'seconds = 2\nattack = [{ kind = "bias", sensors = ["L2"], size = 1e-5, start_s = 1 }]'
    )
    assert (done.returncode, failed) == (1, ["bias attack on L2 at 1 s"])


@pytest.mark.slow
def test_a_rehearsal_plays_history_through_the_users_tags_and_never_touches_their_hosts(tmp_path):
    stillwell("sim", "--seconds", 4, "--record", tmp_path / "history.csv")
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        port = theirs.getsockname()[1]
        lines = [f'name = "north"\nbundle = "{TANKS}"\nstate_dir = "their-state"']
        lines += [f'publish = {{ mqtt = "north", http = {port} }}']
        lines += [f'mqtt = {{ host = "127.0.0.1", port = {port}, username = "u", password_file = "secret" }}']
        counter = 'counts_samples = true, counter = { modicon = "40001", type = "uint16" }'
        lines += [
            f'modbus.a = {{ host = "127.0.0.1", port = {port}, {counter} }}',
            f'modbus.b = {{ serial = "/dev/null", {counter} }}',
        ]
        for k, tag in enumerate(tanks_model().tags):
            place = f'device = "a", modicon = "{40002 + k}", type = "int16", scale = 0.001'
            if k >= 30:
                place = f'device = "b", modicon = "{39942 + 2 * k}", type = "float32", order = "DCBA"'
            lines += [
                f"tags.{tag} = {{ {place} }}"
                if k < 49
                else f'tags.{tag} = {{ topic = "v", field = "a.b", time_field = "t" }}'
            ]
        (tmp_path / "site.toml").write_text("\n".join(lines))
        done, _ = bench(
            tmp_path,
            'site = "site.toml"\nhistory = ["history.csv"]\nattack = [{ kind = "bias", sensors = ["L2"], start_s = 2}]',
        )
        assert done.returncode == 0, done.stdout
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.accept()
    assert not (tmp_path / "their-state").exists()


def test_an_outside_controller_moves_a_valve(tmp_path):
    (tmp_path / "scenario.toml").write_text('controller = "external"')
    with Site(tmp_path, tmp_path / "scenario.toml") as site:
        settings = read_site(site.file)
        port = settings.modbus["rtu1"].port
        assert mbpoll(port, "-t", "4:float", "-r", 1000, write=[0]).returncode == 0
        eventually(lambda: polled(port, "3:float", settings.tags["L1"].address)[0] < 0)


@pytest.mark.slow
def test_a_lie_moves_the_levels_only_if_the_controller_believes_it(tmp_path):
    shifts = {}
    for controller in ("unprotected", "daemon"):
        attack = '{ kind = "bias", sensors = ["L1", "L2", "L3"], size = 0.2, start_s = 1.5 }'
        done, _ = bench(tmp_path, f'controller = "{controller}"\nseconds = 4\nattack = [{attack}]')
        shifts[controller] = float(done.stdout.split("true value lay ")[1].split()[0])
    assert shifts["daemon"] < shifts["unprotected"] / 5


@pytest.mark.slow
def test_the_platoon_gets_advice_on_every_output(tmp_path):
    (tmp_path / "scenario.toml").write_text('plant = "platoon"\ncontroller = "advice"')
    port = free_address().port
    with Site(tmp_path, tmp_path / "scenario.toml") as site:

        def advice():
            return (
                site.listener.latest("estimate")["advice"],
                site.metrics()["stillwell_advice_fallback"],
                polled(port, "3", 8),
            )

        site.edit(publish=f"modbus = {port}")
        site.start(warm=70)
        eventually(lambda: advice() == ("primary", 0, [1]))
        site.inject("bias", "heard_speed3_2", "--size", "1")
        eventually(lambda: advice() == ("fallback", 1, [2]))
        assert site.suspects() == {"heard_speed3_2"}
        assert '"advice": "fallback"' in site.get("/view")
        eventually(lambda: np.mean([site.metrics()["stillwell_estimate", f"gap{i}"] for i in (1, 2, 3)]) > 8)
