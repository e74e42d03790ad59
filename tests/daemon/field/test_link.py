"""Replies as a network really delivers them."""

import asyncio
import os
import socket
from contextlib import asynccontextmanager

import pytest

from fieldwork import Gateway
from stillwell.config.peers import Device
from stillwell.field.link import BadReply, Link, Silent, timeout_of
from stillwell.wire.registers import Request


def frame(number, unit, body):
    return number.to_bytes(2) + bytes(2) + (len(body) + 1).to_bytes(2) + bytes([unit, *body])


@asynccontextmanager
async def answering(pieces, lone=True):
    """Gives a function that reads one register from a device that sends `pieces(number)`, and hangs up."""

    async def serve(reader, writer):
        for piece in pieces(int.from_bytes((await reader.readexactly(12))[:2])):
            writer.write(piece)
            await asyncio.sleep(0.005)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server, asyncio.timeout(20):
        link, device = Link(1, lone), Device(host="127.0.0.1", port=server.sockets[0].getsockname()[1], timeout_s=60)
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


async def test_a_reply_as_unit_0_counts_only_where_no_other_unit_could_have_sent_it():
    async with answering(lambda number: [frame(number, 0, [4, 2, 0, 9])]) as read:
        assert await read() == [9]
    async with answering(lambda number: [frame(number, 0, [4, 2, 0, 9])], lone=False) as read:
        with pytest.raises(Silent, match="came as unit 0"):
            await read()


def test_the_timeout_allows_for_a_slow_line():
    request = Request("input", 0, 125, ())
    assert timeout_of(Device(serial="/dev/null"), request, 0.1) == pytest.approx(0.2 + 0.28, abs=0.01)
    assert timeout_of(Device(host="plc"), request, 0.1) == 0.2


async def test_a_line_gets_its_silence_a_pause_follows_connecting_and_the_connection_is_kept_alive():
    async with Gateway(rtu=True) as gateway:
        for keys, least_s in (({"baud": 1200}, 3.5 * 10 / 1200), ({"pause_s": 0.05}, 0.05)):
            link, device = Link(10), Device(**gateway.device(**keys))
            for _ in range(2):
                await link.read(device, Request("input", 0, 1, ()))
            assert gateway.times[-1] - gateway.times[-2] >= least_s
            assert gateway.times[-2] - gateway.connected_at >= least_s - 0.01
            assert link._open[0].get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            link.close()


@pytest.mark.parametrize("keys", [{"baud": 2**40}, {"parity": "E"}, {"serial": "/dev/null"}])
async def test_a_serial_port_that_rejects_its_settings_gives_a_message(keys):
    near, far = os.openpty()
    link, device = Link(0.1), Device(**{"serial": os.ttyname(far)} | keys)
    with pytest.raises(Silent):  # a terminal refuses parity only when nothing else changes
        await link.read(device, Request("input", 0, 1, ()))
    with pytest.raises(Silent, match="cannot connect to /dev"):
        await link.read(device, Request("input", 0, 1, ()))
    os.close(near)
    os.close(far)
