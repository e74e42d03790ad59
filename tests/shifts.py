"""The daemon on a simulated clock, with samples handed to it and no sockets."""

import json
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import tomli_w

import waterworks
from helpers import eventually, stillwell
from stillwell.core.values import Sample
from stillwell.outputs.archive import Archive
from stillwell.outputs.board import Board
from stillwell.outputs.journal import Journal
from stillwell.service.watch import Settings, Watch

PERIOD_S, DAY = 900, 96


class Daemon(ExitStack):
    """Row 0 of the town's readings is taken at `start`."""

    def __init__(self, folder, bundle, tags=waterworks.TOWN, start=waterworks.START + 100 * 86_400):
        super().__init__()
        self.file, self.start, self.row = folder / "site.toml", start, 0
        self.enter_context(mock.patch("time.time", lambda: self.start + (self.row - 0.5) * PERIOD_S))
        self.settings = {"name": "town", "mqtt": {"host": "127.0.0.1"}}
        self.edit(bundle=str(bundle), tags=tags)
        self.run()
        self.callback(self.stop)

    def edit(self, **settings):
        if "tags" in settings:
            settings["tags"] = {tag: {"topic": f"t{k}"} for k, tag in enumerate(settings["tags"])}
        self.settings |= settings
        self.file.write_text(tomli_w.dumps(self.settings))

    def run(self):
        settings = Settings(self.file)
        site, source = (
            settings.site,
            SimpleNamespace(overdue_s=lambda: 0, dropped=Counter, skews=dict, faults=dict, expiries=dict),
        )
        journal, archive = Journal(site.state_dir, 1e8), Archive(site.state_dir, site.archive_days, site.archive_mb)
        self.board = Board(site, settings.bundle, source, journal, archive, settings.stored)
        journal.load()
        self.watch = Watch(self.board, settings)
        journal.start()
        archive.check()

    def stop(self, killed=False):
        if not killed:
            self.watch.close()
            self.board.archive.flush()
        self.board.journal.stop()
        self.board.archive.stop()

    def reload(self, **settings):
        self.edit(**settings)
        self.watch.reload(Settings(self.file))

    def live(self, values, until, names=waterworks.TOWN):
        """From the present row up to that one. Gives the verdicts."""
        order, verdicts = [names.index(tag) for tag in self.board.site.order(self.board.model)], []
        while self.row < until:
            verdicts.append(
                self.watch.judge(
                    Sample.of(self.start + self.row * PERIOD_S / self.board.site.speed, values[self.row, order])
                )
            )
            self.row += 1
        self.board.archive.flush()
        return verdicts

    def command(self, name, *arguments):
        result = stillwell(name, *["--site"] * (name == "learn"), self.file, *arguments)
        assert result.exit_code == 0, result.output
        if name == "maintenance":
            self.board.journal.look()
        return result.stdout

    def events(self, *options):
        """Once the journal has them all."""
        last = self.board.journal.recent[-1]["id"] if self.board.journal.recent else None
        eventually(lambda: not last or any(each["id"] == last for each in json.loads(self.command("alarms", "--json"))))
        return json.loads(self.command("alarms", "--json", *options))
