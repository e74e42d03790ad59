"""A Modbus TCP server that answers from a function, and knows only the function codes it is given."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Any, Protocol

from pymodbus import FramerType
from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer

from stillwell.errors import Unavailable
from stillwell.formats.site import Address


class Registers(Protocol):
    """The part of pymodbus's datastore that read requests call."""

    async def async_getValues(self, unit: int, function: int, address: int, count: int) -> list[int] | ExcCodes:
        """Raise NoSuchIdException to leave the request unanswered."""


@asynccontextmanager
async def serve_modbus(
    address: Address, registers: Registers, functions: Collection[int], rtu: bool = False
) -> AsyncIterator[int]:
    """Gives the port, which the system picks if the address has 0."""
    framer = FramerType.RTU if rtu else FramerType.SOCKET
    server: Any = ModbusTcpServer([], address=address, framer=framer, ignore_missing_devices=True)
    server.context = registers
    # A hook in the datastore would miss the file and queue functions, which never reach it.
    server.decoder.pdu_table = {code: server.decoder.pdu_table[code] for code in functions}
    if not await server.listen():
        raise Unavailable(f"cannot listen on {address}: the port is in use, or the address is not this machine's")
    try:
        yield server.transport.sockets[0].getsockname()[1]
    finally:
        await server.shutdown()
