"""What `discover` was given, read and checked before anything is written."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from graphprompt import data
from graphprompt.data.locations import existing_path
from graphprompt.discovery.assignments import Entry
from graphprompt.discovery.labels import Labels, folder_labels, read_label_file, sequence_labels
from graphprompt.discovery.names import ImageIndex
from graphprompt.discovery.output import digest
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import printable

LabelSource = str | os.PathLike[str] | Iterable[object] | None


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Either `examples` or ready-made `points`. `entries` are a label file's, by image.

    `source` tells these images from others, and `origin` says where the labels are from.
    """

    index: ImageIndex
    examples: data.Examples | None
    points: np.ndarray | None
    skipped: list[tuple[str, str]]
    labels: Labels
    entries: dict[int, Entry]
    origin: str
    source: str


def image_folder(images: object) -> Path | None:
    """None if `images` is not a path."""
    if not isinstance(images, str | os.PathLike):
        return None
    if not (root := existing_path(images)).is_dir():
        raise UserError(f"{root} is a file. Give a folder of images; unpack an archive first.")
    return Path(os.path.abspath(root))


def read_inputs(images: object, source: LabelSource) -> Inputs:
    file = None
    if isinstance(source, str | os.PathLike) and source != "none":
        file = existing_path(source)
    examples, points = None, None
    skipped: list[tuple[str, str]] = []
    if isinstance(images, Path):
        examples, skipped = data.image_files(images)
        index = ImageIndex([printable(name) for name in examples.names], images.name)
        identity = printable(str(images))
    else:
        points = _checked_embeddings(images)
        index = ImageIndex([str(row) for row in range(len(points))])
        identity = f"{len(points):,} embeddings ({digest(np.ascontiguousarray(points).data)})"

    entries = read_label_file(file, index) if file else {}
    labels = [entries[i].label if i in entries else None for i in range(len(index.names))]
    origin = str(file or "")
    if source is None and examples is not None:
        labels, origin = folder_labels(index.names), "sub-folders"
    elif source is not None and not isinstance(source, str | os.PathLike):
        if points is None or isinstance(source, Mapping) or not isinstance(source, Iterable):
            raise UserError("`labels` must be a label file, or for embeddings a list of names.")
        labels, origin = sequence_labels(source, len(points)), "the call"
    return Inputs(index, examples, points, skipped, labels, entries, origin, identity)


def _checked_embeddings(embeddings: object) -> np.ndarray:
    expected = "`images` must be a folder, or embeddings of shape [n, d]"
    try:
        points = np.asarray(embeddings, np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(f"{expected}, which this is not ({error}).") from None
    if points.ndim != 2 or not points.size:
        raise UserError(f"{expected}, not {list(points.shape)}.")
    if len(bad := np.flatnonzero(~np.isfinite(points).all(1))):
        raise UserError(f"Embedding {bad[0]} holds NaN or infinity. Leave such rows out.")
    return points
