"""Child processes that cannot outlive the emulator: a broker on loopback, and the daemon."""

import asyncio
import ctypes
import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from stillwell.config.peers import LOOPBACK, Address
from stillwell.errors import Unavailable

PR_SET_PDEATHSIG = 1
START_S = 300  # a daemon may have to compile its detector


def free_address() -> Address:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return Address(*probe.getsockname())


def is_listening(address: Address) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


class Child:
    def __init__(self, command: Sequence[str | Path], log: IO[bytes] | int = subprocess.DEVNULL) -> None:
        prctl = ctypes.CDLL(None).prctl
        # In its own session, so that Ctrl-C reaches only the parent, which then stops things in order.
        self.process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True,
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        )  # fmt: skip

    async def listening(self, address: Address) -> bool:
        """Wait until it listens there, or has ended."""
        for _ in range(START_S * 20):
            if self.process.poll() is not None or is_listening(address):
                break
            await asyncio.sleep(0.05)
        return self.process.poll() is None and is_listening(address)

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def find_mosquitto() -> str | None:
    return shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}:/usr/sbin")


class LocalBroker:
    """Mosquitto if it is installed and wanted, and otherwise the embedded broker."""

    def __init__(self, folder: Path, embedded: bool = False) -> None:
        self.address = free_address()
        self._child: Child | None = None
        self._command: list[str | Path] = [
            sys.executable,
            "-m",
            "stillwell_sim.field.embedded_broker",
            str(self.address),
        ]
        if not embedded and (mosquitto := find_mosquitto()):
            # Mosquitto started by root changes user, which would cancel the signal that ends it with us.
            settings = (
                f"listener {self.address.port} {LOOPBACK}\nallow_anonymous true\nset_tcp_nodelay true\nuser root\n"
            )
            (folder / "mosquitto.conf").write_text(settings)
            self._command = [mosquitto, "-c", folder / "mosquitto.conf"]
        elif not importlib.util.find_spec("amqtt"):
            raise Unavailable("this needs a broker: install Stillwell with its `demo` extra")

    @property
    def running(self) -> bool:
        return self._child is not None

    def launch(self) -> Child:
        self._child = self._child or Child(self._command)
        return self._child

    async def start(self) -> None:
        if not await self.launch().listening(self.address):
            raise Unavailable(f"the broker did not start on {self.address}")

    def stop(self) -> None:
        if self._child:
            self._child.process.kill()  # as in a crash; it has nothing to save
            self._child.process.wait()
            self._child = None
