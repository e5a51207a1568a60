"""Each image's label, from its folder, a label file or a sequence. None is unlabelled."""

import collections
import itertools
import numbers
from collections.abc import Iterable, Sequence
from pathlib import Path

from graphprompt.data.sources.folder import LABELLED, TEST, TRAIN, UNLABELLED
from graphprompt.discovery.assignments import Entry, interpret
from graphprompt.discovery.label_table import read_rows
from graphprompt.discovery.names import ImageIndex, clean_label, warn_about
from graphprompt.runtime.errors import UserError

Labels = list[str | None]


def folder_labels(names: Sequence[str]) -> Labels:
    """The first folder in each path that can be a class.

    Folders that hold everything are none, nor are train/, test/ and labelled/ above the classes.
    Beside a labelled/ with classes in it, no other folder gives labels.
    """
    folders = [name.split("/")[:-1] for name in names]
    hidden = [bool({*UNLABELLED} & {part.strip().lower() for part in parts}) for parts in folders]
    levels = zip(*folders, strict=False)
    shared = len(list(itertools.takewhile(lambda level: len({*level}) == 1, levels)))
    folders = [[] if no else parts[shared:] for parts, no in zip(folders, hidden, strict=True)]
    tops = {parts[0].lower() for parts in folders if parts}
    nested = {parts[0].lower() for parts in folders if len(parts) > 1}
    if nested & {*LABELLED} or (tops <= {*TRAIN, *TEST} and (nested or tops & {*TRAIN})):
        folders = [
            parts[1:] if parts and parts[0].lower() in (*TRAIN, *TEST) else [] for parts in folders
        ]
    return [clean_label(parts[0]) if parts else None for parts in folders]


def sequence_labels(values: Iterable[object], count: int) -> Labels:
    """None, NaN, pandas' NA, empty text and the number -1 are unlabelled."""

    def label(value: object) -> str | None:
        if isinstance(value, numbers.Real) and not isinstance(value, bool):
            if value != value or value == -1:
                return None
            return (
                str(int(float(value)))
                if isinstance(value, float) and value.is_integer()
                else str(value)
            )
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        is_missing = value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas'
        return None if is_missing else clean_label(str(value))

    listed = values.tolist() if hasattr(values, "tolist") else values
    if len(labels := [label(value) for value in listed]) != count:
        raise UserError(
            f"There are {len(labels):,} labels for {count:,} embeddings. "
            "Give one for each, with None for the unlabelled."
        )
    return labels


def read_label_file(file: Path, images: ImageIndex) -> dict[int, Entry]:
    """The entry of each image that the file names. Warns about the rows that it cannot use."""
    entries = interpret(read_rows(file, images), file)
    matches = [images.find(entry.row.path) for entry in entries]
    # test/1.jpg is not this folder's 1.jpg, if other rows show that the file knows this folder.
    at_home = any(match.images and match.above in ("", images.root_name) for match in matches)
    named: dict[int, list[Entry]] = collections.defaultdict(list)
    missing, ambiguous = [], []
    for entry, (found, above) in zip(entries, matches, strict=True):
        place = f"line {entry.row.line}: {entry.row.path}"
        if not found or (at_home and above not in ("", images.root_name)):
            missing.append(place)
        elif len(found) > 1:
            ambiguous.append(
                f"{place} could be {images.names[found[0]]} or {images.names[found[1]]}"
            )
        else:
            named[found[0]].append(entry)
    if entries and not named:
        raise UserError(
            f"No row of {file} names exactly one of the images ({(ambiguous or missing)[0]}). "
            f"Write paths as they are below the image folder, such as {images.names[0]}."
        )
    warn_about(f"Rows of {file} that match no readable image are left out", missing)
    warn_about(f"Rows of {file} that match several images are left out", ambiguous)

    chosen, conflicts = {}, []
    for image, candidates in named.items():
        labelled = [entry for entry in candidates if entry.label]
        if len({entry.label for entry in labelled}) > 1:
            claims = ", ".join(f"{entry.label} on line {entry.row.line}" for entry in labelled)
            conflicts.append(f"{images.names[image]}: {claims}")
        else:
            chosen[image] = (labelled or candidates)[0]
    warn_about(f"Images with conflicting rows in {file} stay unlabelled", conflicts)
    return chosen


def warn_about_case(class_names: Iterable[str]) -> None:
    spellings = collections.defaultdict(list)
    for name in class_names:
        spellings[name.casefold()].append(name)
    alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    warn_about("Labels that differ only in case stay separate classes", alike)
