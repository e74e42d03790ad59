"""A TCP listener that idle or careless clients cannot use up."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from stillwell.config.peers import Address
from stillwell.errors import Unavailable

MOST_CLIENTS = 64  # so that the listeners leave most of a process's 1,024 files to the rest
IDLE_S = 600.0


class _Client(asyncio.Protocol):
    """Passes everything on to the protocol, and notes when the client last spoke."""

    transport: asyncio.Transport

    def __init__(self, clients: set["_Client"], protocol: asyncio.Protocol) -> None:
        self._clients, self._protocol, self._clock = clients, protocol, asyncio.get_running_loop().time
        self.spoken, self.heard_at = False, self._clock()

    def drop(self) -> None:
        self._clients.discard(self)
        self.transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """A newcomer always gets in. One that has never spoken makes room, or else the one that is silent longest."""
        if len(self._clients) >= MOST_CLIENTS:
            min(self._clients, key=lambda client: (client.spoken, client.heard_at)).drop()
        self.transport = transport
        self._clients.add(self)
        self._protocol.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self.spoken, self.heard_at = True, self._clock()
        self._protocol.data_received(data)

    def eof_received(self) -> bool | None:
        return self._protocol.eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        self._clients.discard(self)
        self._protocol.connection_lost(error)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()


@asynccontextmanager
async def listening(address: Address, protocol: Callable[[], asyncio.Protocol]) -> AsyncIterator[int]:
    """Gives the port, which the system picks if the address has 0."""
    loop, clients = asyncio.get_running_loop(), set[_Client]()

    async def expire() -> None:
        while True:
            await asyncio.sleep(IDLE_S / 10)
            for client in [each for each in clients if loop.time() - each.heard_at > IDLE_S]:
                client.drop()

    try:
        server = await loop.create_server(lambda: _Client(clients, protocol()), *address)
    except OSError as error:
        raise Unavailable(f"cannot listen on {address}: {error.strerror}") from error
    expiring = asyncio.create_task(expire())
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        expiring.cancel()
        server.close()
        for client in list(clients):
            client.drop()
