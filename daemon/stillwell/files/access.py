"""Reading and writing users' files: one clear message when it fails, and nothing half-written."""

import os
import re
import shutil
import tempfile
import tomllib
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import ftfy
from pydantic import BaseModel, ConfigDict, ValidationError

from stillwell.errors import BadInput

SEPARATORS = (",", ";", "\t", "|")
LARGEST_SETTINGS = 256 * 2**20  # bytes in a model or bundle file
LARGEST_TOML = 16 * 2**20
# A dotted key costs tomllib memory as the square of its parts.
DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.){0,200}+"|'[^'\n]{0,200}+')[ \t]*+){50}""")
SCRATCH = ".stillwell-"  # how the name of a folder of unfinished files begins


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
    except RecursionError as error:
        raise BadInput(f"{path}: nested too deeply") from error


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
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise ValueError("is a device or a pipe, and not a file")
        if path.stat().st_size > largest:
            raise ValueError(f"larger than the limit of {largest // 2**20} MB")
        return path.read_bytes()


def decoded(content: bytes) -> str:
    """Text as Windows, a Mac or a spreadsheet saved it."""
    return ftfy.guess_bytes(content)[0].removeprefix("\ufeff")


def lines_of(text: str) -> str:
    """With every line ending in a newline alone."""
    if "\0" in text:
        raise ValueError("not a text file; save a spreadsheet as CSV")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, largest: int = LARGEST_SETTINGS) -> str:
    with blaming(path):
        return lines_of(decoded(read_bytes(path, largest)))


def fold(heading: str) -> str:
    """A heading without its letter case, spaces, punctuation or unit in brackets."""
    return re.sub(r"(?<=\w)\s*[(\[].*[)\]]$|[\W_]", "", heading).casefold()


def read_json(path: Path, schema: type[Schema]) -> Schema:
    with blaming(path):
        return schema.model_validate_json(read_text(path))


def _lookalike(text: str, fault: str) -> str:
    """Names the character at which TOML failed, if that is not in ASCII, as it may look like one that is."""
    place = re.search(r"line (\d+), column (\d+)", fault)
    letter = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return "" if letter.isascii() else f": that is a {unicodedata.name(letter, 'strange character').lower()}; retype it"


def parse_toml(path: Path) -> dict[str, Any]:
    with blaming(path):
        if DEEP_KEY.search(text := read_text(path, LARGEST_TOML)):
            raise ValueError("nested too deeply")
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"{error}{_lookalike(text, str(error))}") from error


def read_toml(path: Path, schema: type[Schema]) -> Schema:
    with blaming(path):
        return schema.model_validate(parse_toml(path))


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
        scratch = Path(tempfile.mkdtemp(prefix=SCRATCH, dir=nearest))
    try:
        try:
            yield scratch
        except OSError as error:
            raise BadInput(f"{folder}: nothing was written: {error.strerror or error}") from error
        with blaming(folder):
            folder.mkdir(parents=True, exist_ok=True)
            for path in (paths := sorted(scratch.iterdir())):
                _sync(path)  # a full disk may only now say so
            for path in paths:
                path.replace(folder / path.name)
            _sync(folder)
    finally:
        shutil.rmtree(scratch)
