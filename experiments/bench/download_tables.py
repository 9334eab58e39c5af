#!/usr/bin/env python3
"""Downloads the ten tables of table-sources.csv into DIR, each with its target last.

Identifiers and columns that leak the target are left out, as are rows with no target. Several of
the tables are under the GPL, so none is bundled.
"""

import argparse
import csv
import io
import sys
import urllib.request
from pathlib import Path

RDATASETS = "https://raw.githubusercontent.com/vincentarelbundock/Rdatasets/1dcc2bf/csv"
SEABORN = "https://raw.githubusercontent.com/mwaskom/seaborn-data/master"
SOURCE_NAMES = {"mother_wt": "wt.1"}
LABELS = {
    "vote": {"Y": "for", "N": "against", "U": "undecided", "A": "abstain"},
    "spam": {"0": "ham", "1": "spam"},
}
CODES = {"ATTORNEY", "CLMSEX", "MARITAL", "CLMINSUR", "SEATBELT"}  # categories, written as numbers


def cell(row: dict[str, str], column: str) -> str:
    value = row[SOURCE_NAMES.get(column, column)]
    if value in ("", "NA"):
        return ""
    return f"c{value}" if column in CODES else LABELS.get(column, {}).get(value, value)


def download(table: dict[str, str], mirror: str | None, folder: Path) -> None:
    url = f"{mirror or (RDATASETS if '/' in table['source'] else SEABORN)}/{table['source']}.csv"
    columns = table["columns"].split()
    try:
        with urllib.request.urlopen(url) as response:
            source = csv.DictReader(io.StringIO(response.read().decode(), newline=""))
        rows = [[cell(row, c) for c in columns] for row in source if cell(row, columns[-1])]
    except OSError as error:
        sys.exit(f"could not download {url}: {error}")
    except KeyError as error:
        sys.exit(f"{url} has no column {error}")
    if len(rows) != int(table["rows"]):
        sys.exit(f"{url} has {len(rows)} rows with a target, and should have {table['rows']}")
    with (folder / f"{table['table']}.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([columns, *rows])


def main() -> None:
    with Path(__file__).with_name("table-sources.csv").open(newline="") as file:
        tables = {table["table"]: table for table in csv.DictReader(file)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path, metavar="DIR")
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--mirror", help="the URL of another copy of the sources")
    args = parser.parse_args()
    args.dir.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        download(tables[name], args.mirror, args.dir)


if __name__ == "__main__":
    main()
