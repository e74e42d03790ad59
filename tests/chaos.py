"""The real daemon under kills, clock steps, bad reloads, flipped bits and a broker that garbles the order.

A Sparkplug node plays a town through Mosquitto. After each fault the daemon must be watching again, and all along no
event may be lost or changed, no stored sample lost unless it was itself damaged, and nothing be `good` and wrong.
"""

import json
import random
import shutil
import signal
import sys
import threading
import time
from bisect import bisect
from collections import Counter
from contextlib import ExitStack

import numpy as np
import tomli_w
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

import waterworks
from helpers import eventually
from live import Listener, Mosquitto
from stillwell.errors import BadInput
from stillwell.storage.archive import ARCHIVE, ArchiveFile
from stillwell.storage.database import checked
from stillwell.storage.incident import read_incidents
from stillwell.storage.journal import JOURNAL
from stillwell.storage.logbook import Period
from stillwell.wire.messages import seconds_of
from stillwell.wire.sparkplug import DOUBLE, Payload
from stillwell_sim.bench.children import Child

PERIOD_S, LATEST = 0.05, 10  # of the rehearsal; samples by which a busy machine may be behind
STEPS_S = (0, 3600, -3600, 400 * 86_400, -1_500_000_000)  # by which the daemon's clock may be wrong
LIE = 1.5  # metres, on the street's pressure
# The daemon, on a clock that a file sets.
DAEMON = """
import mmap, sys, time
file = open(sys.argv[1], "r+b")
step, true = memoryview(mmap.mmap(file.fileno(), 8)).cast("q"), time.time_ns
time.time_ns = lambda: true() + step[0] * 10**9
time.time = lambda: time.time_ns() / 1e9
from stillwell.cli import main
main(["run", sys.argv[2]])
"""


class Node(threading.Thread):
    """It sends changes by alias, and gives the aliases out afresh at each birth."""

    def __init__(self, address, honest, rng):
        super().__init__(daemon=True)
        self.honest, self.origin, self._rng = honest, int(time.time() / PERIOD_S), rng
        self.played = []  # when it got to each row, which is late if this process was busy
        self.lying = self.garbling = self.losing = self.stopping = False
        self._unborn, self._seq, self._births, self._sent, self._held = True, 0, 0, {}, None
        self._client = Client(CallbackAPIVersion.VERSION2)
        self._client.on_message = lambda *_: setattr(self, "_unborn", True)
        self._client.connect(*address)
        self._client.subscribe("spBv1.0/town/NCMD/rtu")
        self._client.loop_start()

    def _message(self, row):
        birth, self._unborn, metrics = self._unborn, False, []
        if birth:
            self._seq, self._births, self._sent = 0, self._births + 1, {}
        for k, (tag, value) in enumerate(zip(waterworks.TOWN, self.honest[row].tolist(), strict=True)):
            value += LIE * (self.lying and tag == "street")
            if self._sent.get(tag) != value:
                self._sent[tag] = value
                named = {"name": tag.encode(), "datatype": DOUBLE} if birth else {}
                metrics.append({"alias": (k + self._births) % len(waterworks.TOWN), "double_value": value} | named)
        payload = Payload(timestamp=round(1000 * PERIOD_S * (self.origin + row)), seq=self._seq, metrics=metrics)
        self._seq = (self._seq + 1) % 256
        return f"spBv1.0/town/{'NBIRTH' if birth else 'NDATA'}/rtu", payload.SerializeToString()

    def run(self):
        for row in range(1, len(self.honest)):
            time.sleep(max((self.origin + row) * PERIOD_S - time.time(), 0))
            self.played.append(time.time())
            messages, chance = [self._message(row)], self._rng.random() if self.garbling else 1
            if self.stopping:
                break
            if self.losing:
                self.losing, messages = False, []
            elif self._held:
                self._held, messages = None, [*messages, self._held]
            elif chance < 0.2:
                self._held, messages = messages[0], []
            for message in messages * (2 if 0.2 < chance < 0.4 else 1):
                self._client.publish(*message)
        self._client.disconnect()
        self._client.loop_stop()


class Chaos(ExitStack):
    def __init__(self, folder, bundle, seed, seconds):
        super().__init__()
        self.folder, self.rng, self.model = folder, random.Random(seed), bundle.model
        self.recoveries, self.counts = {}, Counter()  # the seconds that each kind of fault took; other figures
        self._faults = []
        self._events, self._samples, self._clock, self._state = {}, set(), folder / "clock", folder / "state"
        self.bundle, self.site = shutil.copytree(bundle.folder, folder / "bundle"), folder / "site.toml"
        self.callback((broker := Mosquitto(folder)).stop)
        self.heard = Listener(broker.address)
        self.callback(self.heard.stop)
        self.node = Node(broker.address, waterworks.town(int(seconds / PERIOD_S), seed), random.Random(seed))
        self.node.start()
        self.callback(setattr, self.node, "stopping", True)
        settings = {"name": "town", "bundle": "bundle", "speed": self.model.period_s / PERIOD_S}
        settings |= {"mqtt": broker.address._asdict() | {"sparkplug_rebirth": True}, "publish": {"mqtt": "stillwell"}}
        settings |= {"tags": {tag: {"sparkplug": "town/rtu", "metric": tag} for tag in waterworks.TOWN}}
        self.site.write_text(tomli_w.dumps(settings))
        self._clock.write_bytes(bytes(8))
        self._log = self.enter_context((folder / "log").open("ab"))
        self._start()
        self.callback(lambda: self.daemon.stop())
        self._watching()

    def _start(self):
        self.daemon = Child([sys.executable, "-c", DAEMON, self._clock, self.site], self._log)

    def _logged(self, *words):
        return sum((self.folder / "log").read_text().count(each) for each in words)

    def _watching(self):
        """Until it has judged a whole sample of the present."""
        began = time.time()

        def is_fresh():
            assert self.daemon.process.poll() is None, (self.folder / "log").read_text()[-3000:]
            latest = self.heard.messages["estimate"][-5:]
            return any(not each["missing"] and self._true_time(each) > began for each in latest)

        eventually(is_fresh, 60)
        return time.time() - began

    def _true_time(self, message):
        stamp = seconds_of(message["time"])
        return min((stamp - step for step in STEPS_S), key=lambda each: abs(each - time.time()))

    # The faults.

    def kill(self):
        self.daemon.process.kill()
        self.daemon.process.wait()
        self._start()

    def step_the_clock(self):
        with self._clock.open("r+b") as file:
            file.write(np.int64(self.rng.choice(STEPS_S)).tobytes())

    def reload_badly(self):
        """A flipped bit in the site file may leave a sound one, so that is spoilt in other ways."""
        path = self.rng.choice([self.site, self.site, *self.bundle.glob("*.onnx"), *self.bundle.glob("[rc]*[nz]")])
        sound, refusals = path.read_bytes(), self._logged("not reloaded")
        spoilt = [b"", b"a = " + b"[" * 5000, b"\0" + self.rng.randbytes(999), sound[:30], None]
        path.unlink()
        path.mkdir() if (content := self.rng.choice(spoilt)) is None else path.write_bytes(content)
        self.daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda: self._logged("not reloaded") > refusals or self.daemon.process.poll() is not None)
        path.rmdir() if content is None else None
        path.write_bytes(sound)

    def reload(self):
        reloads = self._logged("watching")
        self.daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda: self._logged("watching") > reloads)

    def _flip(self, name):
        """While the daemon has the file open, and then it is killed or not."""
        eventually(lambda: self._check_stores(0) or len(self._samples) > 50)
        with (self._state / name).open("r+b") as file:
            content = np.frombuffer(file.read(), np.uint8)
            places = np.flatnonzero(content)
            file.seek(place := int(self.rng.choice(places[places != 63])))
            file.write(bytes([content[place] ^ 1 << self.rng.randrange(8)]))
        self._check_stores(8 * (name == ARCHIVE))
        if name == JOURNAL or self.rng.random() < 0.5:  # or a second flip might meet an event's only sound copy
            self.kill()

    def flip_in_the_journal(self):
        self._flip(JOURNAL)

    def flip_in_the_archive(self):
        self._flip(ARCHIVE)

    def garble_messages(self):
        self.node.garbling = True
        time.sleep(1)
        self.node.garbling = False

    def lose_a_message(self):
        self.node.losing = True
        time.sleep(3 * PERIOD_S)

    def begin_or_end_a_lie(self):
        self.node.lying = not self.node.lying
        time.sleep(10 * PERIOD_S)

    FAULTS = (
        begin_or_end_a_lie, garble_messages, reload_badly, step_the_clock, lose_a_message, reload,
        flip_in_the_archive, flip_in_the_journal, kill,
    )  # fmt: skip

    def suffer(self, fault):
        self._faults.append(fault.__name__)
        fault(self)
        self.recoveries.setdefault(fault.__name__, []).append(self._watching())
        self._check_estimates()

    # The checks.

    def _check_estimates(self):
        estimates, sensors = self.heard.messages["estimate"], self.model.sensors
        columns = [waterworks.TOWN.index(tag) for tag in sensors]
        for message in [estimates.pop(0) for _ in range(len(estimates))]:
            # A node that is late leaves its last row standing, or sends this one while the sample is still open.
            moment = self._true_time(message)
            played, row = bisect(self.node.played, moment), round(moment / PERIOD_S) - self.node.origin
            honest = self.node.honest[max(played - LATEST, 0) : max(played, row) + 2, columns]
            for tag, true, span in zip(sensors, honest.T, self.model.span, strict=True):
                if (told := message["sensors"][tag])["quality"] == "good":
                    allowed = max(told["bound"], 5 * message["states"][tag]["sd"], 0.05 * span)
                    self.counts["good values"] += 1
                    is_wrong = np.abs(message["corrected"][tag] - true).min() > allowed
                    self.counts["good and wrong"] += int(is_wrong)
                    if is_wrong:
                        self._tell(message, tag, row, true)

    def _tell(self, message, tag, row, true):
        told = message["sensors"][tag]
        print(f"After {self._faults[-3:]}, at {message['time']} and row {row}, {tag} was {message['corrected'][tag]}")
        print(f"  {told}, with {message['missing']} missing. It had been {true}", flush=True)

    def _check_stores(self, most_damaged):
        """All that was ever read or published is still there, but for so many chunks that are newly called damaged."""
        published = [{k: x for k, x in e.items() if k not in ("schema", "site")} for e in self.heard.messages["alarm"]]
        stored = {event["id"]: event for each in _patiently(read_incidents, self._state) for event in each.events}
        for event in [*self._events.values(), *published]:
            assert stored.get(event["id"]) == json.loads(json.dumps(event)), event
        samples, chunks = _patiently(_archived, self._state / ARCHIVE)
        lost = self._samples - samples
        assert len({self._chunks[each] for each in lost}) <= most_damaged
        self.counts["samples lost with their chunks"] += len(lost)
        self._events, self._samples, self._chunks = stored, samples, chunks

    def finish(self):
        eventually(
            lambda: not self._check_stores(0) and {e["id"] for e in self.heard.messages["alarm"]} >= {*self._events}
        )
        self.daemon.stop()
        self._check_stores(0)
        self._check_estimates()
        self.counts.update({"events": len(self._events), "samples kept": len(self._samples)})


def _patiently(read, path):
    """The daemon may be putting a mended file in its place just then."""
    try:
        return read(path)
    except BadInput:
        time.sleep(1)
        return read(path)


def _archived(path):
    """Each sample by its time and readings, and the number of the chunk that each is in."""
    with checked(ArchiveFile, path) as file:
        chunks = {
            (time, readings.tobytes()): number
            for number, (_, chunk) in enumerate(file.chunks(*Period()))
            for time, readings in zip(chunk.times.tolist(), chunk.readings, strict=True)
        }
    return set(chunks), chunks
