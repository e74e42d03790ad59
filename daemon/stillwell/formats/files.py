"""Reading and writing users' files: one clear message when it fails, and nothing half-written."""

import os
import re
import shutil
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from charset_normalizer import from_bytes
from pydantic import BaseModel, ConfigDict, ValidationError

from stillwell.errors import BadInput

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SEPARATORS = (",", ";", "\t", "|")
LARGEST_SETTINGS = 256 * 2**20  # bytes in a site, scenario, model or bundle file


class Strict(BaseModel):
    """A part of a file in which unknown keys and non-finite numbers are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


Schema = TypeVar("Schema", bound=BaseModel)


@contextmanager
def blaming(path: Path | str) -> Iterator[None]:
    """Turn a failure to read or understand `path` into one message that names it."""
    try:
        yield
    except ValidationError as error:
        raise BadInput(f"{path}: {explain(error)}") from error
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror or error}") from error
    except UnicodeError as error:
        raise BadInput(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except ValueError as error:
        raise BadInput(f"{path}: {error}") from error


def explain(error: ValidationError) -> str:
    # A misspelt key is both unknown and missing, and "unknown" is the message that shows the typo.
    first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    place = ".".join(map(str, first["loc"]))
    cause = {"extra_forbidden": "unknown key", "missing": "this key is required"}.get(
        first["type"], first["msg"].removeprefix("Value error, ")
    )
    # A password may have been typed into an address.
    secret = {"host", "url"} & set(first["loc"][-1:]) or (isinstance(first["input"], str) and "@" in first["input"])
    shown = first["type"] not in ("extra_forbidden", "json_invalid") and isinstance(first["input"], str | float | int)
    if shown and not secret:
        cause += f" (found {str(first['input'])[:60]!r})"
    return f"{place}: {cause}" if place else cause


def read_bytes(path: Path, largest: int = LARGEST_SETTINGS) -> bytes:
    with blaming(path):
        if path.stat().st_size > largest:
            raise ValueError(f"larger than the limit of {largest // 2**20} MB")
        return path.read_bytes()


def read_text(path: Path, largest: int = LARGEST_SETTINGS) -> str:
    """A text file as Windows, a Mac or a spreadsheet saved it, with every line ending in a newline alone."""
    matches = from_bytes(read_bytes(path, largest), cp_isolation=ENCODINGS, threshold=1)
    # Its own ranking can prefer Windows-1252 for UTF-8 with few accents, but text is never valid UTF-8 by chance.
    text = next((match for match in matches if "utf_8" in match.could_be_from_charset), matches.best())
    if text is None or "\0" in str(text):
        raise BadInput(f"{path}: not a text file; save a spreadsheet as CSV")
    return re.sub("\r+\n?", "\n", str(text))


def fold(heading: str) -> str:
    """A heading without its letter case, spaces, punctuation or unit in brackets."""
    return re.sub(r"(?<=\w)\s*[(\[].*[)\]]$|[\W_]", "", heading).casefold()


def read_json(path: Path, schema: type[Schema]) -> Schema:
    with blaming(path):
        return schema.model_validate_json(read_text(path))


def read_toml(path: Path, schema: type[Schema]) -> Schema:
    with blaming(path):
        return schema.model_validate(tomllib.loads(read_text(path)))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` only if the block succeeds, and then survive a power cut."""
    with blaming(folder):
        if folder.exists() and not folder.is_dir():
            raise ValueError("is a file, not a folder")
        nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.is_dir())
        scratch = Path(tempfile.mkdtemp(prefix=".stillwell-", dir=nearest))
    try:
        yield scratch
        with blaming(folder):
            folder.mkdir(parents=True, exist_ok=True)
            for path in sorted(scratch.iterdir()):
                _sync(path)
                path.replace(folder / path.name)
            _sync(folder)
    finally:
        shutil.rmtree(scratch)
