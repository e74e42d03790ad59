"""Stalls the broker and a scraper for a minute, and watches the daemon's memory and its time to name a sensor."""

import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))
from helpers import eventually
from live import Site


def seconds_to_name(site, sensor):
    site.inject("bias", sensor, "--size", "0.2")
    start = time.monotonic()
    eventually(lambda: sensor in site.suspects())
    return time.monotonic() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder)) as site, socket.socket() as scraper:
        site.start(warm=500)
        print(f"named after {seconds_to_name(site, 'L2'):.2f} s before the stall")
        site.broker.child.process.send_signal(signal.SIGSTOP)
        scraper.connect(site.http)
        scraper.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 1000)
        for _ in range(4):
            time.sleep(15)
            print(f"{psutil.Process(site.daemon.process.pid).memory_info().rss / 2**20:.1f} MB")
        print(f"named after {seconds_to_name(site, 'L7'):.2f} s during it")
