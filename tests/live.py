"""Real processes on loopback: brokers, the emulator and the daemon."""

import json
import subprocess
import sys
import urllib.request
from contextlib import ExitStack

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from prometheus_client.parser import text_string_to_metric_families

from helpers import eventually, program
from stillwell_sim.bench.children import Child, free_address, is_listening

STILLWELL = [sys.executable, "-m", "stillwell"]


class Mosquitto:
    def __init__(self, folder, settings="allow_anonymous true"):
        self.address = free_address()
        self._file = folder / f"mosquitto-{self.address.port}.conf"
        self._file.write_text(f"user root\nset_tcp_nodelay true\nlistener {self.address.port} 127.0.0.1\n{settings}\n")
        self.start()

    def start(self):
        self.child = Child([program("mosquitto"), "-c", self._file])
        eventually(lambda: is_listening(self.address))

    def stop(self):
        self.child.process.kill()
        self.child.process.wait()


class Listener:
    """Collects what the daemon publishes."""

    def __init__(self, address):
        self.messages, granted = {"estimate": [], "alarm": [], "status": []}, []
        self.client = client = Client(CallbackAPIVersion.VERSION2)
        client.on_connect = lambda *_: client.subscribe("stillwell/#", qos=1)
        client.on_subscribe = lambda *_: granted.append(True)
        client.on_message = lambda _c, _d, m: self.messages[m.topic.rpartition("/")[2]].append(json.loads(m.payload))
        client.reconnect_delay_set(0.02, 0.05)
        client.connect(*address)
        client.loop_start()
        eventually(lambda: granted)

    def latest(self, kind):
        return self.messages[kind][-1] if self.messages[kind] else {}

    def stop(self):
        self.client.disconnect()
        self.client.loop_stop()


class Overheard(list):
    """The messages on some topics, as they are."""

    def __init__(self, address, topics):
        granted, self._client = [], Client(CallbackAPIVersion.VERSION2)
        self._client.on_subscribe = lambda *_: granted.append(True)
        self._client.on_message = lambda _client, _data, message: self.append(message)
        self._client.connect(*address)
        self._client.subscribe(topics, qos=1)
        self._client.loop_start()
        eventually(lambda: granted)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()


class Site(ExitStack):
    """`stillwell sim` with a Mosquitto, and the site file for a daemon."""

    def __init__(self, folder, *options):
        super().__init__()
        self.folder, self.file, self.http = folder, folder / "site.toml", free_address()
        self.broker = Mosquitto(folder)
        self.callback(self.broker.stop)
        self.listener = Listener(self.broker.address)
        self.callback(self.listener.stop)
        self._control = ["--control", folder / "sim.sock"]
        places = ["--port", "0", "--broker", str(self.broker.address), "--http", str(self.http)]
        self.emulator = self.spawn([*STILLWELL, "sim", *options, *places, "--write-site", self.file, *self._control])
        eventually(self.file.exists)

    def spawn(self, command):
        child = Child(command, self.enter_context((self.folder / "log").open("ab")))
        self.callback(child.stop)
        return child

    def edit(self, top="", publish=""):
        """Add settings to the site file."""
        self.file.write_text(top + "\n" + self.file.read_text().replace("[publish]", f"[publish]\n{publish}"))

    def start(self, *options, command=STILLWELL, warm=150):
        self.daemon = self.spawn([*command, "run", self.file, *options])
        eventually(lambda: is_listening(self.http) or self.daemon.process.poll() is not None)
        assert self.daemon.process.poll() is None, self.log()
        eventually(lambda: self.metrics()["stillwell_samples_total"] > warm)

    def inject(self, *arguments):
        subprocess.run([*STILLWELL, "inject", *arguments, *self._control], check=True)

    def log(self):
        return (self.folder / "log").read_text()

    def get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.http}{path}", timeout=10) as reply:
            return reply.read().decode()

    def metrics(self):
        """Keys are a name, or a name and its label's value."""
        return {
            (sample.name, *sample.labels.values()) if sample.labels else sample.name: sample.value
            for family in text_string_to_metric_families(self.get("/metrics"))
            for sample in family.samples
        }

    def suspects(self):
        return {key[1] for key, value in self.metrics().items() if key[0] == "stillwell_sensor_suspect" and value}


def mbpoll(port, *options, write=()):
    command = [program("mbpoll"), "-1", "-0", "-B", "-o", "5", "-p", port, *options, "127.0.0.1", *write]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


def polled(port, kind, address, count=1):
    done = mbpoll(port, "-t", kind, "-r", address, "-c", count)
    assert done.returncode == 0, done.stderr
    return [float(line.split()[1]) for line in done.stdout.splitlines() if line.startswith("[")]
