"""The user's image files, each with the digest that identifies it."""

import dataclasses
from pathlib import Path
from typing import Self

import numpy as np

from graphprompt import data
from graphprompt.data.images import FileImages
from graphprompt.discovery.features.host_jobs import ImageListing
from graphprompt.discovery.project.contents import FileNotes


@dataclasses.dataclass(frozen=True)
class ImageSet:
    """Image files below the folder `root`.

    Attributes:
        contents: The digest of each file's bytes.
        aspect_ratios: Each image's long side divided by its short side.
    """

    root: Path
    examples: data.Examples
    contents: np.ndarray
    aspect_ratios: np.ndarray

    @classmethod
    def of(cls, root: Path, examples: data.Examples, notes: FileNotes) -> Self:
        contents = notes.contents(root, examples.names)
        return cls(root, examples, contents, np.array([*map(notes.aspect_ratio, examples.names)]))

    def take(self, rows: np.ndarray) -> Self:
        columns = self.examples.take(rows), self.contents[rows], self.aspect_ratios[rows]
        return type(self)(self.root, *columns)

    def files(self) -> list[tuple[str, int]]:
        """Returns each image's name and digest."""
        return list(zip(self.examples.names, self.contents.tolist(), strict=True))

    def to_job(self) -> ImageListing:
        return ImageListing(
            root=str(self.root),
            names=list(self.examples.names),
            contents=self.contents.tolist(),
            aspect_ratios=self.aspect_ratios.tolist(),
        )

    @classmethod
    def from_job(cls, listing: ImageListing) -> Self:
        root, names = Path(listing.root), listing.names
        examples = data.Examples(FileImages(root, names), np.full(len(names), -1), names)
        contents = np.array(listing.contents, np.int64)
        return cls(root, examples, contents, np.array(listing.aspect_ratios))
