"""The read-only HTTP listener."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import generate_latest

from stillwell.errors import Unavailable
from stillwell.formats.site import Address
from stillwell.outputs.board import Board
from stillwell.outputs.metrics import registry_for


@asynccontextmanager
async def serve_http(address: Address, board: Board) -> AsyncIterator[None]:
    registry = registry_for(board)

    async def metrics(_: web.Request) -> web.Response:
        kind = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(registry), headers=kind)

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if board.healthy else web.Response(text="stuck\n", status=503)

    application = web.Application()
    application.add_routes([web.get("/metrics", metrics), web.get("/healthz", health)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address).start()
        except OSError as error:
            raise Unavailable(f"cannot listen on {address}: {error.strerror}") from error
        yield
    finally:
        await runner.cleanup()
