"""How near `audit`'s replaced readings are to the truth, beside a straight line: audit_estimates.py CACHE CASE...

The cases are those of cases.py. Each file of lies is audited together with the history, and CACHE keeps the results.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

from stillwell.exports.grid import read_history
from stillwell.exports.options import Options
from stillwell_training.fit.expectations import filled


def errors(case, name, out):
    """Of each false reading that was replaced: the estimate's and the line's, in spans, and if it had witnesses."""
    files = [case / "history.csv", case / name]
    if not out.exists():
        tags = ["--tags", case / "tags.csv"] * (len((case / "tags.csv").read_text().splitlines()) > 1)
        subprocess.run([sys.executable, "-m", "stillwell", "audit", *files, *tags, "--out", out], check=True)
    told, honest = (read_history([files[0], each], Options()) for each in (files[1], case / "honest" / name))
    cleaned = pl.read_csv(out / "cleaned.csv", infer_schema_length=None).select(told.tags).cast(float).to_numpy()
    flags = pl.read_csv(out / "flags.csv").select(told.tags).to_numpy()
    line = filled(np.where(np.isin(flags, ["replaced", "removed"]), np.nan, told.values))
    spans = np.ptp(np.nanquantile(honest.values, [0.05, 0.95], axis=0), axis=0)
    witnessed = np.isin(told.tags, pl.read_csv(out / "faults.csv").filter(pl.col("witnesses") != "")["tag"].to_list())
    rows, tags = np.nonzero((flags == "replaced") & (np.abs(told.values - honest.values) > 0))
    found = (np.abs(each - honest.values)[rows, tags] / spans[tags] for each in (cleaned, line))
    return np.column_stack([*found, witnessed[tags]])


if __name__ == "__main__":
    for case in map(Path, sys.argv[2:]):
        names = sorted(path.stem for path in case.glob("lies-*.csv"))
        found = np.vstack([errors(case, f"{name}.csv", Path(sys.argv[1], f"{case.name}-{name}")) for name in names])
        estimate, line, _ = found[found[:, 2] > 0].mean(axis=0)
        print(
            f"{case.name}: {found[:, 2].sum():.0f} readings, off by {estimate:.1%} of a span, and a line by {line:.1%}"
        )
