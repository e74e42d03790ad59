"""Many sites at 1 Hz, with one broker and one Prometheus: fleet.py [SITES] [SECONDS]

Each is a daemon of its own. They all poll the same ten emulated RTUs, whose sensor lies for the second half.
"""

import json
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections import Counter
from dataclasses import replace
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from helpers import TANKS, eventually, program
from live import STILLWELL, Site
from stillwell.config.site import read_site
from stillwell.storage.bundle import read_bundle, write_bundle
from stillwell_sim.bench.children import free_address, is_listening
from stillwell_sim.field.layout import built_in_site, write_site


def scenario(folder):
    tanks = read_bundle(TANKS)
    write_bundle(folder, model := replace(tanks.model, period_s=1), tanks.tuning, tanks.networks, 0, {})
    write_site(folder / "theirs.toml", built_in_site("benchmark", model, "modbus"))
    (folder / "scenario.toml").write_text('site = "theirs.toml"')
    return folder / "scenario.toml"


def main(count=40, seconds=600):
    with tempfile.TemporaryDirectory() as scratch, Site(folder := Path(scratch), scenario(folder)) as rig:
        site, processes, targets, server = read_site(rig.file), {}, [], free_address()
        estimates = Counter()
        rig.listener.client.on_message = lambda _c, _d, m: estimates.update([m.topic] * m.topic.endswith("estimate"))
        for name in (f"site{k}" for k in range(count)):
            publish = site.publish.model_copy(update={"http": (http := free_address()), "mqtt": f"stillwell/{name}"})
            write_site(
                path := folder / f"{name}.toml",
                site.model_copy(update={"name": name, "publish": publish, "state_dir": folder / name}),
            )
            processes[name] = psutil.Process(rig.spawn([*STILLWELL, "run", path]).process.pid)
            targets.append({"targets": [str(http)], "labels": {"site": name}})
            eventually(lambda http=http: is_listening(http))
        job = {"job_name": "stillwell", "scrape_interval": "5s", "static_configs": targets}
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        flags = f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"
        prometheus = rig.spawn([program("prometheus"), *flags, f"--web.listen-address={server}"])
        others = {"Prometheus": prometheus.process.pid, "Mosquitto": rig.broker.child.process.pid}
        others = {name: psutil.Process(pid) for name, pid in others.items()}
        time.sleep(10)
        estimates.clear()
        for each in (processes | others).values():
            each.cpu_percent()
        start = time.monotonic()
        time.sleep(seconds / 2)
        rig.inject("bias", "L3", "--size", "0.2")
        time.sleep(start + seconds - time.monotonic())

        print(f"{len(estimates)} sites sent {min(estimates.values())} to {max(estimates.values())} estimates.")
        for name, group in (("A daemon", processes.values()), *((name, [each]) for name, each in others.items())):
            cpu, memory = zip(*((x.cpu_percent(), x.memory_full_info()) for x in group), strict=True)
            whole, own = (max(getattr(each, key) for each in memory) / 2**20 for key in ("rss", "uss"))
            print(f"{name}: at most {max(cpu):.1f}% of a core, and {whole:.0f} MB, of which {own:.0f} are its own.")
        for query in (
            f"min(avg_over_time(up[{seconds}s]))",
            f"sum(increase(stillwell_incomplete_samples_total[{seconds}s]))",
            'sum(stillwell_sensor_suspect{sensor="L3"})',
            f'sum(max_over_time(stillwell_sensor_suspect{{sensor!="L3"}}[{seconds}s]))',
        ):
            url = f"http://{server}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
                print(query, [each["value"][1] for each in json.load(reply)["data"]["result"]])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
