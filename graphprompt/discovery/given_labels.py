"""Adds the images and labels that `discover` was given to those that the store already holds."""

import functools
import warnings

import numpy as np

from graphprompt.data.labels import describe_labels, warn_about
from graphprompt.data.labels.sheet import Entry
from graphprompt.data.labels.table import read_table
from graphprompt.discovery.features.image_set import ImageSet
from graphprompt.discovery.inputs import Inputs
from graphprompt.discovery.project import intake
from graphprompt.discovery.project.contents import FileNotes, row_contents, set_root
from graphprompt.discovery.project.sheet_rows import ImageFinder, SheetRows, read_stamp
from graphprompt.discovery.project.sheets import Sheets, warn_about_other_sheets
from graphprompt.discovery.project.state import NONE, UNKNOWN_CONTENT, State
from graphprompt.discovery.project.store import Store, changes_between
from graphprompt.runtime.devices import say


def understood(state: State, images: np.ndarray, inputs: Inputs) -> dict[str, str]:
    """Summarises the labels of these images and how they were read, as sentences by heading."""
    origins = [inputs.origin] if any(inputs.labels) else []
    if corrected := state.corrected()[images].sum():
        origins.append(f"your corrections ({corrected:,})")
    return describe_labels(state.marks(images).labels, " and ".join(origins), inputs.understood)


class NewLabels:
    """The images and labels of this run, on their way into the store.

    The constructor stores only the new images' ids and the user's edits of the sheets. The given
    labels are not stored until `save`, so that a mistaken command can still be refused.

    Attributes:
        images: The store's id of each image of the inputs.
        preview: The state that `save` would produce.
    """

    def __init__(self, store: Store, inputs: Inputs, notes: FileNotes) -> None:
        self._store, self._folder, self._inputs, self._notes = store, store.folder, inputs, notes
        names = inputs.index.names
        # An empty store has no images to recognise, so hashing every file can wait until later.
        contents = self._contents if len(store.state.images) else np.zeros(len(names), int)
        with store.locked() as state:
            self.images = intake.identify(draft := state.draft(), names, contents)
            store.save(draft)
            self.sheets = Sheets(store, finder := ImageFinder(inputs.index, self.images))
            if text := self.sheets.follow():
                say(text)
            self.sheets.update(only_corrections=True)
            self.preview = store.state.draft()
            self._own_sheet = None
            if inputs.file and any(read_stamp(x.row, draft) for x in inputs.entries.values()):
                table = read_table(inputs.file, inputs.index)
                self._own_sheet = SheetRows(inputs.file, table, store.state, finder, 0)
            intake.revise(self.preview, self.images, entries := self._entries())
            self._take_in(self.preview, entries)

    def save(self) -> None:
        """Stores the images' paths, digests and given labels."""
        store, inputs, contents = self._store, self._inputs, self._contents
        with store.locked() as state:
            intake.revise(draft := state.draft(), self.images, entries := self._entries())
            if any(changes_between(state, draft)):
                store.save(draft, "sheet", f"{inputs.origin} revised corrections")
            renamed = self._take_in(draft := store.state.draft(), entries)
            is_read = contents != UNKNOWN_CONTENT
            draft.images["content"][self.images[is_read]] = contents[is_read]
            text = ", ".join(f"{old} to {new}" for old, new in renamed.items())
            store.save(draft, "files", text and f"The folders renamed {text}")

    @functools.cached_property
    def files(self) -> ImageSet | None:
        """The image files with their digests, or None for ready-made embeddings."""
        root, examples = self._inputs.root, self._inputs.examples
        if root is None or examples is None:
            return None
        return ImageSet.of(root, examples, self._notes)

    @functools.cached_property
    def _contents(self) -> np.ndarray:
        if self.files:
            return self.files.contents
        assert self._inputs.points is not None
        return row_contents(self._inputs.points)

    def _entries(self) -> dict[int, Entry]:
        """Returns the label file's rows by input row.

        If the file is a copy of this folder's own sheet, its rows are matched to images by their
        stamps, because their paths may be out of date.
        """
        if not self._own_sheet:
            return self._inputs.entries
        return intake.own_sheet_entries(self._store, self.images, self._own_sheet)

    def _take_in(self, draft: State, entries: dict[int, Entry]) -> dict[str, str]:
        """Puts the paths and given labels into `draft`. Returns any renamed classes, old to new."""
        inputs, images, renamed = self._inputs, self.images, {}
        if is_sheet := any(entry.row.check for entry in entries.values()):
            labels = [entries[x].label if x in entries else None for x in range(len(images))]
        else:
            labels, folders = inputs.labels, inputs.index.names if inputs.is_default else None
            renamed = intake.follow_new_names(draft, images, labels, folders)
        draft.paths[images] = inputs.index.names
        draft.facts.no_label = list(inputs.options.no_label)
        intake.set_given(draft, images, labels, are_current=is_sheet)
        set_root(draft, self._folder, inputs.root)
        return renamed

    def warn_about_surprises(self) -> None:
        """Warns about whatever the user is unlikely to have meant."""
        inputs, record, state = self._inputs, self._folder.record(), self.preview
        labels, paths = state.marks(self.images).labels, state.paths
        have_left = state.corrected() & (state.images["row"] != NONE)
        have_left[self.images] = False
        warn_about(
            "Corrected images have gone, or are no longer the same. Their corrections are kept, "
            "and count again if they come back",
            paths[have_left].tolist(),
        )
        given = state.names[state.images["given"][self.images]]
        overruled = [
            f"{path}: {label or 'unlabelled'}, not {own}"
            for path, label, own in zip(inputs.index.names, labels, given, strict=True)
            if own and label != own
        ]
        warn_about(f"Your corrections in {self._folder.corrections} overrule labels", overruled)
        warn_about_other_sheets(self._folder, inputs.file)
        if inputs.is_default and record.kept:
            new = {*state.names[len(self._store.state.classes) :]} & {*labels} & {*inputs.labels}
            new -= {*record.class_names, None}
            warn_about(
                "Sub-folders have become new classes. If one is not a class, add --no-label NAME",
                sorted(map(str, new)),
            )
        if None not in labels:
            remedy = (
                "If a sub-folder is not a class, add --no-label NAME; if none is, --labels none."
                if inputs.is_default
                else "If a label means unlabelled, add --no-label VALUE."
            )
            warnings.warn(
                f"Every image has a label, so nothing is left to discover. {remedy}", stacklevel=3
            )
