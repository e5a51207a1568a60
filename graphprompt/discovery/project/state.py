"""The images and classes of a discovery, at one moment."""

import copy
import dataclasses
import uuid
from typing import NamedTuple, Self

import numpy as np

from graphprompt.data.labels import LabelOptions
from graphprompt.discovery.project.class_names import JUNK, last_number

NONE, WITHDRAWN = -1, -2
UNKNOWN_CONTENT = 0

# An image's id is its index. Images are never removed, since their files may come back.
_IMAGE_FIELDS = {
    "content": (np.int64, UNKNOWN_CONTENT),
    "row": (np.int64, NONE),  # its row in the last result, or NONE if it was absent
    # Three class entries. The first that is set is the image's class.
    "edit": (np.int64, NONE),  # the user's correction; WITHDRAWN cancels the given label
    "given": (np.int64, NONE),  # from its folder or the label file
    "suggestion": (np.int64, NONE),
    "is_junk": (bool, False),
    "is_checked": (bool, False),  # the user has checked this suspect label, and kept it
    "edited": (np.int64, 0),  # the number of the user's last edit of this image
    # The rest describes the image in the last result.
    "clustered": (np.int64, NONE),
    "was_labelled": (bool, False),
    "confidence": (np.float64, 0.0),
    "is_anchor": (bool, False),
    "moved": (np.int64, 0),  # the version of the last result that changed its suggestion
    "moved_from": (np.int64, NONE),
}
IMAGE = np.dtype([(name, kind) for name, (kind, _) in _IMAGE_FIELDS.items()])
EDITABLE = ["edit", "is_junk", "is_checked", "suggestion"]

# `source` is the class's name in the user's own folders or label file. Entries with the same name
# form one class, so a merge only renames an entry, and can be undone.
CLASS = np.dtype([("name", object), ("source", object), ("is_merged", bool)])
JUNK_CLASS = 0


@dataclasses.dataclass
class Facts:
    """What the store holds besides images and classes.

    Attributes:
        version: Increases with every save. An edit's number is the version that it created.
        last_edit: The number of the user's last edit.
        clustered_edit: The number of the last edit that the last clustering took into account.
        result: The version that saved the last result.
        moved: The version of the last result that moved any image to another class.
        numbering: The version of the last result that changed which image is in which row.
        embeddings: The digest of the last result's embeddings.
        roots: The images' folder, relative to the output folder and absolute. Empty for embeddings.
        sheets: For each CSV file, its digest when last read or written, and its revision.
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
    """The class name of each of some images, and whether it is a label and not a suggestion."""

    names: np.ndarray
    confirmed: np.ndarray

    @property
    def labels(self) -> list[str | None]:
        return np.where(self.confirmed, self.names, np.array(None)).tolist()


@dataclasses.dataclass(eq=False)
class State:
    """Everything in the store. Only a `draft` may be changed, so threads can share other states.

    Attributes:
        images, classes: Structured arrays of the types IMAGE and CLASS.
        paths: Where each image was last seen, relative to the images' folder.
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
        """Each entry's name, followed by None, so that indexing with NONE gives None."""
        return np.append(self.classes["name"], np.array(None))

    @property
    def options(self) -> LabelOptions:
        return LabelOptions(no_label=tuple(self.facts.no_label))

    def present(self) -> np.ndarray:
        """Returns the ids of the last result's images, in its row order."""
        images = np.flatnonzero(self.images["row"] != NONE)
        return images[np.argsort(self.images["row"][images], kind="stable")]

    def files(self, images: np.ndarray | slice = slice(None)) -> list[tuple[str, int]]:
        """Returns each image's path and digest."""
        return list(zip(self.paths[images], self.images["content"][images].tolist(), strict=True))

    def stated(self) -> np.ndarray:
        """Returns the entry of each image's label, or NONE, disregarding junk marks."""
        edit, options = self.images["edit"], self.options
        entries = np.maximum(np.where(edit == NONE, self.images["given"], edit), NONE)
        is_class = np.array([bool(options.label(name)) for name in self.names])
        return np.where(is_class[entries], entries, NONE)

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each image's current entry, and whether that is a label and not a suggestion."""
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
        """Returns the entry of the class `name`. If there is none, it adds one to this draft."""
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
        """Returns a novel name that no class has ever had."""
        return f"novel_{max(self.facts.last_novel_number, last_number(self.names)) + 1:02}"
