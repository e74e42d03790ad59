"""What the daemon's SQLite files share, and how one that is damaged is mended."""

import logging
import shutil
import sqlite3
import tempfile
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from stillwell.files.access import blaming

log = logging.getLogger(__name__)

FORMAT, LAST_FORMAT = 1, 100  # a number beyond that is damage, and no later version's
PATIENCE_S = 5  # for another process's transaction
PAGE = 4096  # bytes
FIXED = 24  # bytes of the header, which say how the pages are laid out
WRITE_VERSION = 18  # in the header. SQLite only reads a file in which it is over 2
PAGE_COUNT = slice(28, 32)  # in the header. Where it is 0, SQLite goes by the file's size
# A damaged length makes SQLite ask for too much memory, and a damaged schema makes its message no text.
FAULTS = sqlite3.Error, MemoryError, UnicodeDecodeError


def is_damage(error: Exception) -> bool:
    """Whether the file's content is at fault, and not the disk, a lock or the request."""
    return isinstance(error, FAULTS) and not isinstance(error, sqlite3.OperationalError | sqlite3.ProgrammingError)


@contextmanager
def passing_damage() -> Iterator[None]:
    try:
        yield
    except FAULTS as error:
        if not is_damage(error):
            raise


def inflated(content: bytes) -> bytes:
    try:
        return zlib.decompress(content)
    except (zlib.error, TypeError) as error:
        raise ValueError(f"what it has stored there is damaged: {error}") from error


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(PAGE)


def _statements(schema: str) -> set[str]:
    """As SQLite keeps them."""
    return {each.strip().replace(" IF NOT EXISTS", "") for each in schema.split(";")[:-1]}


class Database(ABC):
    """Raises one of FAULTS if the disk fails or the file is damaged, and ValueError if it has another format."""

    schema: str
    later_schema = ""  # tables that a file from an earlier version lacks until it is written to

    def __init__(self, path: Path, create: bool = False) -> None:
        if create and not path.exists():
            path.touch(0o640)  # it holds the plant's readings
        self._path = path
        uri = f"{path.absolute().as_uri()}?mode=rw"
        self._db = sqlite3.connect(uri, uri=True, timeout=PATIENCE_S, check_same_thread=False)
        self._db.text_factory = lambda text: text.decode(errors="replace")
        try:
            self._begin(create)
        except (*FAULTS, ValueError) as error:
            self.close()
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR:
                raise sqlite3.DatabaseError(error) from error
            raise

    def _begin(self, create: bool) -> None:
        self._db.execute("PRAGMA synchronous = EXTRA")  # the default leaves a commit's last step to a power cut
        self._db.executescript("PRAGMA cell_size_check = ON; PRAGMA secure_delete = FAST")
        version = self._one("PRAGMA user_version")
        query = "SELECT sql FROM sqlite_master WHERE type = ? AND name NOT LIKE 'sqlite_%'"
        tables, indexes = ({sql for (sql,) in self._db.execute(query, (kind,))} for kind in ("table", "index"))
        if create and not tables and self.size() <= PAGE:
            making = f"{self.schema} {self.later_schema} PRAGMA user_version = {FORMAT};"
            self._db.executescript(f"PRAGMA page_size = {PAGE}; PRAGMA auto_vacuum = FULL; BEGIN; {making} COMMIT;")
        elif FORMAT < version <= LAST_FORMAT:
            raise ValueError(f"has format {version}, and this Stillwell reads format {FORMAT}")
        elif version != FORMAT or not _statements(self.schema) <= tables | indexes:
            raise sqlite3.DatabaseError("its format or its tables are not Stillwell's")
        elif not tables <= _statements(self.schema + self.later_schema):
            raise sqlite3.DatabaseError("it has a table that is not Stillwell's")

    def close(self) -> None:
        self._db.close()

    def _one(self, query: str, *values: object) -> int:
        """0 where there is no whole number."""
        rows = self._db.execute(query, values).fetchall()
        return rows[0][0] if rows and isinstance(rows[0][0], int) else 0

    def _has(self, table: str) -> bool:
        return bool(self._one("SELECT count(*) FROM sqlite_master WHERE name = ?", table))

    def size(self) -> int:
        return self._one("PRAGMA page_count") * self._one("PRAGMA page_size")

    def check(self) -> None:
        """Raises if any of it is damaged."""
        if _header(self._path)[WRITE_VERSION] > 2:
            raise sqlite3.DatabaseError("its header forbids writing")
        if (found := self._db.execute("PRAGMA integrity_check(1)").fetchall()[0][0]) != "ok":
            raise sqlite3.DatabaseError(found.splitlines()[-1])

    def _scan(self, query: str) -> list[Any]:
        """The rows of a query that ends in its ORDER BY. Damage stops a scan, so the rest is read from the far end."""
        found: list[Any] = []
        for direction in ("ASC", "DESC"):
            with passing_damage():
                found.extend(self._db.execute(f"{query} {direction}"))
                break
        return found

    def _numbers(self, table: str) -> set[int]:
        rows = self._scan(f"SELECT rowid FROM {table} NOT INDEXED ORDER BY rowid") if self._has(table) else []
        return {number for (number,) in rows}

    def _row(self, table: str, number: int, columns: str = "*") -> tuple[Any, ...] | None:
        """None if it is not there, or cannot be read."""
        with passing_damage():
            rows = self._db.execute(f"SELECT {columns} FROM {table} WHERE rowid = ?", (number,)).fetchall()
            return rows[0] if rows else None
        return None

    def _copy(self, damaged: Self, table: str, numbers: set[int] | None = None) -> None:
        names = ["rowid", *(column[1] for column in self._db.execute(f"PRAGMA table_info({table})"))]
        insertion = f"INSERT OR IGNORE INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        with self._db:
            for number in sorted(numbers or damaged._numbers(table)):
                if (row := damaged._row(table, number)) and len(row) + 1 == len(names):
                    self._db.execute(insertion, (number, *row))

    @abstractmethod
    def salvage(self, damaged: Self) -> None:
        """Take all that can still be read of another."""


File = TypeVar("File", bound=Database)


def _salvaged(kind: type[File], path: Path, folder: Path) -> Path:
    """A new file in the folder. The first page, without which nothing can be found, is the same in every file."""
    with closing(kind(fresh := folder / path.name, create=True)) as new:
        first_page = bytearray(_header(fresh))
        first_page[PAGE_COUNT] = bytes(4)
        if _header(path)[:FIXED] == first_page[:FIXED]:
            with passing_damage(), closing(kind(path)) as old:
                new.salvage(old)
                return fresh
        with shutil.copyfile(path, folder / "patched").open("r+b") as file:
            file.write(first_page)
        with passing_damage(), closing(kind(folder / "patched")) as old:
            new.salvage(old)
    return fresh


def mend(kind: type[Database], path: Path) -> bool:
    """Put a sound file in a damaged one's place, and keep that one beside it. Tells whether the disk allowed it."""
    scratch = path.with_name(f"{path.name}.mending")
    aside = path.with_name(f"{path.name}.damaged-{time.time_ns() // 10**6}")
    with suppress(*FAULTS, OSError):
        shutil.rmtree(scratch, ignore_errors=True)
        if shutil.disk_usage(path.parent).free < 2 * path.stat().st_size:
            return False
        scratch.mkdir(0o700)
        fresh = _salvaged(kind, path, scratch)
        if (unfinished := Path(f"{path}-journal")).exists():
            unfinished.rename(f"{aside}-journal")
        shutil.copy(path, aside)
        fresh.replace(path)
        shutil.rmtree(scratch)
        log.error("%s: was damaged, and is kept as %s; a new one has all that could be read", path, aside.name)
        return True
    return False


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    with blaming(path):
        if not path.exists():
            raise ValueError("does not exist; the daemon makes it when it first runs")
        try:
            yield
        except FAULTS as error:
            if is_damage(error):
                raise ValueError(f"is damaged: {error}. The daemon mends it, at the latest when it starts") from error
            raise ValueError(f"cannot be used: {error}") from error


@contextmanager
def opened(kind: type[File], path: Path) -> Iterator[File]:
    """For a command. It never makes the file, which must belong to the daemon's user."""
    with _reporting(path), closing(kind(path)) as file:
        yield file


@contextmanager
def checked(kind: type[File], path: Path) -> Iterator[File]:
    """For a command that only reads. Of a damaged file it gives a mended copy."""
    with _reporting(path), tempfile.TemporaryDirectory(prefix="stillwell-") as folder:
        sound = None
        with passing_damage(), closing(kind(path)) as file:
            file.check()
            sound = path
        if not sound:
            log.warning("%s: is damaged; this is all that could be read of it", path)
        with closing(kind(sound or _salvaged(kind, path, Path(folder)))) as file:
            yield file
