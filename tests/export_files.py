"""Saves rows as an export."""

import csv
import io

import xlsxwriter


def text(rows, separator=","):
    csv.writer(out := io.StringIO(), delimiter=separator).writerows(rows)
    return out.getvalue()


def saved(folder, rows, name="export.csv"):
    (folder / name).write_text(rows if isinstance(rows, str) else text(rows), encoding="utf-8")
    return folder / name


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm", "remove_timezone": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for k, row in enumerate(rows):
                sheet.write_row(k, 0, row)
    return path
