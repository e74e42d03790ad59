"""Lives a year with a small town: seasons, new set-points, a new pump, a new gauge, upkeep, restarts and twelve lies.

python tests/benchmarks/year.py [SEED] [-v]
"""

import logging
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from threadpoolctl import threadpool_limits

import waterworks
from helpers import stillwell
from life import Life, live
from shifts import DAY, PERIOD_S, Daemon

YEAR = Life(
    days=365, lies=list(range(17, 365, 30)), setpoints=65, pump=185, added=245, cleanings=list(range(10, 365, 60)),
    restarts=list(range(25, 365, 45)),
)  # fmt: skip

if __name__ == "__main__":
    threadpool_limits(1)
    logging.disable(logging.NOTSET if "-v" in sys.argv else logging.WARNING)
    seed = int(next((each for each in sys.argv[1:] if each != "-v"), 0))
    with tempfile.TemporaryDirectory() as scratch:
        history = waterworks.town(56 * DAY, 1000 + seed)
        path = waterworks.export(Path(scratch, "history.csv"), history, waterworks.TOWN, PERIOD_S)
        assert stillwell("learn", path, "--out", Path(scratch, "bundle")).exit_code == 0
        with Daemon(Path(scratch), Path(scratch, "bundle")) as daemon:
            score = live(daemon, YEAR, seed, print if "-v" in sys.argv else lambda _: None)
            uses = "uses" if "gauge" in daemon.board.model.tags else "does not use"
    print(f"{score.relearnings} relearnings; the last bundle {uses} the new gauge")
    print(
        f"{len(score.notices)} of 2 real changes noticed, and {len(score.false_alarms)} false alarms",
        *score.false_alarms,
        sep="; ",
    )
    print(f"{len(score.named)} of {len(YEAR.lies)} lies named")
