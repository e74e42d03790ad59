"""A broker, the emulator and a real daemon process, wired together on loopback."""

import asyncio
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from stillwell.config.peers import Address
from stillwell.errors import Unavailable
from stillwell.storage.detectors import compile_for
from stillwell_sim.bench.children import Child, LocalBroker, free_address
from stillwell_sim.field.emulator import Emulator
from stillwell_sim.field.layout import write_site
from stillwell_sim.plants.process import Scan


@dataclass(frozen=True)
class Rig:
    emulator: Emulator
    daemon: Child
    http: Address
    registers: Address | None
    broker: Address
    log: Path

    def check(self) -> None:
        if self.daemon.process.poll() is not None:
            raise Unavailable(f"the daemon stopped:\n{self.log.read_text()[-2000:]}")

    async def run(self, observe: Callable[[Scan], None]) -> None:
        def watched(scan: Scan) -> None:
            self.check()
            observe(scan)

        await self.emulator.run(watched)


@asynccontextmanager
async def rigged(
    emulator: Emulator, embedded_broker: bool = False, http: Address | None = None, registers: Address | None = None
) -> AsyncIterator[Rig]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stillwell-")))
        broker = LocalBroker(folder, embedded_broker)
        compile_for(emulator.model)  # here, where the user is told of the wait
        await emulator.listen(stack, 0, broker, telemetry=False)
        http, site, log = http or free_address(), folder / "site.toml", folder / "daemon.log"
        write_site(site, settings := emulator.site(http, registers, folder))
        daemon = Child([sys.executable, "-m", "stillwell", "run", site], stack.enter_context(log.open("wb")))
        stack.push_async_callback(asyncio.to_thread, daemon.stop)
        rig = Rig(emulator, daemon, http, settings.publish.modbus, broker.address, log)
        await daemon.listening(http)
        rig.check()
        yield rig
