"""The images and classes of a discovery, at one moment."""

import copy
import dataclasses
import uuid
from typing import NamedTuple, Self

import numpy as np

from graphprompt.data.labels import LabelOptions
from graphprompt.discovery.naming import JUNK, last_number

NONE, WITHDRAWN = -1, -2
UNKNOWN_CONTENT = 0

# An image's id is its place. Images are never removed, since they may come back.
_IMAGE_FIELDS = {
    "content": (np.int64, UNKNOWN_CONTENT),
    "row": (np.int64, NONE),  # in the last result
    # Three classes, the strongest first.
    "edit": (np.int64, NONE),  # the user's; WITHDRAWN overrules the given one with none
    "given": (np.int64, NONE),  # from its folder or the label file
    "suggestion": (np.int64, NONE),
    "is_junk": (bool, False),
    "is_checked": (bool, False),  # the user has seen that its label looks wrong, and kept it
    "edited": (np.int64, 0),  # the version of the user's last edit of it
    # What the last result made of it.
    "clustered": (np.int64, NONE),
    "was_labelled": (bool, False),
    "confidence": (np.float64, 0.0),
    "is_anchor": (bool, False),
    "moved": (np.int64, 0),  # the version of the last result that changed its suggestion
    "moved_from": (np.int64, NONE),
}
IMAGE = np.dtype([(name, kind) for name, (kind, _) in _IMAGE_FIELDS.items()])
EDITABLE = ["edit", "is_junk", "is_checked", "suggestion"]

# `source` is the folder name or label that stands for the class in the user's own files. Entries
# of one name are one class, so a merge only renames an entry, and can be undone.
CLASS = np.dtype([("name", object), ("source", object), ("is_merged", bool)])
JUNK_CLASS = 0


@dataclasses.dataclass
class Facts:
    """What the store knows besides images and classes.

    Attributes:
        version: grows with each change. An edit's number is the version that it made.
        last_edit: the number of the user's last edit.
        clustered_edit: the last edit that the result has used.
        result, moved, numbering: the versions of the last result, of the last that moved an
            image, and of the last that changed the rows.
        embeddings: the digest of the last result's.
        roots: the images' folder relative to the output folder, and in full. Empty for embeddings.
        sheets: for each CSV file, its digest as last read or written, and `last_edit` as written.
    """

    id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    version: int = 0
    last_edit: int = 0
    clustered_edit: int = 0
    result: int = 0
    moved: int = NONE
    numbering: int = 0
    embeddings: str = ""
    roots: list[str] = dataclasses.field(default_factory=list)
    no_label: list[str] = dataclasses.field(default_factory=list)
    last_novel_number: int = 0
    sheets: dict[str, tuple[str, int]] = dataclasses.field(default_factory=dict)


class Marks(NamedTuple):
    """For some images, each one's class name and whether the user vouches for it."""

    names: np.ndarray
    confirmed: np.ndarray

    @property
    def labels(self) -> list[str | None]:
        return np.where(self.confirmed, self.names, np.array(None)).tolist()


@dataclasses.dataclass(eq=False)
class State:
    """The store's content. Only a `draft` may be changed, so threads can share the others.

    Attributes:
        paths: where each image was last seen, below the root.
    """

    images: np.ndarray
    paths: np.ndarray
    classes: np.ndarray
    facts: Facts

    def draft(self) -> Self:
        images = self.images.view(np.uint8).copy().view(IMAGE)  # far quicker than field by field
        return type(self)(images, self.paths.copy(), self.classes.copy(), copy.deepcopy(self.facts))

    @property
    def names(self) -> np.ndarray:
        """Each class entry's name, and last None, which is what NONE indexes."""
        return np.append(self.classes["name"], np.array(None))

    @property
    def options(self) -> LabelOptions:
        return LabelOptions(no_label=tuple(self.facts.no_label))

    def present(self) -> np.ndarray:
        """The images of the last result, in its order."""
        images = np.flatnonzero(self.images["row"] != NONE)
        return images[np.argsort(self.images["row"][images], kind="stable")]

    def files(self, images: np.ndarray | slice = slice(None)) -> list[tuple[str, int]]:
        """Each image's path and content."""
        return list(zip(self.paths[images], self.images["content"][images].tolist(), strict=True))

    def stated(self) -> np.ndarray:
        """The entry that the user vouches for in each image, or NONE, whether or not it is junk."""
        edit, options = self.images["edit"], self.options
        entries = np.maximum(np.where(edit == NONE, self.images["given"], edit), NONE)
        is_class = np.array([bool(options.label(name)) for name in self.names])
        return np.where(is_class[entries], entries, NONE)

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """The entry in which each image is shown, and whether the user vouches for that."""
        stated = np.where(self.images["is_junk"], JUNK_CLASS, self.stated())
        return np.where(stated == NONE, self.images["suggestion"], stated), stated != NONE

    def marks(self, images: np.ndarray | slice = slice(None)) -> Marks:
        entries, confirmed = self.entries()
        return Marks(self.names[entries[images]], confirmed[images])

    def names_in_use(self) -> set[str]:
        entries = self.entries()[0][self.images["row"] != NONE]
        return {*self.names[np.unique(entries)]} - {None, JUNK}

    def corrected(self) -> np.ndarray:
        """Whether each image has a correction."""
        return (self.images["edit"] != NONE) | self.images["is_junk"]

    def entry(self, name: str) -> int:
        """The entry that stands for a class. A draft gains one for a new name."""
        found = np.flatnonzero(self.classes["name"] == name)
        if not len(found):
            return self.add_class(name)
        return int(found[self.classes["is_merged"][found].argmin()])

    def add_class(self, name: str, source: str = "") -> int:
        self.classes = np.append(self.classes, np.array([(name, source, False)], CLASS))
        self.facts.last_novel_number = max(self.facts.last_novel_number, last_number([name]))
        return len(self.classes) - 1

    def add_images(self, paths: list[str]) -> np.ndarray:
        """Returns the ids of the new images."""
        blank = np.array(tuple(default for _, default in _IMAGE_FIELDS.values()), IMAGE)
        self.images = np.concatenate([self.images, blank.repeat(len(paths))])
        self.paths = np.append(self.paths, np.array(paths, object))
        return np.arange(len(self.paths) - len(paths), len(self.paths))

    def unused_name(self) -> str:
        """A novel name that no class has had."""
        return f"novel_{max(self.facts.last_novel_number, last_number(self.names)) + 1:02}"
