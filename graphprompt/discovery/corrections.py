"""The user's corrections. Edits of assignments.csv are stored before it is written again."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from graphprompt.data.labels import ImageIndex, Labels, warn_about
from graphprompt.data.labels.sheet import Entry, check
from graphprompt.data.labels.table import CHECK
from graphprompt.discovery.edits import EditedSheet
from graphprompt.discovery.output import OutputFolder, digest
from graphprompt.discovery.store import EditStore

Outcome = TypeVar("Outcome")


class Corrections:
    """Joins the edits of the sheet to those in the store."""

    def __init__(self, folder: OutputFolder, images: ImageIndex) -> None:
        self._folder, self._images = folder, images
        self.store = EditStore(folder, images)
        self._proposed: dict[str, str] = {}
        self._collected: bytes | None = None

    @property
    def labels(self) -> dict[str, str | None]:
        """Labels by path, as of the last `collect`. None withdraws a label.

        Those of absent images are kept, since the images may come back.
        """
        return self.store.edits.labels

    @property
    def suggestions(self) -> dict[str, str]:
        """The classes of the unconfirmed images: as last proposed, or as the page renamed them."""
        return self._proposed | self.store.edits.suggested

    def collect(self) -> bool:
        """Reads the store, and adds the edits that the sheet holds now. Says if it had new ones."""
        with self.store.locked():
            file = self._folder.assignments
            if not file.exists() or (content := file.read_bytes()) == self._collected:
                return False
            sheet, record = EditedSheet(self._folder, self._images), self._folder.record()
            is_changed = digest(content) != record.get("assignments")
            proposed = {name: label for name, (label, given) in sheet.written.items() if not given}
            if sheet.written and not is_changed and not record.get("pending"):
                self._collected, self._proposed = content, proposed
                return False
            entries = sheet.entries() if content.strip() else {}
            self._proposed = {name: e.suggestion for name, e in entries.items() if e.suggestion}
            if is_changed:
                self._keep_copy(content)
                self._proposed |= {name: proposed[name] for name in proposed.keys() - entries}
            are_new = self._take(entries, record)
            self._collected = content
            if is_changed:
                self._warn_about_old_rows(entries, sheet)
            return are_new

    @contextlib.contextmanager
    def settled(self, cluster: Callable[[], Outcome]) -> Iterator[Outcome]:
        """Yields what `cluster` makes of the current labels, and holds the lock for writing it.

        It clusters again if the sheet was edited meanwhile, or a correction was taken back. Other
        edits from the page wait for the next time, or a busy user would never get a result.
        """
        self.collect()
        while True:
            used = self.store.edits
            outcome = cluster()
            with self.store.locked():
                if self.collect() or used.labels.keys() - self.labels:
                    continue
                yield outcome
                edits = self.store.edits
                later = dict(edits.suggested.items() - used.suggested.items())
                self.store.write(edits._replace(suggested=later))
                return

    def written(self, content: bytes, suggestions: Mapping[str, str]) -> None:
        """Notes a new assignments.csv, which need not be read back."""
        self._collected, self._proposed = content, dict(suggestions)
        with self.store.locked() as edits:
            # Where a row is written as it was before its edit, the same edit again is a new one.
            checks = {*CHECK.findall(content.decode())} if edits.superseded else ()
            old = {name: row for name, row in edits.superseded.items() if row[0] not in checks}
            self.store.write(edits._replace(superseded=old))

    def revise(self, entries: Mapping[int, Entry]) -> None:
        """Takes the edits of a copy of assignments.csv that was made after a correction."""
        named = ((self._images.names[image], entry) for image, entry in entries.items())
        with self.store.locked() as edits:
            revised = {
                name: entry.label
                for name, entry in named
                if entry.edited and name in self.labels and self._was_shown(name, entry)
            }
            self.store.write(edits._replace(labels=edits.labels | revised))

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
        edits, undone = self.store.edits, set()
        labels, taken, superseded = dict(edits.labels), dict(edits.taken), dict(edits.superseded)
        pending = dict(record.get("pending", {}))
        for name, entry in entries.items():
            if name in superseded and superseded[name][0] == entry.row.check:
                if entry.edited and superseded[name][1] == entry.label:
                    continue
                del superseded[name]
            edit = pending.get(name, {})
            # Not if corrections.csv has been changed by hand since.
            stands = edit.get("check") == entry.row.check and labels.get(name, "") == edit["label"]
            if entry.edited:
                shown = {name: labels[name]} if name in labels else {}
                earlier = edit["earlier"] if stands else shown
                pending[name] = {"check": entry.row.check, "label": entry.label, "earlier": earlier}
                labels[name], taken[name] = entry.label, [entry.row.check, entry.label]
            elif stands:
                del labels[name]
                labels |= edit["earlier"]
                taken.pop(name, None)
                undone.add(name)
        # In this order, a write that fails leaves the next run the same edits to take or undo.
        if pending != record.get("pending", {}):
            self._folder.write_record(record | {"pending": pending})
        self.store.write(edits._replace(labels=labels, taken=taken, superseded=superseded))
        if undone:
            left = {name: edit for name, edit in pending.items() if name not in undone}
            self._folder.write_record(record | {"pending": left})
        return labels != edits.labels

    def _keep_copy(self, content: bytes) -> None:
        """Copies the sheet, for whatever else was typed into it, such as a column of notes."""
        for number in itertools.count(1):
            copy = self._folder.edited / f"assignments-{number}.csv"
            if not copy.exists():
                self._folder.write(copy, content)
            if copy.read_bytes() == content:
                return
