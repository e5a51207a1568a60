"""The user's edits of assignments.csv, which are moved to safety before it is written again."""

import itertools
import warnings
from collections.abc import Mapping
from typing import Any

from graphprompt.discovery.assignments import Entry, check, interpret
from graphprompt.discovery.label_table import read_rows
from graphprompt.discovery.labels import Labels
from graphprompt.discovery.names import ImageIndex, warn_about
from graphprompt.discovery.output import OutputFolder, digest
from graphprompt.runtime.errors import UserError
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
            rows = read_rows(folder.corrections, images)
            self.labels = {self._name(row.path): row.label for row in rows}

    def collect(self) -> bool:
        """Stores the edits that assignments.csv holds now, and says whether any were new."""
        file = self._folder.assignments
        if not file.exists() or (content := file.read_bytes()) == self._collected:
            return False
        rows = read_rows(file, self._images) if content.strip() else []
        if rows and rows[0].check is None:
            raise UserError(
                f"{file} has lost its `given` or `check` column, and would be overwritten. "
                "Move it out of the folder, and give it to --labels if all its rows are labels."
            )
        entries = interpret(rows, file)
        self.suggestions = {self._name(e.row.path): e.suggestion for e in entries if e.suggestion}
        record = self._folder.record()
        if digest(content) != record.get("assignments"):
            self._keep_copy(content)
        self._collected = content
        entries.sort(key=lambda entry: entry.edited)  # of an image's rows, an edited one counts
        return self._take({self._name(entry.row.path): entry for entry in entries}, record)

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
        """Paths and row numbers would fit other images just as well."""
        if self.labels and (earlier := self._folder.record().get("source", source)) != source:
            warnings.warn(
                f"The corrections in {self._folder.corrections} were made for {earlier}, and now "
                f"apply to {source}. If these are other images, delete that file and run again.",
                stacklevel=2,
            )

    def _was_shown(self, name: str, entry: Entry) -> bool:
        if self.labels[name] is None:
            return str(entry.row.check).startswith("s")
        return entry.row.check == check(name, self.labels[name], True)

    def _name(self, path: str) -> str:
        """We wrote the path whole. If its image has gone, a namesake elsewhere is another one."""
        found, above = self._images.find(path, partial=False)
        is_certain = len(found) == 1 and above in ("", self._images.root_name)
        return self._images.names[found[0]] if is_certain else path

    def _take(self, entries: Mapping[str, Entry], record: dict[str, Any]) -> bool:
        """Until the sheet is written again, typing a row's old label back undoes its edit.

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
        """For whatever else was typed into the sheet, such as a column of notes."""
        for number in itertools.count(1):
            copy = self._folder.edited / f"assignments-{number}.csv"
            if not copy.exists():
                self._folder.write(copy, content)
            if copy.read_bytes() == content:
                return
