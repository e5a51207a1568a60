"""What `discover` was given, read and checked before anything is written."""

import dataclasses
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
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
from graphprompt.discovery.output import array_digest
from graphprompt.discovery.project.contents import FileNotes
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
        root: the folder to which the images' names are relative.
        examples, points: the images, or else ready-made embeddings.
        source: tells these images from others.
        origin: where the labels are from, in words.
        is_default: whether no labels were passed, so that any are the sub-folders' names.
        options: those given, and those remembered from the last run.
        file, entries, understood: the label file, its rows by image, and how it was read.
    """

    index: ImageIndex
    root: Path | None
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


def resolve_images(images: Any) -> Path | list[Path] | np.ndarray:
    """Turns the first argument of `discover` into a folder, a list of files, or embeddings."""
    if isinstance(images, str | os.PathLike):
        if (path := existing_path(images)).is_dir():
            return Path(os.path.abspath(path))
        if path.suffix.lower() == ".npy":
            return checked_embeddings(_read_npy(path), "images")
        raise UserError(
            f"{path} is a file. Give a folder of images, or embeddings as .npy; unpack an archive "
            "first."
        )
    if isinstance(images, Iterator | set):
        images = sorted(images) if isinstance(images, set) else list(images)
    is_listed = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 1
    if not (is_listed and len(images) and all(isinstance(p, str | os.PathLike) for p in images)):
        return checked_embeddings(images, "images")
    files = [existing_path(path) for path in images]
    if folders := [path for path in files if path.is_dir()]:
        raise UserError(f"{folders[0]} is a folder. Give one folder, or a list of files.")
    if len(files) > len({*files}):
        raise UserError(f"{Counter(files).most_common(1)[0][0]} is listed twice. List it once.")
    return files


def read_inputs(
    images: Path | list[Path] | np.ndarray,
    source: LabelSource,
    given: LabelOptions,
    record: Mapping[str, Any],
    notes: FileNotes,
) -> Inputs:
    """Lists the images and reads their labels. `record` is the last result's, for its options."""
    file = None
    if isinstance(source, str | os.PathLike) and source != "none":
        file = existing_path(source)
    if not file and (given.path_column or given.label_column):
        raise UserError("--path-column and --label-column need a label file. Add --labels FILE.")
    if (given.label_level or 1) > 1 and (source is not None or not isinstance(images, Path)):
        raise UserError("--label-level reads labels from sub-folders. Leave out it or --labels.")
    root, examples, points = None, None, None
    skipped: list[tuple[str, str]] = []
    if isinstance(images, Path | list):
        root = images if isinstance(images, Path) else Path.cwd()
        examples, skipped = data.image_files(images, is_known=notes.is_known)
        index = ImageIndex([printable(name) for name in examples.names], root.name)
        identity = printable(str(root))
    else:
        points = images
        index = ImageIndex([str(row) for row in range(len(points))])
        identity = f"{len(points):,} embeddings ({array_digest(points)})"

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
        if (
            isinstance(images, Path)
            or isinstance(source, Mapping)
            or not isinstance(source, Iterable)
        ):
            raise UserError(
                "`labels` must be a label file, or for embeddings or listed files a list of names."
            )
        labels = [options.label(label) for label in sequence_labels(source, len(images))]
        if examples:  # which lack the unreadable files
            by_name = dict(zip((path.as_posix() for path in images), labels, strict=True))
            labels = [by_name[name] for name in examples.names]
        read, origin = LabelFile(labels, {}, {}), "the call"
    if options.no_label:
        read.understood["Unlabelled if"] = ", ".join(options.no_label)
    return Inputs(
        index=index,
        root=root,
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


def _read_npy(file: Path) -> np.ndarray:
    try:
        return np.load(file, allow_pickle=False)
    except (ValueError, OSError, EOFError):
        raise UserError(
            f"{file} is damaged, or holds Python objects. Save an array of numbers with numpy.save."
        ) from None


def checked_embeddings(embeddings: object, name: str) -> np.ndarray:
    """Returns the argument `name` as float32 [n, d], or says why it is no such thing."""
    expected = f"`{name}` must be a folder, a list of files, or embeddings of shape [n, d]"
    try:
        points = np.asarray(embeddings, np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(f"{expected}, which this is not ({error}).") from None
    if points.ndim != 2 or not points.size:
        raise UserError(f"{expected}, not {list(points.shape)}.")
    if len(bad := np.flatnonzero(~np.isfinite(points).all(1))):
        raise UserError(f"Embedding {bad[0]} holds NaN or infinity. Leave such rows out.")
    lengths = np.maximum(points.max(1), -points.min(1))
    odd = np.flatnonzero(lengths / _ODD_LENGTH > (np.median(lengths) or np.inf))
    warn_about(
        "Embeddings are far longer than the rest, and may be faulty", [f"row {r}" for r in odd]
    )
    return points
