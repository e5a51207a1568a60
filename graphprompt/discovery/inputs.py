"""What `discover` was given, read and checked before anything is written."""

import contextlib
import dataclasses
import os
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
    check_options,
    read_folders,
    read_label_file,
    sequence_labels,
    settle_classes,
    warn_about,
)
from graphprompt.data.labels.columns import MissingColumn
from graphprompt.data.labels.sheet import Entry
from graphprompt.data.locations import existing_path
from graphprompt.discovery.project.contents import FileNotes
from graphprompt.discovery.project.folder import OutputFolder, array_digest
from graphprompt.discovery.project.record import Record
from graphprompt.runtime.devices import say
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import printable

LabelSource = str | os.PathLike[str] | Iterable[object] | None

_COLUMNS = ("path_column", "label_column")
_SLOW_BYTES = 4 * 2**20
_ODD_LENGTH = 1000  # an embedding this many times longer than the median gets a warning


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The images or embeddings, and their labels before the user's corrections.

    Attributes:
        root: The folder to which the images' names are relative.
        examples, points: The images, or the ready-made embeddings. The other one is None.
        skipped: The path of each file that was left out, and the reason.
        source: The images' folder, or the number and the digest of the embeddings.
        origin: Where the labels came from, in words.
        is_default: Whether `labels` was left out, so that any labels are the sub-folders' names.
        options: The label options of this run, completed by those remembered from the last run.
        file, entries, understood: The label file, its rows by image, and how it was read.
        sources: The paths at which the next run looks for that file, or ["none"] for no labels.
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
    sources: list[str]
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
    folder: OutputFolder,
    notes: FileNotes,
) -> Inputs:
    """Lists the images and reads their labels, reusing the options of the folder's last run."""
    record = folder.record()
    if source is None and not given.label_level:
        source = _remembered_source(record, folder.path)
    source, file = None if isinstance(source, str) and not source else source, None
    if isinstance(source, str | os.PathLike) and source != "none":
        file = existing_path(source)
    has_folders = source is None and isinstance(images, Path)
    check_options(given, bool(file), has_folders)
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

    sources = _sources(file, folder.path) if file else ["none"] if _is_none(source) else []
    options = _with_remembered(given, record, sources)
    read, origin = LabelFile([None] * len(index.names), {}, {}), str(file or "")
    if file:
        if file.stat().st_size > _SLOW_BYTES:
            say(f"reading {printable(str(file))}")
        try:
            read = read_label_file(file, index, options, root)
        except MissingColumn:  # the column may have been remembered from another file
            options = dataclasses.replace(options, **{x: getattr(given, x) for x in _COLUMNS})
            read = read_label_file(file, index, options, root)
    elif root and has_folders:
        read, origin = read_folders(root, index, options), "sub-folders"
        if (options.label_level or 1) > 1:
            origin += f" at level {options.label_level}"
    elif source is not None and not isinstance(source, str | os.PathLike):
        if (
            isinstance(images, Path)
            or isinstance(source, Mapping)
            or not isinstance(source, Iterable)
        ):
            raise UserError(
                "`labels` must be a label file, or for embeddings or listed files a list of names."
            )
        labels, facts = settle_classes(sequence_labels(source, len(images)), "`labels`", options)
        if examples:  # unreadable files were left out, so drop their labels
            by_name = dict(zip((path.as_posix() for path in images), labels, strict=True))
            labels = [by_name[name] for name in examples.names]
        read, origin = LabelFile(labels, {}, facts), "the call"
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
        sources=sources,
        **read._asdict(),
    )


def _is_none(source: LabelSource) -> bool:
    return isinstance(source, str) and source == "none"


def _sources(file: Path, out: Path) -> list[str]:
    """Returns a file's path relative to the output folder, and its absolute path.

    The relative path still works after the file and the folder have been moved together.
    """
    sources = [os.path.abspath(file)]
    with contextlib.suppress(ValueError):  # on Windows, no path leads to another drive
        sources.insert(0, os.path.relpath(sources[0], os.path.abspath(out)))
    return sources


def recorded_sources(record: Record) -> list[str]:
    """Returns the paths of the last run's label file, ["none"], or [] if it was given none."""
    if record.label_sources is not None:
        return record.label_sources
    # Version 0.1 kept `label_file` through later runs that did not read the file.
    was_read = record.label_reading is None or "Columns" in record.label_reading
    return [os.path.abspath(record.label_file)] if record.label_file and was_read else []


def _remembered_source(record: Record, out: Path) -> str | None:
    if (sources := recorded_sources(record)) in ([], ["none"]):
        return "none" if sources else None
    for source in sources:
        if os.path.isfile(file := os.path.normpath(os.path.join(out, source))):
            return file
    raise UserError(
        f"The last result took its labels from {sources[-1]}, which has gone. Give its path with "
        "--labels FILE, or add --labels '' to take the sub-folders' names."
    )


def _with_remembered(given: LabelOptions, record: Record, sources: list[str]) -> LabelOptions:
    """Completes the given options with the last run's. `no_label` and `keep_label` accumulate.

    An empty string clears a remembered option.
    """
    options = record.label_options.remembered()
    if sources and not {*sources} & {*recorded_sources(record)}:
        # The label file has changed. A column name that it lacks raises an error, but a wrong
        # column number or path prefix could go unnoticed, so those are forgotten.
        options = {k: v for k, v in options.items() if k not in _COLUMNS or not v.isdecimal()}
        options.pop("path_prefix", None)
    earlier = dict(options)
    options |= {k: v for k, v in dataclasses.asdict(given).items() if v not in (None, ())}
    options["where"] = tuple(filter(None, options.get("where", ())))
    for name, opposite in (("no_label", given.keep_label), ("keep_label", given.no_label)):
        values, undone = getattr(given, name), {value.casefold() for value in opposite}
        kept = [x for x in earlier.get(name, ()) if x.casefold() not in undone and "" not in values]
        options[name] = tuple(dict.fromkeys(filter(None, (*kept, *values))))
    return LabelOptions(**options)


def _read_npy(file: Path) -> np.ndarray:
    """Reads an array. Memory-mapping it first checks the file's size against its header."""
    try:
        return np.array(np.lib.format.open_memmap(file, "r"))
    except (ValueError, OSError, EOFError, OverflowError):
        raise UserError(
            f"{file} is damaged, or holds Python objects. Save an array of numbers with numpy.save."
        ) from None


def checked_embeddings(embeddings: object, name: str) -> np.ndarray:
    """Converts the argument called `name` to float32 [n, d], or raises a UserError."""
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
