"""The daemon's acquisition, run against scripted devices over real sockets."""

import asyncio
import json
import struct
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import numpy as np
from paho.mqtt.publish import single

from helpers import random_model
from stillwell.config.site import Site
from stillwell.core.values import Status
from stillwell.field.acquisition import Acquisition
from stillwell.field.assembler import Assembler
from stillwell.field.subscription import Received
from stillwell.field.timeline import Timeline

PERIOD_S = 0.05


def crc(frame):
    total = 0xFFFF
    for byte in frame:
        total ^= byte
        for _ in range(8):
            total = total >> 1 ^ 0xA001 * (total & 1)
    return total.to_bytes(2, "little")


class Gateway:
    """A Modbus server written from the specification, so that it shares no fault with the product's.

    Unless told otherwise, a register holds 1000 * unit + its address. `script(unit, address, count)` may
    give other words, an exception code, or "silent".
    """

    def __init__(self, rtu=False):
        self.rtu, self.script, self.delay = rtu, lambda *_: None, lambda *_: 0
        self.requests, self.clients, self.most_clients, self.overlaps, self.times = [], 0, 0, 0, []
        self._busy, self._line = 0, None

    def _reply(self, unit, function, address, count):
        words = self.script(unit, address, count)
        if words == "silent":
            return None
        if isinstance(words, int):
            return bytes([unit, function | 0x80, words])
        words = [1000 * unit + at for at in range(address, address + count)] if words is None else words
        if function <= 2:
            data = sum((word & 1) << k for k, word in enumerate(words)).to_bytes(-(-len(words) // 8), "little")
        else:
            data = struct.pack(f">{len(words)}H", *words)
        return bytes([unit, function, len(data)]) + data

    async def _answer(self, writer, header, request):
        self._busy += 1
        await asyncio.sleep(self.delay(*request))
        self._busy -= 1
        if body := self._reply(*request):
            # A serial gateway passes a late reply to whoever is connected by then.
            line = self._line if self.rtu else writer
            line.write(body + crc(body) if self.rtu else header[:4] + len(body).to_bytes(2) + body)

    async def _serve(self, reader, writer):
        self.clients, self._line = self.clients + 1, writer
        self.connected_at = asyncio.get_running_loop().time()
        self.most_clients = max(self.most_clients, self.clients)
        async with asyncio.TaskGroup() as answers:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    frame = await reader.readexactly(8 if self.rtu else 12)
                    request = struct.unpack(">BBHH", frame[:6] if self.rtu else frame[6:])
                    self.requests.append(request)
                    self.times.append(asyncio.get_running_loop().time())
                    self.overlaps += self._busy
                    answers.create_task(self._answer(writer, frame, request))
            self.clients -= 1
        writer.close()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()

    def device(self, unit=1, **settings):
        return {
            "host": "127.0.0.1",
            "port": self.port,
            "unit": unit,
            "framing": "rtu" if self.rtu else "tcp",
        } | settings


def register(device, address, **settings):
    return {"device": device, "table": "input", "address": address, "type": "uint16"} | settings


def site_and_model(tags, period_s=PERIOD_S, **settings):
    site = Site.model_validate({"name": "test", "bundle": ".", "tags": tags} | settings)
    model = random_model(np.random.default_rng(0), p=0, m=len(tags))
    return site, replace(model, sensors=tuple(tags), period_s=period_s)


class Samples(list):
    async def until(self, condition):
        """The first sample from now on that meets the condition."""
        seen = len(self)
        async with asyncio.timeout(30):
            while True:
                await asyncio.sleep(0.01)
                for sample in self[seen:]:
                    if condition(sample):
                        return sample
                seen = len(self)

    async def statuses(self, *expected):
        return await self.until(lambda sample: sample.status.tolist() == list(expected))

    async def more(self, count):
        start = len(self)
        await self.until(lambda _: len(self) >= start + count)
        return self[start:]


@asynccontextmanager
async def acquiring(tags, before=None, faulty=(), close=True, **settings):
    samples = Samples()
    samples.acquisition = Acquisition(*site_and_model(tags, **settings), before, faulty)

    async def deliver(sample):
        samples.append(sample)

    task = asyncio.create_task(samples.acquisition.run(deliver))
    try:
        yield samples
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        if close:
            await samples.acquisition.close()


async def send(broker, topic, payload, **more):
    await asyncio.to_thread(single, topic, payload, qos=1, hostname="127.0.0.1", port=broker.address.port, **more)


@asynccontextmanager
async def sending(broker, topic, payload, **more):
    async def repeat():
        while not done.is_set():
            await send(broker, topic, payload(), **more)
            await asyncio.sleep(0.01)

    done = asyncio.Event()
    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        done.set()  # a send that outlived the broker would retry for ever
        await task


async def subscribed(samples):
    await samples.until(lambda _: all(source.subscription.subscribed for source in samples.acquisition.sources))


class Bench:
    """Messages go straight to a source on a clock of the test's own, and samples come out."""

    def __init__(self, source, tags, period_s=1, **settings):
        self.now = self.wall = 1_800_000_000.0
        site, model = site_and_model(tags, period_s, **{"mqtt": {"host": "127.0.0.1"}} | settings)
        self.intake = Assembler(site, model, Timeline(period_s, lambda: self.now, lambda: self.wall))
        self.source = source(self.intake)

    def hear(self, topic, payload, retained=False):
        payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        self.source.read(Received(self.intake.timeline.now(), topic, payload, retained))

    def sample(self):
        """That of the present period, as values or else their statuses. The clock moves on to the next."""
        self.source.drain()
        *_, sample = self.intake.due(self.intake.timeline.now() + 0.9)
        self.now, self.wall = self.now + self.intake.timeline.period_s, self.wall + self.intake.timeline.period_s
        return [
            Status(status).name if status else value for value, status in zip(sample.values, sample.status, strict=True)
        ]
