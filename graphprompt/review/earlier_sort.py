"""Reads and writes sorted.csv, and finds the files of an earlier sort that are safe to replace."""

import contextlib
import csv
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from graphprompt.data.locations import is_litter
from graphprompt.discovery.project.contents import content_of
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import as_path, write_whole
from graphprompt.runtime.tables import csv_bytes, printable, unescape_cell

INDEX = "sorted.csv"


class IndexRow(NamedTuple):
    """A row of sorted.csv: a link or copy, its class, and its original's path and digest."""

    path: str
    label: str
    confirmed: str
    original: str
    content: int


def write_index(target: Path, rows: Iterable[IndexRow]) -> None:
    # The letter keeps a spreadsheet from rounding the digest.
    cells = ([*row[:-1], f"c{row.content % 2**64:016x}"] for row in dict.fromkeys(rows))
    write_whole(as_path(target / INDEX), csv_bytes(IndexRow._fields, cells))


class EarlierSort:
    """What a folder holds before it is sorted into.

    Attributes:
        listed: The rows of its sorted.csv.
        own: The files that are unchanged since a sort wrote them, and so may be replaced. It maps
            each path to the link's target or the copy's digest.
        last_copies: The rows of copies whose originals have gone. These copies are never deleted.
    """

    def __init__(self, target: Path, originals: Mapping[str, int], known: Collection[int]) -> None:
        """`originals` has each image's current digest by path, and `known` every stored digest."""
        self._target, self.listed = target, _read_index(target, originals)
        if self.listed and not any(
            row.content in known or row.content == originals.get(row.original)
            for row in self.listed
        ):
            raise UserError(f"{target} was sorted from other images. Choose a new or empty folder.")
        self.own: dict[str, str | int] = {}
        self.last_copies: list[IndexRow] = []
        existing = {*originals.values()}
        for row in self.listed:
            with contextlib.suppress(OSError):
                self._recognise(row, existing)

    def others(self, folder: str) -> list[str]:
        """Returns the names in a sub-folder that the sort must not overwrite.

        For the top level, "", real directories are not listed, because classes may reuse them.
        """
        if not (path := self._target / folder).is_dir():
            return []
        if not folder:
            return [x.name for x in path.iterdir() if x.is_symlink() or not x.is_dir()]
        return [x.name for x in path.iterdir() if f"{folder}/{x.name}" not in self.own]

    def _recognise(self, row: IndexRow, existing: Collection[int]) -> None:
        file = self._target / row.path
        if file.parent.is_symlink():
            return
        if file.is_symlink():
            if printable(Path(link := os.readlink(file)).name) == row.original.split("/")[-1]:
                self.own[row.path] = link
        elif file.is_file() and content_of(file.read_bytes()) == row.content:
            if row.content in existing:
                self.own[row.path] = row.content
            else:
                self.last_copies.append(row)


def _read_index(target: Path, originals: Mapping[str, int]) -> list[IndexRow]:
    """Reads sorted.csv. If it is old and has no digests, those of the originals are used."""
    if not target.is_dir() or all(is_litter(entry.name) for entry in target.iterdir()):
        return []
    try:
        with open(target / INDEX, newline="", encoding="utf-8-sig") as stream:
            rows = list(reader := csv.DictReader(stream, restval=""))
        if not {*IndexRow._fields[:-1]} <= {*(reader.fieldnames or ())}:
            raise KeyError
        listed = [_listed(row, originals) for row in rows]
    except (OSError, ValueError, KeyError, csv.Error):
        raise UserError(
            f"{target} is not empty, and has no {INDEX} as a sort writes it. Choose a new or "
            "empty folder."
        ) from None
    return [row for row in listed if _is_inside(row.path)]


def _listed(row: Mapping[str, str], originals: Mapping[str, int]) -> IndexRow:
    path, label, confirmed, original = (unescape_cell(row[name]) for name in IndexRow._fields[:-1])
    content = int.from_bytes(bytes.fromhex(row.get("content", "")[1:]), signed=True)
    return IndexRow(path, label, confirmed, original, content or originals.get(original, 0))


def _is_inside(path: str) -> bool:
    parts = path.split("/")
    return len(parts) == 2 and not ({*parts} & {"", ".", ".."} or {*path} & {*"\\:\0"})
