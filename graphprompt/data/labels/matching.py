"""Giving each row of a label file to the image that it names."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from graphprompt.data.labels.folders import TEST, TRAIN
from graphprompt.data.labels.names import ImageIndex, Labels, Match, warn_about
from graphprompt.data.labels.options import LabelOptions
from graphprompt.data.labels.sheet import Entry, interpret
from graphprompt.data.labels.table import read_table
from graphprompt.runtime.errors import UserError


class LabelFile(NamedTuple):
    """Each image's label, the entries by image, and by heading, how the file was understood."""

    labels: Labels
    entries: dict[int, Entry]
    understood: dict[str, str]


def read_label_file(
    file: Path, images: ImageIndex, options: LabelOptions | None = None
) -> LabelFile:
    """Reads the labels of `images` from a file. Warns about the rows that it cannot use."""
    options = options or LabelOptions()
    table = read_table(file, images, options)
    entries = [e._replace(label=options.label(e.label)) for e in interpret(table.rows, file)]
    matches = _matches(file, [entry.row.path for entry in entries], images)
    # test/1.jpg is not this folder's 1.jpg, if other rows show that the file knows this folder.
    at_home = any(match.images and match.above in ("", images.root_name) for match in matches)
    named: dict[int, list[Entry]] = collections.defaultdict(list)
    missing, ambiguous, settled = [], [], []
    for entry, (found, above) in zip(entries, matches, strict=True):
        place = f"line {entry.row.line}: {entry.row.path}"
        if not found or (at_home and above not in ("", images.root_name)):
            missing.append(place)
        elif len(found) == 1:
            named[found[0]].append(entry)
        elif len(likely := _in_the_files_folder(file, found, images)) == 1:
            named[likely[0]].append(entry)
            settled.append(f"{place} is {images.names[likely[0]]}")
        else:
            ambiguous.append(
                f"{place} could be {images.names[found[0]]} or {images.names[found[1]]}"
            )
    if entries and not named:
        raise UserError(
            f"No row of {file} names exactly one of the images ({(ambiguous or missing)[0]}). "
            f"Write paths as they are below the image folder, such as {images.names[0]}, or choose "
            f"another column with {options.typed('path_column', 'NAME')}. {table.columns.listing()}"
        )
    warn_about(f"Rows of {file} that match no readable image are left out", missing)
    warn_about(f"Rows of {file} that match several images are left out", ambiguous)
    warn_about(f"Rows of {file} that match several images go to the likeliest folder", settled)

    chosen = _without_conflicts(file, named, images)
    matched = sum(map(len, named.values()))
    return LabelFile(
        [chosen[image].label if image in chosen else None for image in range(len(images.names))],
        chosen,
        {"Columns": table.description, "Rows": f"{matched:,} of {len(entries):,} match an image"},
    )


def _matches(file: Path, paths: Sequence[str], images: ImageIndex) -> list[Match]:
    """Finds each path's images: loosely if most rows need that, or for a number such as 007."""
    matches = [images.find(path) for path in paths]
    taken = {image for match in matches for image in match.images}
    loose = {
        row: found
        for row, match in enumerate(matches)
        if not match.images
        and (found := images.find_loosely(paths[row])).images
        and taken.isdisjoint(found.images)
    }
    if len(loose) <= sum(bool(match.images) for match in matches):
        loose = {row: found for row, found in loose.items() if paths[row].isdecimal()}
    warn_about(
        f"Rows of {file} match an image only apart from suffix, punctuation or leading zeros",
        [f"{paths[row]} is {images.names[found.images[0]]}" for row, found in loose.items()],
    )
    return [loose.get(row, match) for row, match in enumerate(matches)]


def _in_the_files_folder(file: Path, namesakes: Sequence[int], images: ImageIndex) -> list[int]:
    """Picks the namesakes beside the file, or else in train/, unless it is named for a test set."""
    folders = {image: images.names[image].lower().split("/")[:-1] for image in namesakes}
    home = [file.absolute().parent.name.lower()]
    splits = {split for split in TEST if split in file.stem.lower()} or {*TRAIN}
    beside = [
        image
        for image, parts in folders.items()
        if parts[-1:] == home and (file.parent / images.names[image].rpartition("/")[2]).exists()
    ]
    return beside or [image for image, parts in folders.items() if splits & {*parts}]


def _without_conflicts(
    file: Path, named: dict[int, list[Entry]], images: ImageIndex
) -> dict[int, Entry]:
    chosen, conflicts = {}, []
    for image, candidates in named.items():
        candidates = [entry for entry in candidates if entry.edited] or candidates
        labelled = [entry for entry in candidates if entry.label]
        if len({entry.label for entry in labelled}) > 1:
            claims = ", ".join(f"{entry.label} on line {entry.row.line}" for entry in labelled)
            conflicts.append(f"{images.names[image]}: {claims}")
        else:
            chosen[image] = (labelled or candidates)[0]
    warn_about(f"Images with conflicting rows in {file} stay unlabelled", conflicts)
    return chosen
