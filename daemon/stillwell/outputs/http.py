"""The read-only HTTP listener."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from prometheus_client import generate_latest

from stillwell.errors import Unavailable
from stillwell.formats.site import Address
from stillwell.outputs.board import Board
from stillwell.outputs.metrics import registry_for
from stillwell.outputs.view import view

PAGE = Path(__file__).parent / "page"
HEADERS = {
    "Cache-Control": "no-store",  # a cached answer would pass for a live one
    "Content-Security-Policy": "default-src 'self'; img-src data:",
    "X-Content-Type-Options": "nosniff",
}


@asynccontextmanager
async def serve_http(address: Address, board: Board) -> AsyncIterator[None]:
    registry = registry_for(board)

    async def metrics(_: web.Request) -> web.Response:
        kind = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(registry), headers=kind)

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if board.healthy else web.Response(text="stuck\n", status=503)

    async def current(request: web.Request) -> web.Response:
        return web.json_response(view(board, request.query.getall("trend", [])), headers=HEADERS)

    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(PAGE / (request.path[1:] or "index.html"), headers=HEADERS)

    application = web.Application()
    application.add_routes(
        [web.get("/view", current), *(web.get(path, page) for path in ("/", "/page.css", "/page.js"))]
    )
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
