import json
import re
import shutil
import subprocess
import sys
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import yaml

from helpers import TANKS, eventually, program
from live import Site
from stillwell.config.site import bundle_of, read_site
from stillwell_sim.bench.children import free_address, is_listening
from stillwell_sim.field.emulator import Emulator
from stillwell_sim.plants.process import Process
from stillwell_sim.scenario import read_scenario

DEPLOY = Path(__file__).parents[2] / "deploy"


def passes(*command, **more):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()


def test_every_query_has_data_and_an_attack_becomes_one_message_that_names_its_sensors(tmp_path):
    board, address = json.loads((DEPLOY / "grafana/stillwell.json").read_text()), free_address()
    queries = [target["expr"] for panel in board["panels"] for target in panel["targets"]]
    queries += [re.fullmatch(r"label_values\((.*), \w+\)", v["query"])[1] for v in board["templating"]["list"][1:]]
    rules = (DEPLOY / "prometheus/rules.yml").read_text()
    queries += [x for x in re.findall(r"(?:stillwell[_:][\w:]+|up)(?:\{[^}]*\})?(?= *[=>[])", rules) if "%q" not in x]
    queries = [re.sub(r"(?<=standing){alarm.*}", "", query) for query in queries if "certificate" not in query]
    assert len(queries) >= 30

    def has_data(query):
        for name, value in {"site": "ten-tanks", "state": "h1", "sensor": "L1", "__rate_interval": "1m"}.items():
            query = query.replace(f"${name}", value)
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        try:
            return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url))["data"]["result"]
        except urllib.error.HTTPError as error:
            assert error.code == 503, query  # still starting

    with Site(tmp_path, "--shown", "modbus") as site, HTTPServer(("127.0.0.1", 0), Webhook) as hook:
        hook.messages, hook.timeout, manager = [], 0.1, free_address()
        folder = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus")
        settings = folder / "prometheus.yml"
        text = settings.read_text().replace("daemon:9410", str(site.http)).replace("alertmanager:9093", str(manager))
        settings.write_text(text.replace("5s", "1s"))
        routes = folder / "alertmanager.yml"
        routes.write_text(routes.read_text().replace("9411", str(hook.server_port)).replace("15s", "2s"))
        own = [f"--storage.path={folder}", f"--web.listen-address={manager}", "--cluster.listen-address="]
        site.spawn([program("prometheus-alertmanager"), f"--config.file={routes}", *own])
        places = [
            f"--config.file={settings}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={address}",
        ]
        site.spawn([program("prometheus"), *places])
        site.start()
        site.inject("bias", "L1", "L5", "--size", "0.5")
        eventually(lambda: is_listening(address) and site.suspects())
        passes(program("promtool"), "check", "metrics", input=site.get("/metrics"))
        eventually(lambda: has_data('ALERTS{alertname="StillwellSensorInconsistent"}') and has_data("rate(up[1m])"))
        for query in queries:  # one scrape may meet a missing reading, which is left out
            eventually(lambda query=query: has_data(query))

        def accusations():
            hook.handle_request()
            return [each for each in hook.messages if each["groupLabels"]["alertname"] == "StillwellSensorInconsistent"]

        (message,) = eventually(accusations)
        assert sorted(alert["labels"]["tag"] for alert in message["alerts"]) == ["L1", "L5"]
        told = message["alerts"][0]["annotations"]

        def quoted():
            """On a busy machine, the first scrapes may all meet a missing reading."""
            with urllib.request.urlopen(f"http://{address}/api/v1/alerts") as answer:
                summaries = "\n".join(each["annotations"]["summary"] for each in json.load(answer)["data"]["alerts"])
            return re.search(r"ten-tanks: L. .* It reads ([\d.]+), and ([\d.]+) is expected.", summaries)

        assert " It reads " in told["summary"]
        measured, expected = eventually(quoted).groups()
        assert 0.4 < float(measured) - float(expected) < 0.6
        assert "L5" in site.get(told["page"].removeprefix(f"http://{site.http}"))

        site.daemon.process.kill()
        eventually(lambda: has_data('max_over_time(up{job="stillwell"}[3s]) == 0'))
        assert len(has_data('ALERTS{alertname="StillwellSensorInconsistent"}')) == 2


def test_the_alert_rules():
    passes(program("promtool"), "test", "rules", DEPLOY / "prometheus/rules.test.yml")


def test_the_dashboard_is_what_its_source_builds():
    assert passes(sys.executable, DEPLOY / "grafana/dashboard.py") == (DEPLOY / "grafana/stillwell.json").read_text()


def test_the_unit_verifies(tmp_path):
    text = (DEPLOY / "systemd/stillwell@.service").read_text()
    (tmp_path / "stillwell@.service").write_text(text.replace("/opt/stillwell", sys.prefix))
    assert passes(program("systemd-analyze"), "verify", tmp_path / "stillwell@north.service") == ""


def test_the_compose_file_mounts_what_exists_and_publishes_only_on_loopback():
    for service in yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values():
        assert all((DEPLOY / mount.split(":")[0]).exists() for mount in service["volumes"] if mount[0] == ".")
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))


def test_the_shipped_sites_and_scenarios_load():
    assert len(read_site(DEPLOY / "example/site.toml").tags) == 4
    site = read_site(DEPLOY / "compose/site.toml").model_copy(update={"bundle": TANKS})
    assert bundle_of(DEPLOY, site)
    assert Emulator(Process(read_scenario(DEPLOY / "compose/scenario.toml"))).layout.tags == site.tags
    for path in (DEPLOY / "scenarios").iterdir():
        assert Emulator(Process(read_scenario(path))).process.falsifier.planned
