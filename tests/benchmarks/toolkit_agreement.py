"""The emulator beside EPANET's own run, for a day: toolkit_agreement.py FILE.inp...

It gives the worst error in any link's flow and any tank's level, or the cause for which either run stopped.
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from toolkit import emulated_run, toolkit_run, worst_errors

for path in map(Path, sys.argv[1:]):
    with tempfile.TemporaryDirectory() as folder:
        try:
            theirs = toolkit_run(path, Path(folder), 3600, 24)
            flows, levels = worst_errors(emulated_run(path, Path(folder), 3600, 24), theirs)
            print(f"{path.name}: flows {flows:.3%}, levels {levels:.3%}, over {len(theirs[0])} hours")
        except ValueError as error:
            print(f"{path.name}: the emulator stops: {error}")
        except Exception as error:  # the toolkit raises no narrower kind
            print(f"{path.name}: the toolkit stops: {error}")
