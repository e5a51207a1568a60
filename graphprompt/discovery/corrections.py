"""The user's edits of assignments.csv, which are moved to safety before it is written again."""

import itertools
import warnings
from collections.abc import Mapping
from typing import Any

from graphprompt.data.labels import ImageIndex, Labels, warn_about
from graphprompt.data.labels.sheet import Entry, check
from graphprompt.data.labels.table import read_table
from graphprompt.discovery.edits import EditedSheet, stored_name
from graphprompt.discovery.output import OutputFolder, digest
from graphprompt.runtime.tables import csv_bytes


class Corrections:
    """Labels by path, which outrank all others. None withdraws a label.

    Those of absent images are kept, since the images may come back. `suggestions` holds the
    labels that the last result proposed and the user has left alone.
    """

    def __init__(self, folder: OutputFolder, images: ImageIndex) -> None:
        self._folder, self._images = folder, images
        self.labels: dict[str, str | None] = {}
        self.suggestions: dict[str, str] = {}
        self._collected: bytes | None = None
        if folder.corrections.exists():
            rows = read_table(folder.corrections, images).rows
            self.labels = {stored_name(row.path, images): row.label for row in rows}

    def collect(self) -> bool:
        """Stores the edits that assignments.csv holds now, and says whether any were new."""
        file = self._folder.assignments
        if not file.exists() or (content := file.read_bytes()) == self._collected:
            return False
        sheet, record = EditedSheet(self._folder, self._images), self._folder.record()
        entries = sheet.entries() if content.strip() else {}
        self.suggestions = {name: e.suggestion for name, e in entries.items() if e.suggestion}
        if is_changed := digest(content) != record.get("assignments"):
            self._keep_copy(content)
            deleted = (pair for pair in sheet.written.items() if pair[0] not in entries)
            self.suggestions |= {name: label for name, (label, given) in deleted if not given}
        self._collected = content
        are_new = self._take(entries, record)
        if is_changed:
            self._warn_about_old_rows(entries, sheet)
        return are_new

    def written(self, content: bytes, suggestions: Mapping[str, str]) -> None:
        """Notes a new assignments.csv, which need not be read back."""
        self._collected, self.suggestions = content, dict(suggestions)

    def revise(self, entries: Mapping[int, Entry]) -> None:
        """Takes the edits of a copy of assignments.csv that was made after a correction."""
        named = ((self._images.names[image], entry) for image, entry in entries.items())
        edits = {
            name: entry.label
            for name, entry in named
            if entry.edited and name in self.labels and self._was_shown(name, entry)
        }
        self._store(self.labels | edits)

    def warn_about_overruled(self, labels: Labels) -> None:
        overruled = [
            f"{name}: {self.labels[name] or 'unlabelled'}, not {label}"
            for name, label in zip(self._images.names, labels, strict=True)
            if label and self.labels.get(name, label) != label
        ]
        warn_about(f"Your corrections in {self._folder.corrections} overrule labels", overruled)

    def warn_about_source(self, source: str) -> None:
        """Warns if the corrections were made for other images, whose paths may be the same."""
        if self.labels and (earlier := self._folder.record().get("source", source)) != source:
            warnings.warn(
                f"The corrections in {self._folder.corrections} were made for {earlier}, and now "
                f"apply to {source}. If these are other images, delete that file and run again.",
                stacklevel=2,
            )

    def _was_shown(self, name: str, entry: Entry) -> bool:
        """Whether the row was written after the image's correction."""
        if self.labels[name] is None:
            return str(entry.row.check).startswith("s")
        return entry.row.check == check(name, self.labels[name], True)

    def _warn_about_old_rows(self, entries: Mapping[str, Entry], sheet: EditedSheet) -> None:
        """Warns about unedited rows from before a correction, which may be attempts to undo it."""
        old = [
            f"{name}: {self.labels[name] or 'unlabelled'}, not {entry.label or 'unlabelled'}"
            for name, entry in entries.items()
            if self.labels.get(name, entry.label) != entry.label
            and sheet.written.get(name) != (entry.row.label, entry.label is not None)
        ]
        warn_about(
            f"Your corrections are newer than rows of {self._folder.assignments}, as when it stays "
            "open during a run, and they stand. To undo them, open the sheet anew and edit it",
            old,
        )

    def _take(self, entries: Mapping[str, Entry], record: dict[str, Any]) -> bool:
        """Stores the edited rows as corrections, and says whether that changed any.

        Until the sheet is written again, typing a row's old label back undoes its edit.
        So the record keeps each edited row's check, its label, and any earlier correction.
        """
        labels, undone = dict(self.labels), set()
        pending = dict(record.get("pending", {}))
        for name, entry in entries.items():
            edit = pending.get(name, {})
            # Not if corrections.csv has been changed by hand since.
            stands = edit.get("check") == entry.row.check and labels.get(name, "") == edit["label"]
            if entry.edited:
                shown = {name: labels[name]} if name in labels else {}
                earlier = edit["earlier"] if stands else shown
                pending[name] = {"check": entry.row.check, "label": entry.label, "earlier": earlier}
                labels[name] = entry.label
            elif stands:
                del labels[name]
                labels |= edit["earlier"]
                undone.add(name)
        # In this order, a write that fails leaves the next run the same edits to take or undo.
        if pending != record.get("pending", {}):
            self._folder.write_record(record | {"pending": pending})
        changed = self._store(labels)
        if undone:
            left = {name: edit for name, edit in pending.items() if name not in undone}
            self._folder.write_record(record | {"pending": left})
        return changed

    def _store(self, labels: dict[str, str | None]) -> bool:
        if labels == self.labels:
            return False
        rows = ((path, label or "") for path, label in labels.items())
        self._folder.write(self._folder.corrections, csv_bytes(("path", "label"), rows))
        self.labels = labels
        return True

    def _keep_copy(self, content: bytes) -> None:
        """Copies the sheet, for whatever else was typed into it, such as a column of notes."""
        for number in itertools.count(1):
            copy = self._folder.edited / f"assignments-{number}.csv"
            if not copy.exists():
                self._folder.write(copy, content)
            if copy.read_bytes() == content:
                return
