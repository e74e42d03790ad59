"""Fuzzes the parsers under a cap on memory: fuzz.py MINUTES [PARSER...]

It prints each distinct failure with the seed that gives it again.
"""

import logging
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from itertools import count
from pathlib import Path

from polars.exceptions import PanicException

sys.path.insert(0, str(Path(__file__).parents[1]))

from fuzzing import TARGETS

MEMORY, HANG_S = 2**30, 10  # bytes beyond what it has at the start; seconds of its own CPU for one input


class Hang(BaseException):
    """No handler in a parser can take it for a fault of the input."""


def hang(*_):
    raise Hang


def fuzz(name, seconds, folder):
    trial, failures, first, slowest = TARGETS[name](folder), set(), int(time.time()) * 10**6, 0
    held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (held + MEMORY, resource.RLIM_INFINITY))
    end = time.monotonic() + seconds
    for seed in count(first):
        if time.monotonic() > end:
            break
        signal.setitimer(signal.ITIMER_VIRTUAL, HANG_S)
        try:
            trial(random.Random(seed))
        except (Exception, Hang, PanicException) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (kind := (type(error), place.filename, place.lineno)) not in failures:
                failures.add(kind)
                print(f"{name}, seed {seed}:", *traceback.format_exception(error, limit=-3, chain=False))
        slowest = max(slowest, HANG_S - signal.setitimer(signal.ITIMER_VIRTUAL, 0)[0])
    print(f"{name}: {seed - first:,} inputs, {len(failures)} kinds of failure; the slowest took {slowest:.2f} s")
    return len(failures)


if __name__ == "__main__":
    logging.disable()
    signal.signal(signal.SIGVTALRM, hang)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(sum(fuzz(name, 60 * float(sys.argv[1]), Path(scratch)) for name in sys.argv[2:] or TARGETS))
