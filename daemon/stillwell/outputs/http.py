"""The read-only HTTP listener."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ipaddress import ip_address
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import generate_latest

from stillwell.formats.peers import LOOPBACK, Address, is_address
from stillwell.listener import listening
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

    @web.middleware
    async def own_names(request: web.Request, handler: Handler) -> web.StreamResponse:
        """A web page elsewhere can point a name of its own at loopback, and so read what is served there."""
        host = re.sub(r"^\[|]?(:\d*)?$", "", request.headers.get("Host", "localhost")).lower().rstrip(".")
        known = is_address(host) or host in ("localhost", address.host.lower(), *board.site.publish.http_hosts)
        if not known and ip_address(request.get_extra_info("sockname", [LOOPBACK])[0]).is_loopback:
            raise web.HTTPMisdirectedRequest(text="Add this host's name to publish.http_hosts in the site file.\n")
        return await handler(request)

    async def metrics(_: web.Request) -> web.Response:
        kind = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(registry), headers=kind)

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if board.healthy else web.Response(text="stuck\n", status=503)

    async def current(request: web.Request) -> web.Response:
        return web.json_response(view(board, request.query.getall("trend", [])), headers=HEADERS)

    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(PAGE / (request.path[1:] or "index.html"), headers=HEADERS)

    application = web.Application(middlewares=[own_names])
    application.add_routes(
        [web.get("/view", current), *(web.get(path, page) for path in ("/", "/page.css", "/page.js"))]
    )
    application.add_routes([web.get("/metrics", metrics), web.get("/healthz", health)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        assert runner.server
        async with listening(address, runner.server):
            yield
    finally:
        await runner.cleanup()
