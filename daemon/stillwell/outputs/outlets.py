"""The outputs that a site asks for. A reload reopens only those whose settings have changed."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, NamedTuple

from stillwell.config.site import Site
from stillwell.core.values import Verdict
from stillwell.outputs.board import Board
from stillwell.outputs.hmi import HmiRegisters
from stillwell.outputs.http import serve_http
from stillwell.outputs.mqtt import Publisher
from stillwell.wire.modbus_server import serve_modbus

Opener = Callable[[], AbstractAsyncContextManager[Any]]


class _Outlet(NamedTuple):
    stack: AsyncExitStack
    thing: object


class Outlets:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._open: dict[object, _Outlet] = {}  # by their settings
        self._publisher: Publisher | None = None

    def _wanted(self, site: Site) -> dict[object, Opener]:
        board, wanted = self._board, dict[object, Opener]()
        if http := site.publish.http:
            wanted["http", http] = lambda: serve_http(http, board)
        if modbus := site.publish.modbus:
            wanted["modbus", modbus] = lambda: serve_modbus(modbus, HmiRegisters(board).answer)
        if site.mqtt and site.publish.mqtt:
            wanted["mqtt", site.name, site.mqtt.identity(), site.publish.mqtt] = lambda: Publisher(site, board)
        return wanted

    async def open(self, site: Site) -> None:
        """If one cannot be opened, none changes."""
        wanted, fresh = self._wanted(site), dict[object, _Outlet]()
        async with AsyncExitStack() as undo:
            for settings in (settings for settings in wanted if settings not in self._open):
                stack = await undo.enter_async_context(AsyncExitStack())
                fresh[settings] = _Outlet(stack, await stack.enter_async_context(wanted[settings]()))
            undo.pop_all()
        for settings in self._open.keys() - wanted.keys():
            await self._open.pop(settings).stack.aclose()
        self._open |= fresh
        publishers = (outlet.thing for outlet in self._open.values() if isinstance(outlet.thing, Publisher))
        self._publisher = next(publishers, None)
        if self._publisher:
            self._publisher.start()
        self._board.journal.send = self._publisher.event if self._publisher else None

    def estimate(self, verdict: Verdict) -> None:
        if self._publisher:
            self._publisher.estimate(verdict)

    async def close(self) -> None:
        while self._open:
            await self._open.popitem()[1].stack.aclose()
