"""What `discover` was given, read and checked before anything is written."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphprompt import data
from graphprompt.data.labels import (
    ImageIndex,
    LabelFile,
    LabelOptions,
    Labels,
    folder_labels,
    read_label_file,
    sequence_labels,
    warn_about,
)
from graphprompt.data.labels.columns import MissingColumn
from graphprompt.data.labels.sheet import Entry
from graphprompt.data.locations import existing_path, is_litter
from graphprompt.discovery.output import digest
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import printable

LabelSource = str | os.PathLike[str] | Iterable[object] | None

_LABEL_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx")
_COLUMNS = ("path_column", "label_column")
_ODD_LENGTH = 1000  # times the median


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The images or embeddings, and their labels before any correction.

    Attributes:
        examples, points: the images, or else ready-made embeddings.
        source: tells these images from others.
        origin: where the labels are from, in words.
        is_default: whether no labels were passed, so that any are the sub-folders' names.
        options: those given, and those remembered from the last run.
        file, entries, understood: the label file, its rows by image, and how it was read.
    """

    index: ImageIndex
    examples: data.Examples | None
    points: np.ndarray | None
    skipped: list[tuple[str, str]]
    source: str
    labels: Labels
    origin: str
    is_default: bool
    options: LabelOptions
    file: Path | None
    entries: dict[int, Entry]
    understood: dict[str, str]


def image_folder(images: object) -> Path | None:
    """Returns the folder that `images` names, or None if it is not a path."""
    if not isinstance(images, str | os.PathLike):
        return None
    if not (root := existing_path(images)).is_dir():
        raise UserError(f"{root} is a file. Give a folder of images; unpack an archive first.")
    return Path(os.path.abspath(root))


def read_inputs(
    images: object, source: LabelSource, given: LabelOptions, record: Mapping[str, Any]
) -> Inputs:
    """Lists the images and reads their labels. `record` is the last result's, for its options."""
    file = None
    if isinstance(source, str | os.PathLike) and source != "none":
        file = existing_path(source)
    if not file and (given.path_column or given.label_column):
        raise UserError("--path-column and --label-column need a label file. Add --labels FILE.")
    if (given.label_level or 1) > 1 and (source is not None or not isinstance(images, Path)):
        raise UserError("--label-level reads labels from sub-folders. Leave out it or --labels.")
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

    options = _with_remembered(given, record, file)
    read, origin = LabelFile([None] * len(index.names), {}, {}), str(file or "")
    if file:
        try:
            read = read_label_file(file, index, options)
        except MissingColumn:  # perhaps one that was remembered from another file
            options = dataclasses.replace(options, **{key: getattr(given, key) for key in _COLUMNS})
            read = read_label_file(file, index, options)
    elif source is None and isinstance(images, Path):
        level = f" at level {options.label_level}" * ((options.label_level or 1) > 1)
        read, origin = LabelFile(folder_labels(index.names, options), {}, {}), f"sub-folders{level}"
        if not any(read.labels):
            _warn_about_unused_labels(images, options)
    elif source is not None and not isinstance(source, str | os.PathLike):
        if points is None or isinstance(source, Mapping) or not isinstance(source, Iterable):
            raise UserError("`labels` must be a label file, or for embeddings a list of names.")
        labels = [options.label(label) for label in sequence_labels(source, len(points))]
        read, origin = LabelFile(labels, {}, {}), "the call"
    if options.no_label:
        read.understood["Unlabelled if"] = ", ".join(options.no_label)
    return Inputs(
        index=index,
        examples=examples,
        points=points,
        skipped=skipped,
        source=identity,
        origin=origin,
        is_default=source is None,
        options=options,
        file=file,
        **read._asdict(),
    )


def _with_remembered(
    given: LabelOptions, record: Mapping[str, Any], file: Path | None
) -> LabelOptions:
    """Fills in the options that were not given. An empty text forgets one."""
    options = dict(record.get("label_options", {}))
    if file and str(file) != record.get("label_file"):  # a column's number fits any file
        options = {k: v for k, v in options.items() if k not in _COLUMNS or not v.isdecimal()}
    options |= {k: v for k, v in dataclasses.asdict(given).items() if v not in (None, ())}
    options["no_label"] = tuple(filter(None, options.get("no_label", ())))
    return LabelOptions(**options)


def _warn_about_unused_labels(root: Path, options: LabelOptions) -> None:
    if (options.label_level or 1) > 1:
        message = f"No image lies in a class folder at --label-level {options.label_level}."
        warnings.warn(f"{message} Try a lower level.", stacklevel=2)
    nearby = (*root.glob("*"), *root.glob("*/*"))
    files = [f for f in nearby if f.suffix.lower() in _LABEL_SUFFIXES and not is_litter(f.name)]
    warn_about(
        "No sub-folder gives labels. If one of these files does, add it",
        [f"--labels {printable(str(file))}" for file in sorted(files)],
    )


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
    lengths = np.abs(points).max(1)
    odd = np.flatnonzero(lengths / _ODD_LENGTH > (np.median(lengths) or np.inf))
    warn_about(
        "Embeddings are far longer than the rest, and may be faulty", [f"row {r}" for r in odd]
    )
    return points
