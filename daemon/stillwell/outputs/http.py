"""The read-only HTTP listener."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from ipaddress import ip_address
from pathlib import Path
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import generate_latest

from stillwell.config.peers import LOOPBACK, Address, is_address
from stillwell.errors import BadInput
from stillwell.outputs.board import Board
from stillwell.outputs.incident_pages import incident_page, list_page
from stillwell.outputs.metrics import registry_for
from stillwell.outputs.view import view
from stillwell.wire.listener import listening

PAGE = Path(__file__).parent / "page"
HEADERS = {
    "Cache-Control": "no-store",  # a cached answer would pass for a live one
    "Content-Security-Policy": "default-src 'self'; img-src data:; style-src 'self' 'unsafe-inline'",
    "X-Content-Type-Options": "nosniff",
}
Result = TypeVar("Result")


class _Turns:
    """Answers that are made in the daemon's loop come one at a time, and leave at least half of it to sampling."""

    def __init__(self) -> None:
        self._lock, self._rested_at = asyncio.Lock(), 0.0

    async def take(self, make: Callable[[], Result]) -> Result:
        async with self._lock:
            await asyncio.sleep(self._rested_at - time.monotonic())
            began, made = time.monotonic(), make()
            self._rested_at = 2 * time.monotonic() - began
            return made


@asynccontextmanager
async def serve_http(address: Address, board: Board) -> AsyncIterator[None]:
    registry, turns, builder = registry_for(board), _Turns(), ThreadPoolExecutor(1, "pages")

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
        return web.Response(body=await turns.take(lambda: generate_latest(registry)), headers=kind)

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if board.healthy else web.Response(text="stuck\n", status=503)

    async def current(request: web.Request) -> web.Response:
        trends, find = request.query.getall("trend", []), request.query.get("find", "")
        return await turns.take(lambda: web.json_response(view(board, trends, find), headers=HEADERS))

    async def plan(_: web.Request) -> web.Response:
        text = await turns.take(lambda: board.plan.model_dump_json() if board.plan else "null")
        return web.json_response(text=text, headers=HEADERS)

    async def built(build: Callable[[], str | None]) -> web.Response:
        """In a thread of their own, as pages read the disk. One that still waits is dropped when its client goes."""
        try:
            text = await asyncio.wrap_future(builder.submit(build))
        except BadInput as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n", headers=HEADERS) from error
        except ValueError as error:
            raise web.HTTPBadRequest(text="A date or a page's number is wrong.\n") from error
        if text is None:
            raise web.HTTPNotFound(text="The journal has no such incident.\n")
        return web.Response(text=text, content_type="text/html", headers=HEADERS)

    async def incidents(request: web.Request) -> web.Response:
        return await built(lambda: list_page(board, request.query))

    async def incident(request: web.Request) -> web.Response:
        number, saved = int(request.match_info["number"]), "save" in request.query
        response = await built(lambda: incident_page(board, number, saved))
        if saved:
            response.headers["Content-Disposition"] = f"attachment; filename=incident-{number}.html"
        return response

    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(PAGE / (request.path[1:] or "index.html"), headers=HEADERS)

    application = web.Application(middlewares=[own_names])
    application.add_routes(
        [
            web.get("/view", current),
            *(web.get(path, page) for path in ("/", "/page.css", "/page.js", "/times.js", "/map.js")),
        ]
    )
    application.add_routes([web.get("/metrics", metrics), web.get("/healthz", health), web.get("/plan", plan)])
    application.add_routes([web.get("/incidents", incidents), web.get("/incident/{number:[0-9]{1,18}}", incident)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.5, handler_cancellation=True)
    await runner.setup()
    try:
        assert runner.server
        async with listening(address, runner.server):
            yield
    finally:
        await runner.cleanup()
        builder.shutdown(wait=False, cancel_futures=True)
