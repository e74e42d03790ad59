"""Replies as a network really delivers them."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from stillwell.field.link import BadReply, Link, Silent
from stillwell.formats.registers import Request
from stillwell.formats.site import Device


def frame(number, unit, body):
    return number.to_bytes(2) + bytes(2) + (len(body) + 1).to_bytes(2) + bytes([unit, *body])


@asynccontextmanager
async def answering(pieces):
    """Gives a function that reads one register from a device that sends `pieces(number)`, and hangs up."""

    async def serve(reader, writer):
        for piece in pieces(int.from_bytes((await reader.readexactly(12))[:2])):
            writer.write(piece)
            await asyncio.sleep(0.005)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server, asyncio.timeout(20):
        link, device = Link(1), Device(host="127.0.0.1", port=server.sockets[0].getsockname()[1], timeout_s=60)
        try:
            yield lambda: link.read(device, Request("input", 0, 1, ()))
        finally:
            link.close()


async def test_a_reply_may_come_a_byte_at_a_time():
    async with answering(lambda number: [bytes([byte]) for byte in frame(number, 1, [4, 2, 1, 7])]) as read:
        assert await read() == [263]


async def test_replies_to_other_requests_units_and_functions_are_passed_over():
    def pieces(number):
        others = frame(number + 1, 1, [4, 2, 0, 1]) + frame(number, 2, [4, 2, 0, 2]) + frame(number, 1, [3, 2, 0, 3])
        return [others + frame(number, 1, [4, 2, 0, 4])]

    async with answering(pieces) as read:
        assert await read() == [4]


@pytest.mark.parametrize("body", [[4], [4, 2], [4, 2, 0], [4, 4, 0, 1], [0x84]])
async def test_a_malformed_reply_gives_no_value(body):
    async with answering(lambda number: [frame(number, 1, body)]) as read:
        with pytest.raises(BadReply):
            await read()


async def test_a_device_that_hangs_up_is_silent_at_once_and_is_called_again():
    replies = [[frame(1, 1, [4, 2, 0, 9])], [b"\xff" * 40]]
    async with answering(lambda _: replies.pop()) as read:
        with pytest.raises(Silent):
            await read()
        assert await read() == [9]
