"""The daemon: samples in, verdicts out."""

import asyncio
import logging
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

from threadpoolctl import threadpool_limits

from stillwell.core.values import Alarm, Sample
from stillwell.field.acquisition import Acquisition
from stillwell.formats.bundle import read_bundle
from stillwell.formats.messages import alarm_events
from stillwell.formats.site import check_tags, read_site
from stillwell.localizer import load_detector
from stillwell.outputs.board import Board
from stillwell.outputs.http import serve_http
from stillwell.outputs.mqtt import Publisher

log = logging.getLogger(__name__)


class Service:
    """Building it checks every setting; nothing connects until `run`."""

    def __init__(self, path: Path) -> None:
        self.site = site = read_site(path)
        bundle = read_bundle(site.bundle)
        check_tags(path, site, bundle.model)
        self._detector = load_detector(bundle, site.pruning)
        self._acquisition = field = Acquisition(site, bundle.model)
        self._publisher = Publisher(site, bundle.model) if site.publish.mqtt else None
        self.board = Board(site.name, bundle.model, field.overdue_s, self._dropped, field.skews)
        self._alarms: tuple[Alarm, ...] = ()

    def _dropped(self) -> Counter[str]:
        return self._acquisition.dropped() + Counter(
            estimate=self._publisher.skipped if self._publisher else 0
        )

    async def run(self) -> None:
        """Until cancelled."""
        async with AsyncExitStack() as stack:
            if self.site.publish.http:
                await stack.enter_async_context(serve_http(self.site.publish.http, self.board))
            if self._publisher:
                self._publisher.start()
                stack.push_async_callback(asyncio.to_thread, self._publisher.stop)
            model = self.board.model
            log.info("watching %s: %d tags every %g s", self.site.name, len(model.tags), model.period_s)
            await self._acquisition.run(self._judge)

    def _judge(self, sample: Sample) -> None:
        started = time.perf_counter()
        verdict = self._detector.step(sample)
        self.board.post(verdict, time.perf_counter() - started)
        if verdict.alarms != self._alarms:
            for event in alarm_events(self.board.model, self._alarms, verdict):
                log.warning(
                    "%s %s %s", event["alarm"], event["event"], " ".join(t["name"] for t in event["tags"])
                )
                if self._publisher:
                    self._publisher.event(event)
            self._alarms = verdict.alarms
        if self._publisher:
            self._publisher.estimate(verdict)


async def run(path: Path) -> None:
    """Run the daemon until cancelled."""
    threadpool_limits(1)  # the matrices are small, and the HMI needs the other cores
    await Service(path).run()
