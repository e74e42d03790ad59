"""`audit` and `health` on the ailing town, at several seeds: audits.py BUNDLE SEED...

The bundle is learned from `waterworks.town`. Each fault is shown with the kind that it was given, the samples by
which its start and its end are off, and its size as a share of the true one.
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import waterworks
from ailments import AILMENTS, ailing, found_for, neglected, row_at
from helpers import stillwell, table
from shifts import DAY, Daemon
from stillwell.storage.bundle import read_bundle


def audited(folder, values):
    path = waterworks.export(folder / "town.csv", values, waterworks.TOWN, 900)
    assert stillwell("audit", path, "--out", folder / "out").exit_code == 0
    return table(folder / "out/faults.csv")


def health(folder, bundle, values):
    with Daemon(Path(tempfile.mkdtemp(dir=folder)), bundle) as daemon:
        daemon.live(values, len(values))
        daemon.command("health", "--out", folder / "health.html")
    return [row for row in table(folder / "health.csv") if row["action"]]


def in_words(ailment, row):
    if not row:
        return f"{ailment.kind}: missed"
    size = f" x{float(row['size'] or 'nan') / ailment.size:.2f}" if ailment.size else ""
    ends = f"{row_at(row['start']) - ailment.start:+} {row_at(row['end']) + 1 - ailment.end:+}"
    return f"{ailment.kind}: {row['kind']} {ends}{size}"


def main(folder, bundle, seeds):
    for seed in seeds:
        faults = audited(folder, ailing(seed)[1])
        found = [found_for(each, faults) for each in AILMENTS]
        others = [(x["tag"], x["kind"], row_at(x["start"]), row_at(x["end"])) for x in faults if x not in found]
        print(f"seed {seed}:", "; ".join(map(in_words, AILMENTS, found)), "\n  others:", others)
        print("  faults in an honest month:", len(audited(folder, waterworks.town(32 * DAY, seed))))
        values, sizes = neglected(seed, read_bundle(bundle).model.spans, 28)
        for row in health(folder, bundle, values):
            print(f"  {row['tag']} x{float(row['drift'] or 'nan') / sizes.get(row['tag'], 1):.2f} {row['action'][:90]}")
        print("  listed by health when honest:", len(health(folder, bundle, waterworks.town(28 * DAY, seed))))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), Path(sys.argv[1]).resolve(), map(int, sys.argv[2:]))
