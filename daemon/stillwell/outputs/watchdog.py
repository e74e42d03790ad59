"""Tells systemd that the daemon is ready, and then that its loop is making progress."""

import asyncio
import os
import socket
from contextlib import suppress

from stillwell.outputs.board import Board

EVERY_S = 1.0


async def feed_watchdog(board: Board) -> None:
    """Between hourly samples, progress means that the loop turns and no sample is overdue."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
        while True:
            if board.healthy:
                with suppress(OSError):  # systemd acts on the silence
                    systemd.sendto(b"READY=1\nWATCHDOG=1", "\0" + address[1:] if address[0] == "@" else address)
            await asyncio.sleep(EVERY_S)
