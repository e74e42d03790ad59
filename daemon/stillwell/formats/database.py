"""What the daemon's SQLite files share."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from stillwell.formats.files import blaming

FORMAT = 1
PATIENCE_S = 5  # for another process's transaction


class Database:
    """Raises sqlite3.OperationalError if the disk fails, and ValueError if the file is not one of ours.

    SQLite's defaults, a rollback journal and a full sync, make each commit survive a crash or a power cut.
    """

    def __init__(self, path: Path, kind: str, schema: str | None) -> None:
        """With a `schema`, a missing file is made."""
        uri = f"{path.absolute().as_uri()}?mode={'rwc' if schema else 'rw'}"
        self._db = sqlite3.connect(uri, uri=True, timeout=PATIENCE_S, check_same_thread=False)
        try:
            version, tables = self._one("PRAGMA user_version"), self._one("SELECT count(*) FROM sqlite_master")
            if schema and not tables:
                self._db.executescript(
                    f"PRAGMA auto_vacuum = FULL; BEGIN; {schema} PRAGMA user_version = {FORMAT}; COMMIT;"
                )
            elif version != FORMAT:
                self.close()
                raise ValueError(f"has format {version}, and this Stillwell reads format {FORMAT}")
        except sqlite3.DatabaseError as error:
            self.close()
            if isinstance(error, sqlite3.OperationalError):
                raise
            raise ValueError(f"is damaged or not a Stillwell {kind}; move it away to start a new one") from error

    def close(self) -> None:
        self._db.close()

    def _one(self, query: str, *values: object) -> int:
        return int(self._db.execute(query, values).fetchall()[0][0] or 0)

    def size(self) -> int:
        return self._one("PRAGMA page_count") * self._one("PRAGMA page_size")


File = TypeVar("File", bound=Database)


@contextmanager
def opened(kind: Callable[[Path], File], path: Path) -> Iterator[File]:
    """For a command. It never makes the file, which must belong to the daemon's user."""
    with blaming(path):
        if not path.exists():
            raise ValueError("does not exist; the daemon makes it when it first runs")
        try:
            with closing(kind(path)) as file:
                yield file
        except sqlite3.Error as error:
            raise ValueError(f"cannot be used: {error}") from error
