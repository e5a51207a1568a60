"""Opens a discovery's store, and first builds it if the folder still has format 1.

The old files are copied to format-1/ first, and are changed only once the store is complete.
Writing discovery.json commits the migration, so one that is killed earlier simply starts again.

`discover`, `review` and `sort` migrate a folder, while `predict` and `export` read it as it is. If
the sheet was edited and format 1's copy of it in cache/ is missing, the order of the last result is
lost, and `discover` must run before `review` can. The first release kept no such copy.
"""

import contextlib
import csv
import hashlib
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphprompt.data.images import is_deep_image
from graphprompt.data.labels import ImageIndex, Labels
from graphprompt.data.labels.sheet import interpret
from graphprompt.data.labels.table import CHECK, read_table
from graphprompt.discovery.project import intake
from graphprompt.discovery.project.contents import FileNotes, file_name, row_contents, set_root
from graphprompt.discovery.project.folder import OutputFolder, array_digest, digest
from graphprompt.discovery.project.record import FORMAT_VERSION, Record
from graphprompt.discovery.project.state import JUNK_CLASS, NONE, WITHDRAWN, State
from graphprompt.discovery.project.store import SeenRow, Store, locked
from graphprompt.runtime.devices import say
from graphprompt.runtime.tables import printable, unescape_cell
from graphprompt.training.run_folder import DISCOVERY_PLAN

_EDITS, _WRITTEN, _LAST = "edits.json", "cache/assignments-as-written.csv", "cache/last-labels.json"
_PLAN = f"run/{DISCOVERY_PLAN}"
_KEPT = ("discovery.json", "assignments.csv", "corrections.csv", _PLAN)


def open_store(folder: OutputFolder) -> Store:
    with locked(folder):
        record = folder.record()
        if record.format_version < FORMAT_VERSION:
            _Migration(folder, record).run()
        elif not record.kept and not folder.store.exists():
            with Store.creating(folder):
                pass
        with (store := Store(folder)).locked():
            return store


def format_1_stamps(root: Path, names: Iterable[str]) -> np.ndarray:
    """Returns the keys under which format 1 cached the embeddings of these files."""
    stamps = []
    for name in names:
        stamps.append(0)
        with contextlib.suppress(OSError):
            status = os.stat(file := os.path.join(root, name))
            text = ascii((name, status.st_size, status.st_mtime_ns)).encode()
            # The first release decoded images of over 8 bits too dark, so make them miss its cache.
            if not name.lower().endswith((".jpg", ".jpeg")) and is_deep_image(file):
                text += b"deep"
            stamps[-1] = int.from_bytes(hashlib.sha256(text).digest()[:8])
    return np.array(stamps, np.uint64)


class _Written(NamedTuple):
    """A row of the sheet as it was written."""

    label: str
    is_given: bool
    confidence: float = 0.0


class _Migration:
    def __init__(self, folder: OutputFolder, record: Record) -> None:
        self._folder, self._record = folder, record
        self._edits, self._last, self._plan = (
            folder.read_json(folder.path / name) for name in (_EDITS, _LAST, _PLAN)
        )
        self._written, self._is_whole = self._read_sheet()
        file, index = folder.corrections, ImageIndex(list(self._written))
        rows = read_table(file, index, literal=True).rows if file.exists() else []
        self._corrections = {_stored_name(row.path, index): row.label for row in rows}
        # These edits came from the current sheet, so typing the old label must still undo them.
        self._pending = {
            path: edit
            for path, edit in record.format_1.pending.items()
            if self._corrections.get(path, "") == edit.label
            and path not in self._edits.get("superseded", {})
        }
        self._paths = list(self._written | self._corrections)
        self._ids = {path: image for image, path in enumerate(self._paths)}

    def run(self) -> None:
        folder = self._folder
        say(f"moving {folder} to format {FORMAT_VERSION}; its old files stay in {folder.backup}")
        for name in (*_KEPT, _EDITS, _WRITTEN, _LAST):
            if (file := folder.path / name).exists():
                folder.write(folder.backup / file.name, file.read_bytes())
        with Store.creating(folder) as store:
            store.save(self._without_pending(store.state.draft()))
            self._add_pending(store)
        state, labels = store.state, store.state.stated()
        if self._plan:
            folder.write_json(folder.path / _PLAN, self._plan | self._plan_contents(state))
        merged = [self._ids[path] for path in self._record.format_1.merges if path in self._ids]
        merges = tuple((image, int(labels[image])) for image in merged if labels[image] != NONE)
        changes = {"format_version": FORMAT_VERSION, "merges": merges}
        folder.write_record(self._record.model_copy(update=changes))
        for name in (_EDITS, _WRITTEN, _LAST):
            (folder.path / name).unlink(missing_ok=True)

    def _read_sheet(self) -> tuple[dict[str, _Written], bool]:
        """Returns the rows as they were written, and whether they are complete and in order."""
        sheet = self._folder.assignments
        for file in (self._folder.path / _WRITTEN, sheet):
            content = file.read_bytes() if file.exists() else b""
            if digest(content) == self._record.format_1.assignments:
                _, *rows = csv.reader(io.StringIO(content.decode(), newline=""))
                return {
                    unescape_cell(path): _Written(unescape_cell(label), given == "yes", float(sure))
                    for path, label, given, sure, _ in rows
                }, True
        edited = read_table(sheet, ImageIndex([]), literal=True).rows if content.strip() else []
        entries = interpret([row for row in edited if CHECK.fullmatch(str(row.check))], sheet)
        return {
            entry.row.path: _Written(entry.row.label, bool(entry.label))
            for entry in entries
            if entry.row.label and not entry.edited
        }, False

    def _without_pending(self, draft: State) -> State:
        record, facts, written = self._record, draft.facts, self._written
        draft.add_images(self._paths)
        listed, fields = np.arange(len(written)), draft.images
        corrections = {k: v for k, v in self._corrections.items() if k not in self._pending}
        for edit in self._pending.values():
            corrections |= edit.earlier
        confirmed = {k: v.label for k, v in written.items() if v.is_given and k not in corrections}
        given = [self._last.get("uncorrected", confirmed).get(path) for path in written]
        intake.set_given(draft, listed, given, are_current=False)
        self._correct(draft, corrections)

        suggested, clustered = self._edits.get("suggested", {}), self._last.get("clustered", {})
        shown = _entries(draft, [suggested.get(path, row.label) for path, row in written.items()])
        fields["suggestion"][listed] = np.where(shown == JUNK_CLASS, NONE, shown)
        fields["clustered"][listed] = _entries(
            draft, [clustered.get(path, row.label) for path, row in written.items()]
        )
        fields["was_labelled"][listed] = [row.is_given for row in written.values()]
        fields["confidence"][listed] = [row.confidence for row in written.values()]
        fields["is_anchor"][listed] = [path in record.format_1.anchors for path in written]
        for name in record.class_names:
            draft.entry(name)

        # Rows of format 1 have revision 0, so an edit that the sheet does not show is numbered 1.
        facts.no_label = list(record.label_options.no_label)
        marks = zip(*draft.marks(listed), written.values(), strict=True)
        fields["edited"][listed] = [(name, is_given) != row[:2] for name, is_given, row in marks]
        has_moved = draft.names[fields["clustered"][listed]] != draft.marks(listed).names
        facts.last_edit = int(fields["edited"].any() or has_moved.any())
        facts.last_novel_number = max(record.format_1.last_novel_number, facts.last_novel_number)
        if not self._pending:
            facts.sheets[self._folder.assignments.name] = record.format_1.assignments, 0
        if (file := self._folder.corrections).exists():
            facts.sheets[file.name] = digest(file.read_bytes()), NONE
        self._add_result(draft)
        return draft

    def _add_result(self, draft: State) -> None:
        record, fields, listed = self._record, draft.images, np.arange(len(self._written))
        if self._is_whole:
            fields["row"][listed] = listed
        with contextlib.suppress(OSError, ValueError, EOFError):  # `discover` makes them again
            points = np.load(self._folder.embeddings)
            draft.facts.embeddings = array_digest(points)
            if record.kept == "embeddings":
                contents = row_contents(points)
                for image, path in enumerate(self._paths):
                    if path.isdecimal() and int(path) < len(points):
                        fields["content"][image] = contents[int(path)]
        if record.kept in ("frozen", "trained"):
            root = Path(record.source)
            if not root.is_dir() and (beside := self._folder.path.parent / root.name).is_dir():
                root = beside
            set_root(draft, self._folder, root)
            names = [file_name(root, path) for path in self._paths]
            fields["content"] = FileNotes(self._folder).contents(root, names)

    def _add_pending(self, store: Store) -> None:
        """Stores the pending edits, and marks their rows as read so that none counts twice."""
        sheet, draft, number = (
            self._folder.assignments,
            store.state.draft(),
            store.state.facts.version + 1,
        )
        checks = (
            {found[0] for found in CHECK.finditer(sheet.read_text("latin-1"))}
            if sheet.exists()
            else ()
        )
        seen = {
            (self._ids[path], 0): SeenRow(label, True, edit)
            for kind, edit in (("taken", number), ("superseded", NONE))
            for path, (check, label) in self._edits.get(kind, {}).items()
            if check in checks and path in self._ids
        }
        labels = {path: edit.label for path, edit in self._pending.items()}
        seen |= {(self._ids[k], 0): SeenRow(v, True, number) for k, v in labels.items()}
        self._correct(draft, labels)
        text = f"{sheet.name} was edited" if labels else ""
        store.save(draft, "sheet", text, seen=(sheet.name, seen))

    def _correct(self, draft: State, corrections: Mapping[str, str | None]) -> None:
        images = np.array([self._ids[path] for path in corrections], int)
        entries = _entries(draft, list(corrections.values()))
        is_junk = draft.images["is_junk"][images] = entries == JUNK_CLASS
        draft.images["edit"][images[~is_junk]] = np.where(entries == NONE, WITHDRAWN, entries)[
            ~is_junk
        ]

    def _plan_contents(self, state: State) -> dict[str, Any]:
        """Returns the keys that a `TrainingPlan` needs to identify its images by digest."""
        contents = dict(state.files())
        return {
            "contents": [contents.get(printable(name), 0) for name in self._plan["images"]],
            "held": [
                [name, contents.get(printable(name), 0)] for name, _ in self._plan["held_out"]
            ],
        }


def _entries(draft: State, names: Labels | Sequence[str]) -> np.ndarray:
    entries = {name: draft.entry(name) for name in sorted({name for name in names if name})}
    return np.array([entries[name] if name else NONE for name in names], int)


def _stored_name(path: str, images: ImageIndex) -> str:
    found, above = images.find(path, partial=False)
    return images.names[found[0]] if len(found) == 1 and not above else path
