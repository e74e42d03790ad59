"""The time and memory that it takes to read a year of 100 tags at one minute."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

READ = """
import sys, time
from pathlib import Path
from stillwell.exports.grid import Options, read_history
start, path = time.perf_counter(), Path(sys.argv[1])
shape = read_history([path], Options()).values.shape
peak = int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) / 2**20
seconds = time.perf_counter() - start
print(f"{path.name}, {path.stat().st_size / 2**20:.0f} MB: {shape} in {seconds:.1f} s and {peak:.2f} GB")
"""

if __name__ == "__main__":
    rng, rows = np.random.default_rng(0), 365 * 1440
    table = pl.DataFrame(
        {f"tag{k}": (50 + 20 * np.sin(np.arange(rows) / (99 + k)) + rng.normal(size=rows)).round(3) for k in range(100)}
    )
    table.insert_column(0, pl.Series("time", 1_767_225_600_000 + 60_000 * np.arange(rows)).cast(pl.Datetime("ms")))
    german = {"separator": ";", "decimal_comma": True, "line_terminator": "\r\n", "datetime_format": "%d.%m.%Y %H:%M"}
    with tempfile.TemporaryDirectory() as scratch:
        table.write_csv(Path(scratch, "plain.csv"))
        table.write_csv(Path(scratch, "german.csv"), include_bom=True, **german)
        table.write_parquet(Path(scratch, "typed.parquet"))
        for path in sorted(Path(scratch).iterdir()):
            subprocess.run([sys.executable, "-c", READ, path], check=True)
