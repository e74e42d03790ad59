"""What the daemon's SQLite files share."""

import logging
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from stillwell.files.access import blaming

FORMAT = 1
PATIENCE_S = 5  # for another process's transaction


def is_damage(error: Exception) -> bool:
    """Whether the file's content is at fault, and not the disk, a lock or the request."""
    return type(error) is sqlite3.DatabaseError


def inflated(content: bytes) -> bytes:
    try:
        return zlib.decompress(content)
    except (zlib.error, TypeError) as error:
        raise ValueError(f"what it has stored there is damaged: {error}") from error


def set_aside(path: Path) -> Path:
    """Rename a damaged file, so that a new one can begin."""
    aside = path.with_name(f"{path.name}.damaged-{time.time_ns() // 10**6}")
    if (unfinished := Path(f"{path}-journal")).exists():
        unfinished.rename(f"{aside}-journal")
    return path.rename(aside)


class Database:
    """Raises sqlite3.Error if the disk fails or the file is damaged, and ValueError if it has another format."""

    def __init__(self, path: Path, schema: str | None) -> None:
        """With a `schema`, a missing file is made."""
        uri = f"{path.absolute().as_uri()}?mode={'rwc' if schema else 'rw'}"
        self._db = sqlite3.connect(uri, uri=True, timeout=PATIENCE_S, check_same_thread=False)
        try:
            self._db.execute("PRAGMA synchronous = EXTRA")  # the default leaves a commit's last step to a power cut
            version, tables = self._one("PRAGMA user_version"), self._one("SELECT count(*) FROM sqlite_master")
            if schema and not tables:
                self._db.executescript(
                    f"PRAGMA auto_vacuum = FULL; BEGIN; {schema} PRAGMA user_version = {FORMAT}; COMMIT;"
                )
            elif version != FORMAT:
                self.close()
                raise ValueError(f"has format {version}, and this Stillwell reads format {FORMAT}")
        except sqlite3.Error:
            self.close()
            raise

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
            raise ValueError(f"{'is damaged' if is_damage(error) else 'cannot be used'}: {error}") from error


def set_aside_if_damaged(path: Path, error: Exception) -> bool:
    """Whether a new file begins."""
    if not is_damage(error):
        return False
    try:
        kept = set_aside(path)
    except OSError:
        return False
    logging.getLogger(__name__).error("%s: is damaged, and is kept as %s; a new one begins", path, kept.name)
    return True
