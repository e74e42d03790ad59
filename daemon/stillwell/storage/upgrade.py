"""A learned bundle at format 2 lacks a calibration. That is learned from its history, once, and kept in the cache."""

import logging
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stillwell.core.compiled import cache_folder
from stillwell.errors import BadInput
from stillwell.storage.bundle import FORMAT, HISTORY, LOCALIZER, Bundle, read_bundle

log = logging.getLogger(__name__)


def _calibrate(bundle: Bundle, out: Path) -> Bundle:
    """In a process of its own, so that the daemon carries none of learning's libraries or memory."""
    if not (bundle.folder / HISTORY).is_file():
        raise BadInput(
            f"{bundle.folder}: is from an earlier version, and needs its {HISTORY} once to run with this one; "
            "put that back, or run the bundle that `stillwell calibrate` makes where that file is"
        )
    log.warning("%s is from an earlier version. Calibrating it from its history takes a minute or so.", bundle.folder)
    command = [sys.executable, "-m", "stillwell", "calibrate", "--out", str(out), "--", str(bundle.folder)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BadInput(f"{bundle.folder}: cannot be calibrated: {done.stderr.rpartition('Error: ')[2].strip()}")
    return read_bundle(out)


def calibrated(bundle: Bundle) -> Bundle:
    """With a tuning. The bundle's own folder and hash stay as they are."""
    if bundle.tuning:
        return bundle
    cache, twin = cache_folder("bundles"), None
    name = f"{FORMAT}-{bundle.sha256}"  # another format's localizer may need other features
    if cache:
        with suppress(BadInput):  # not there yet, or damaged
            twin = read_bundle(cache / name)
    if not twin:
        with tempfile.TemporaryDirectory(prefix="stillwell-") as scratch:
            twin = _calibrate(bundle, (cache or Path(scratch)) / name)
    return replace(bundle, tuning=twin.tuning, networks=bundle.networks | {LOCALIZER: twin.networks[LOCALIZER]})
