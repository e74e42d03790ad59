"""The daemon: samples in, verdicts out."""

import asyncio
import logging
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

from stillwell.config.site import Site
from stillwell.core.values import AlarmKind, Sample
from stillwell.errors import BadInput, Unavailable, listing
from stillwell.field.acquisition import Acquisition
from stillwell.outputs.archive import Archive
from stillwell.outputs.board import Board
from stillwell.outputs.journal import Journal
from stillwell.outputs.outlets import Outlets
from stillwell.outputs.watchdog import feed_watchdog
from stillwell.service.watch import Settings, Watch
from stillwell.storage.register_map import RegisterMap

log = logging.getLogger(__name__)

# Tags. A larger plant's step would hold up the polling, and the gaps from that would make the next step longer still.
MOST_IN_LOOP = 150


class Service:
    def __init__(self, path: Path) -> None:
        self._path, self._settings = path, Settings(path)
        site, bundle = self._settings.site, self._settings.bundle
        self._acquisition = Acquisition(site, bundle.model)
        journal = Journal(site.state_dir, site.journal_mb * 2**20)
        archive = Archive(site.state_dir, site.archive_days, site.archive_mb)
        self._board = Board(site, bundle, self._acquisition, journal, archive, self._settings.stored)
        self._outlets = Outlets(self._board)

    async def run(self, hang_up: asyncio.Event, forget_alarms: bool) -> None:
        """Until cancelled."""
        board = self._board

        async def judge(read: Sample) -> None:
            if len(board.model.tags) <= MOST_IN_LOOP:
                self._outlets.estimate(watch.judge(read))
                return
            step = thread.submit(watch.step, watch.prepare(read))
            try:
                await asyncio.wait([asyncio.wrap_future(step)])
            finally:  # a stop or a reload waits for it
                self._outlets.estimate(watch.conclude(read, *step.result()))

        async with AsyncExitStack() as stack:
            thread = stack.enter_context(ThreadPoolExecutor(1))
            board.journal.load()  # first, as a second daemon must not speak on the first one's topics
            stack.push_async_callback(self._outlets.close)
            stack.push_async_callback(asyncio.to_thread, board.archive.stop)
            stack.push_async_callback(asyncio.to_thread, board.journal.stop)
            watch = Watch(board, self._settings, forget_alarms)
            await self._outlets.open(board.site)
            board.journal.start()
            board.archive.start()
            stack.callback(watch.close)
            stack.push_async_callback(lambda: self._acquisition.close())
            self._connect(self._settings)
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            tasks.create_task(feed_watchdog(board))
            while True:
                sampling = tasks.create_task(self._acquisition.run(judge))
                settings = await self._reloaded(hang_up)
                sampling.cancel()
                await asyncio.wait([sampling])
                await self._switch(watch, settings)

    async def _reloaded(self, hang_up: asyncio.Event) -> Settings:
        """Wait for a SIGHUP whose settings work. Sampling goes on meanwhile."""
        while True:
            await hang_up.wait()
            hang_up.clear()
            with self._refusing():
                settings = await asyncio.to_thread(Settings, self._path)
                if settings.site.state_dir != self._board.site.state_dir:
                    raise BadInput(f"{self._path}: state_dir: changing it needs a restart")
                if settings.site.publish.modbus:
                    self._board.addresses.covering(settings.bundle.model)
                Acquisition(settings.site, settings.bundle.model)  # checks the credentials
                await self._outlets.open(settings.site)
                return settings

    async def _switch(self, watch: Watch, settings: Settings) -> None:
        """Between two samples. If that fails, everything is put back."""
        before = self._acquisition
        with self._refusing():
            watch.reload(settings, lambda: self._connect(settings))
            self._settings = settings
            self._board.dropped += before.dropped()
            await before.close()
        if self._settings is not settings:
            with self._refusing():
                await self._outlets.open(self._settings.site)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        """Whatever goes wrong in a reload, the daemon goes on."""
        try:
            yield
        except Exception as error:
            foreseen = isinstance(error, BadInput | Unavailable)
            log.error("not reloaded, so nothing has changed: %s", error, exc_info=not foreseen)
            self._board.reload_failed = True

    def _connect(self, settings: Settings) -> None:
        board, site, model = self._board, settings.site, settings.bundle.model
        faulty = [tag for alarm in board.alarms if alarm.kind is AlarmKind.INSTRUMENT_FAULT for tag in alarm.tags]
        board.source = self._acquisition = Acquisition(site, model, self._acquisition, faulty)
        board.reload_failed = False
        self._allot(site, settings.stored)
        digest = settings.bundle.sha256
        log.info("watching %s: %d tags every %g s, bundle %s", site.name, len(model.tags), model.period_s, digest)
        if spare := site.order(model)[len(model.tags) :]:
            log.info("only archiving %s, which the bundle does not use", listing(spare))

    def _allot(self, site: Site, stored: RegisterMap) -> None:
        """What has been served keeps its addresses, even if the disk failed to store them."""
        board = self._board
        if site.publish.modbus:
            try:
                board.addresses = max(stored, board.addresses, key=lambda each: len(each.slots)).covering(board.model)
                if board.addresses != stored:
                    board.addresses.save(site.state_dir)
            except (BadInput, OSError) as error:
                log.error("the register map is not saved: %s", error)


async def run(path: Path, forget_alarms: bool = False) -> None:
    """Run the daemon until cancelled."""
    hang_up = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hang_up.set)
    await Service(path).run(hang_up, forget_alarms)
