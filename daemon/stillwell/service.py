"""The daemon: samples in, verdicts out."""

import asyncio
import logging
import signal
import time
from contextlib import AsyncExitStack
from datetime import datetime
from pathlib import Path

from threadpoolctl import threadpool_limits

from stillwell.core.values import ATTACK_ALARMS, Alarm, AlarmKind, Sample, Verdict
from stillwell.errors import BadInput, Unavailable
from stillwell.field.acquisition import Acquisition
from stillwell.formats.messages import alarm_message, alarm_of, changes, iso
from stillwell.formats.policy import read_advisor
from stillwell.formats.register_map import RegisterMap, read_register_map
from stillwell.formats.site import Site, bundle_of, read_site
from stillwell.localizer import load_detector
from stillwell.outputs.board import Board
from stillwell.outputs.journal import Journal
from stillwell.outputs.outlets import Outlets
from stillwell.outputs.recorder import Recorder
from stillwell.outputs.watchdog import feed_watchdog

log = logging.getLogger(__name__)


class Settings:
    """A site file with all that it refers to, checked. Nothing is connected or written."""

    def __init__(self, path: Path) -> None:
        self.site = site = read_site(path)
        self.bundle = bundle_of(path, site)
        self.detector = load_detector(self.bundle, site.pruning)
        self.advisor = read_advisor(site.policy, self.bundle) if site.policy else None
        self.stored = read_register_map(site.state_dir) if site.publish.modbus else RegisterMap()


class Service:
    def __init__(self, path: Path) -> None:
        self._path, self._settings = path, Settings(path)
        site, bundle = self._settings.site, self._settings.bundle
        self._detector, self._acquisition = self._settings.detector, Acquisition(site, bundle.model)
        self._journal = Journal(site.state_dir, site.journal_mb * 2**20)
        self._recorder = Recorder(self._detector, bundle.sha256, self._journal.record)
        self._board = Board(site, bundle, self._acquisition, self._journal, self._settings.stored)
        self._outlets = Outlets(self._board)
        self._announced: tuple[Alarm, ...] = ()

    async def run(self, hang_up: asyncio.Event, forget_alarms: bool) -> None:
        """Until cancelled."""
        async with AsyncExitStack() as stack:
            self._journal.load()  # first, as a second daemon must not speak on the first one's topics
            stack.push_async_callback(self._outlets.close)
            stack.push_async_callback(asyncio.to_thread, self._journal.stop)
            await self._outlets.open(self._board.site)
            self._journal.start()
            stack.callback(lambda: self._recorder.finish())
            stack.push_async_callback(lambda: self._acquisition.close())
            self._resume(forget_alarms)
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            tasks.create_task(feed_watchdog(self._board))
            while True:
                sampling = tasks.create_task(self._acquisition.run(self._judge))
                settings = await self._reloaded(hang_up)
                sampling.cancel()
                await asyncio.wait([sampling])
                before = self._acquisition
                self._adopt(settings)
                self._board.dropped += before.dropped()
                await before.close()

    def _resume(self, forget_alarms: bool) -> None:
        journal, advisor = self._journal, self._settings.advisor
        for event in list(journal.standing.values()) if forget_alarms else ():
            last = {key: value for key, value in event.items() if key not in ("id", "incident")}
            journal.add(last | {"event": "cleared", "time": iso(time.time())})
        self._announced = tuple(map(alarm_of, journal.standing.values()))
        self._detector.restart(self._announced)
        causes = [event for event in journal.recent if event["alarm"] in (*ATTACK_ALARMS, AlarmKind.BLIND)]
        if advisor and causes:
            advisor.resume(time.time() - datetime.fromisoformat(causes[-1]["time"]).timestamp())
        self._adopt(self._settings)

    async def _reloaded(self, hang_up: asyncio.Event) -> Settings:
        """Wait for a SIGHUP whose settings work. Sampling goes on meanwhile."""
        while True:
            await hang_up.wait()
            hang_up.clear()
            try:
                settings = await asyncio.to_thread(Settings, self._path)
                if settings.site.state_dir != self._board.site.state_dir:
                    raise BadInput(f"{self._path}: state_dir: changing it needs a restart")
                Acquisition(settings.site, settings.bundle.model)  # checks the credentials
                await self._outlets.open(settings.site)
            except (BadInput, Unavailable) as error:
                log.error("not reloaded, so nothing has changed: %s", error)
                self._board.reload_failed = True
            else:
                return settings

    def _adopt(self, settings: Settings) -> None:
        board, site, bundle = self._board, settings.site, settings.bundle
        self._recorder.finish()
        if bundle.sha256 == board.bundle.sha256:
            settings.detector.memory = self._detector.memory
        else:
            settings.detector.restart(self._detector.alarms)
            board.latest = None
            board.trend.clear()
        self._detector = settings.detector
        self._detector.release(site.out_of_service)
        faulty = [
            tag for alarm in self._detector.alarms if alarm.kind is AlarmKind.INSTRUMENT_FAULT for tag in alarm.tags
        ]
        self._acquisition = Acquisition(site, bundle.model, self._acquisition, faulty)
        self._recorder = Recorder(self._detector, bundle.sha256, self._journal.record)
        self._journal.most_bytes = site.journal_mb * 2**20
        board.site, board.bundle, board.source = site, bundle, self._acquisition
        board.alarms, board.reload_failed = self._detector.alarms, False
        board.advise_by(settings.advisor)
        self._allot(site, settings.stored)
        model = bundle.model
        log.info(
            "watching %s: %d tags every %g s, bundle %s", site.name, len(model.tags), model.period_s, bundle.sha256
        )

    def _allot(self, site: Site, stored: RegisterMap) -> None:
        """What has been served keeps its addresses, even if the disk failed to store them."""
        board = self._board
        if site.publish.modbus:
            board.addresses = max(stored, board.addresses, key=lambda each: len(each.slots)).covering(board.model)
            try:
                if board.addresses != stored:
                    board.addresses.save(site.state_dir)
            except (BadInput, OSError) as error:
                log.error("the register map is not saved: %s", error)

    def _judge(self, sample: Sample) -> None:
        self._recorder.coming(sample)
        started = time.perf_counter()
        verdict = self._detector.step(sample)
        self._board.post(verdict, time.perf_counter() - started)
        if verdict.alarms != self._announced:
            self._announce(verdict)
        self._outlets.estimate(verdict)

    def _announce(self, verdict: Verdict) -> None:
        bundle = self._board.bundle
        for change, alarm in changes(self._announced, verdict.alarms):
            log.warning("%s %s %s", alarm.kind, change, " ".join(alarm.tags))
            message = alarm_message(bundle.model, alarm, verdict)
            message |= {"advice": advice.value} if (advice := self._board.advice) else {}
            event = self._journal.add({"event": change} | message | {"bundle_sha256": bundle.sha256})
            if change == "raised":
                self._recorder.raised(event["incident"], alarm.onset)
        self._announced = verdict.alarms


async def run(path: Path, forget_alarms: bool = False) -> None:
    """Run the daemon until cancelled."""
    threadpool_limits(1)  # the matrices are small, and the HMI needs the other cores
    hang_up = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hang_up.set)
    await Service(path).run(hang_up, forget_alarms)
