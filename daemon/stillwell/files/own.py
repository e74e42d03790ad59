"""Tells the files that Stillwell wrote, and may write again, from a user's."""

import re
from collections.abc import Iterable
from enum import Enum
from pathlib import Path

from stillwell.errors import BadInput
from stillwell.files.access import blaming

HEAD = 2**20  # bytes in which a file shows what it is


class FileKind(Enum):
    """How each begins, in every release."""

    RESULT = rb"time,alarm,quality,suspects,"
    READINGS = rb"time_*,[^\n]*\n\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z,"
    FLAGS = rb"time_*,[^\n]*\n[^,]{24},(?:ok|missing|doubtful|replaced|removed|filled)\b"
    FAULTS = rb"tag,start,end,kind,size,chance,witnesses"
    TRUTH = rb"time,attacked,"
    HEALTH = rb"tag,unit,need,action,"
    PAGE = rb"<!doctype html>\n.{,200}content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
    POLICY = rb"\{\s*\"format\": ?1,\s*\"bundle_sha256\""
    MANIFEST = rb"\{\s*\"format\": ?\d,.{,200}\"sha256\""
    EVENTS = rb"\[\s*\{\s*\"id\": \d+,\s*\"incident\""
    RECORDING = rb"\{\"format\": \d, \"recording\""
    JUNIT = rb"<\?xml.{,1000}name=\"the daemon gave estimates\""
    SITE = rb"(?:.*\n)?# Written by `stillwell sim`"


def is_own(path: Path, kind: FileKind) -> bool:
    with blaming(path):
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return bool(re.match(kind.value, file.read(HEAD), re.DOTALL))


def as_file(path: Path) -> Path:
    """An output that must be a file."""
    if not path.name or path.is_dir():
        raise BadInput(f"{path}: is a folder; give the name of a file")
    return path


def check_free(
    path: Path, kind: FileKind, beside: tuple[Path, FileKind] | None = None, inputs: Iterable[Path] = ()
) -> None:
    """Refuse to write over an input, or a file that is not of this kind.

    Readings could be anyone's, so they count as ours only with the file that is written `beside` them.
    """
    if path.resolve() in {each.resolve() for each in inputs}:
        raise BadInput(f"{path}: is an input, and would be overwritten; give the output another name or folder")
    if path.exists() and not (is_own(path, kind) and (not beside or is_own(*beside))):
        raise BadInput(f"{path}: exists, and is not an earlier output of this command; give it another name or folder")
    if beside:
        check_free(*beside, inputs=inputs)
