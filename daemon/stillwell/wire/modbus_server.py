"""A Modbus TCP server that answers from a function. Each client gets one reply at a time, in turn with all else."""

import asyncio
import struct
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress

from pymodbus.constants import ExcCodes
from pymodbus.framer import FramerRTU, FramerSocket
from pymodbus.pdu import DecodePDU
from pymodbus.pdu.utils import pack_bitstring

from stillwell.config.peers import Address
from stillwell.wire.listener import listening
from stillwell.wire.registers import EXCEPTION, FUNCTIONS, MOST_REGISTERS

LONGEST_FRAME, MOST_BITS = 260, 2000
BIT_READS = (FUNCTIONS["coil"], FUNCTIONS["discrete"])
# From a unit, a function code and the rest of a request, to the rest of the reply. None leaves it unanswered.
Answer = Callable[[int, int, bytes], Awaitable[bytes | ExcCodes | None]]


def asked(function: int, request: bytes) -> tuple[int, int] | None:
    """The address and count of a read, if it is well formed."""
    address, count = int.from_bytes(request[:2]), int.from_bytes(request[2:])
    most = MOST_BITS if function in BIT_READS else MOST_REGISTERS
    return (address, count) if len(request) == 4 and 0 < count <= most else None


def packed(function: int, values: list[int]) -> bytes:
    """The reply to a read."""
    data = pack_bitstring([*map(bool, values)]) if function in BIT_READS else struct.pack(f">{len(values)}H", *values)
    return bytes([len(data)]) + data


async def _converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, answer: Answer, rtu: bool) -> None:
    """pymodbus makes the frames. Its server would take up all of a client's waiting requests at once."""
    framer, heard = (FramerRTU if rtu else FramerSocket)(DecodePDU(is_server=True)), b""
    with closing(writer), suppress(OSError):
        while not writer.is_closing():
            used, unit, number, request = framer.decode(heard)
            if not used:
                if len(heard) > LONGEST_FRAME or not (more := await reader.read(LONGEST_FRAME)):
                    return
                heard += more
                continue
            heard = heard[used:]
            reply = await answer(unit, request[0], request[1:]) if request else None
            if reply is not None and not writer.is_closing():
                body = request[:1] + reply if isinstance(reply, bytes) else bytes([request[0] | EXCEPTION, reply])
                writer.write(framer.encode(body, unit, number))
                await writer.drain()
            await asyncio.sleep(0)


@asynccontextmanager
async def serve_modbus(address: Address, answer: Answer, rtu: bool = False) -> AsyncIterator[int]:
    """Gives the port, which the system picks if the address has 0."""
    talks = set[asyncio.Task[None]]()

    def begin(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        talks.add(talk := asyncio.create_task(_converse(reader, writer, answer, rtu)))
        talk.add_done_callback(talks.discard)

    try:
        async with listening(address, lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), begin)) as port:
            yield port
    finally:
        for talk in talks:
            talk.cancel()
