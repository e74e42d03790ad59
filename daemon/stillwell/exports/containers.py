"""The tables inside a file: text, compressed text, a workbook's sheets or Parquet."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from stillwell.files.access import decoded, lines_of, read_bytes

LARGEST_EXPORT, LARGEST_PACKED, LARGEST_WORKBOOK = 4 * 2**30, 2**30, 2**29  # bytes; the last two once unpacked
MOST_CELLS, MOST_SHEET_CELLS = 500_000_000, 50_000_000
WORKBOOKS = (".xlsx", ".xlsm")
THOUSANDS_LIKE = r"^-?[1-9]\d{0,2}\.\d{3}$"


def stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def _too_large(limit: int) -> ValueError:
    return ValueError(f"unpacks to more than the limit of {limit // 2**20} MB; export it as plain CSV, or in parts")


def _unpacked(path: Path) -> bytes:
    with gzip.open(path) as file:
        if file.seek(LARGEST_PACKED + 1) > LARGEST_PACKED:
            raise _too_large(LARGEST_PACKED)
        file.seek(0)
        return file.read()


def _check_workbook(path: Path) -> None:
    """The library would unpack all of it, and make room for every cell up to the furthest."""
    with zipfile.ZipFile(path) as book:
        if sum(member.file_size for member in book.infolist()) > LARGEST_WORKBOOK:
            raise _too_large(LARGEST_WORKBOOK)
        for xml in map(book.read, book.infolist()):  # which holds each to its stated size
            letters = {found[1] for found in re.finditer(rb'c r="([A-Z]{2,3})', xml)}
            width = max((sum(26**k * (c - 64) for k, c in enumerate(each[::-1])) for each in letters), default=26)
            last = re.match(rb'row r="(\d{1,9})', xml[max(xml.rfind(b'row r="'), 0) :][:20])
            if last and width * int(last[1]) > MOST_SHEET_CELLS:
                raise ValueError(
                    f"a sheet spans more than the limit of {MOST_SHEET_CELLS:,} cells; look for a stray one"
                )


def _typed_marked(cells: pl.DataFrame, as_flags: pl.DataFrame) -> pl.DataFrame:
    """A typed 2.345 gets one more zero, so that it never passes for thousands. Only a number can be read as a flag."""
    return pl.DataFrame(
        (column + "0").zip_with(column.str.contains(THOUSANDS_LIKE) & flags.is_not_null(), column)
        for column, flags in zip(cells, as_flags, strict=True)
    )


def _sheets(path: Path) -> Iterator[tuple[str, str]]:
    """As CSV, so that a title or a row of units is read as it is there. A date has no clock, and a clock no date."""
    import fastexcel

    _check_workbook(path)
    try:
        book = fastexcel.read_excel(path)
        for name in book.sheet_names:
            cells = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            if cells.select(pl.any_horizontal(pl.all().str.contains(THOUSANDS_LIKE).any(), False)).item():
                cells = _typed_marked(
                    cells, book.load_sheet(name, header_row=None, skip_rows=0, dtypes="boolean").to_polars()
                )
            cells = cells.select(pl.all().str.replace(r"^1899-12-3[01] | 00:00:00$", "").str.replace_all(r"\s+", " "))
            yield name, cells.write_csv(include_header=False, separator="\t") if cells.width else ""
    except fastexcel.FastExcelError as error:
        raise ValueError(f"not a workbook that can be read: {str(error).splitlines()[0]}") from error


def tables_in(path: Path) -> Iterator[tuple[str, bytes | pl.LazyFrame]]:
    """Each with its sheet's name, if any. Text is in UTF-8. Raises ValueError if the file is not what its name says."""
    suffix = path.suffix.lower()
    try:
        if suffix in WORKBOOKS:
            yield from ((name, text.encode()) for name, text in _sheets(path))
        elif suffix in (".parquet", ".pq"):
            path.stat()
            table = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
            if table.select(pl.len()).collect().item() * len(table.collect_schema()) > MOST_CELLS:
                raise ValueError(f"has more than the limit of {MOST_CELLS:,} cells")
            yield "", table
        else:
            yield (
                "",
                lines_of(decoded(_unpacked(path) if suffix == ".gz" else read_bytes(path, LARGEST_EXPORT))).encode(),
            )
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        gzip.BadGzipFile,
        pl.exceptions.PolarsError,
        RuntimeError,
    ) as error:
        raise ValueError(f"is damaged, protected by a password or not a {suffix} file") from error
