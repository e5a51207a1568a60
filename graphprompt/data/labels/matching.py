"""Giving each row of a label file to the image that it names."""

import collections
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from graphprompt.data.labels.classes import settle_classes
from graphprompt.data.labels.folders import split_of
from graphprompt.data.labels.names import (
    CONTAINERS,
    Labels,
    folded,
    key_of,
    listing,
    path_parts,
    shared_folders,
    warn_about,
    words_of,
)
from graphprompt.data.labels.options import LabelOptions
from graphprompt.data.labels.paths import ImageIndex, Match
from graphprompt.data.labels.sheet import Entry, interpret
from graphprompt.data.labels.table import Row, read_table
from graphprompt.runtime.errors import UserError


class LabelFile(NamedTuple):
    """Each image's label, the file's entry for each image, and notes on how it was read."""

    labels: Labels
    entries: dict[int, Entry]
    understood: dict[str, str]


def read_label_file(
    file: Path, images: ImageIndex, options: LabelOptions | None = None, root: Path | None = None
) -> LabelFile:
    """Reads the labels of `images`, which lie in `root`. Warns of the rows that it cannot use."""
    options = options or LabelOptions()
    table = read_table(file, images, options)
    entries = interpret(table.rows, file)
    found, prefix = _matches(file, [entry.row.path for entry in entries], images, options, root)
    missing, ambiguous, matched = [], [], []
    for entry, some in zip(entries, found, strict=True):
        if len(some) == 1:
            matched.append((some[0], entry))
        elif not some:
            missing.append(f"line {entry.row.line}: {entry.row.path}")
        elif entry.label:
            ambiguous.append((entry.row, some))
    if ambiguous:
        raise _namesakes(file, ambiguous, images, options)
    if entries and not matched:
        remedy = f"choose another column with {options.typed('path_column', 'NAME')}"
        if prefix:
            remedy = f"if {prefix} is this folder, add {options.typed('path_prefix', prefix)}"
        raise UserError(
            f"No row of {file} names one of the images. Write paths as they are below the image "
            f"folder, such as {images.names[0]}, or {remedy}. "
            f"{listing('The rows', missing)[0]}\n{table.columns.listing()}"
        )
    labels, facts = [options.label(entry.label) for _, entry in matched], dict[str, str]()
    if table.columns.check is None:  # class names in an assignments.csv need no cleaning
        labels, facts = settle_classes([x.label for _, x in matched], str(file), options, True)
    named = collections.defaultdict(list)
    for (image, entry), label in zip(matched, labels, strict=True):
        named[image].append(entry if label == entry.label else entry._replace(label=label))
    chosen = _without_conflicts(file, named, images, options)
    warn_about(f"Rows of {file} that match no readable image are left out", missing)
    rows = f"{len(matched):,} of {len(entries):,} match an image"
    for column, count in collections.Counter(x.row.denied_by for _, x in matched).items():
        rows += f"; {count:,} are denied by {column}" if column else ""
    return LabelFile(
        [chosen[image].label if image in chosen else None for image in range(len(images.names))],
        chosen,
        {"Columns": table.description, "Rows": rows, **facts},
    )


def _matches(
    file: Path, paths: Sequence[str], images: ImageIndex, options: LabelOptions, root: Path | None
) -> tuple[list[Sequence[int]], str]:
    """Returns the images that each path could mean, and the paths' commonest leading folders.

    The caller suggests those folders as `path_prefix` if nothing matches.
    """
    matches = [images.find(path) for path in paths]
    pairs = list(zip(paths, matches, strict=True))
    if options.path_prefix:
        return [_within(options.path_prefix, *pair, images) for pair in pairs], ""
    if home := _home(file, matches, images, root):
        matches = [x if x.prefix else Match(_within(home, path, x, images)) for path, x in pairs]
    prefixes = collections.Counter(match.prefix for match in matches if match.images)
    possible = [prefix for prefix in prefixes if not _is_elsewhere(prefix, file, root)]
    own = {prefix for prefix in possible if images.is_own(Match([], prefix))}
    # If all rows lie in one folder, and it or the images' folder has a generic name such as
    # `images`, the two are taken to be the same.
    ends = {folded(prefix[-1]) for prefix in prefixes if prefix}
    if not own and len(ends) == 1 and {*ends, images.root_name} & CONTAINERS:
        own = {*possible}
    users = collections.defaultdict(set)
    for match in matches:
        if match.prefix:
            users[match.images[0]].add(match.prefix)
    if any(sum(bool(x[1:]) for x in own & some) > 1 for some in users.values()):
        own = set()  # a/images/1.jpg and b/images/1.jpg cannot both be 1.jpg
    prefix = max(prefixes, key=prefixes.__getitem__, default=())
    if all(len(some) == 1 for some in users.values()):
        prefix = shared_folders(prefixes) or prefix
    return [match.images if match.prefix in own else [] for match in matches], "/".join(prefix)


def _within(prefix: str, path: str, match: Match, images: ImageIndex) -> Sequence[int]:
    """Finds a path that has `prefix` in front of the image's name, or lacks it."""
    head = "/".join(path_parts(folded(prefix)))
    if match.prefix:
        return match.images if f"/{head}/" in folded(f"/{'/'.join(match.prefix)}/") else []
    if (below := images.find(f"{prefix}/{path}", partial=False)).images and not below.prefix:
        return below.images
    inside = [image for image in match.images if folded(images.names[image]).startswith(f"{head}/")]
    return inside or images.find(path, partial=False).images


def _home(file: Path, matches: Sequence[Match], images: ImageIndex, root: Path | None) -> str:
    """Returns the sub-folder to prefer when a name matches several images, or an empty string.

    It is the folder that the label file lies in, or that it is named after, as train.csv is.
    """
    if all(len(match.images) < 2 for match in matches):
        return ""
    folders = {name.rpartition("/")[0] for name in images.names}
    if root and (parent := file.resolve().parent).is_relative_to(root.resolve()):
        beside = parent.relative_to(root.resolve()).as_posix()
        if beside != "." and any(f"{x}/".startswith(f"{beside}/") for x in folders):
            return beside
    words = words_of(file.stem)
    runs = {"".join(words[a:b]) for a, b in itertools.combinations(range(len(words) + 1), 2)}
    parts = {*map(split_of, words)} - {None}
    runs = {run for run in runs - CONTAINERS if not run.isdecimal()}
    folders |= {folder.partition("/")[0] for folder in folders}
    called = [x for x in folders if key_of(x) in runs or split_of(x) in parts]
    return called[0] if len(called) == 1 else ""


def _is_elsewhere(prefix: tuple[str, ...], file: Path, root: Path | None) -> bool:
    """Whether a path's leading folders point away from `root`.

    They do if they name another existing folder, or a sibling of `root`, as siteB is of siteA.
    """
    if not prefix or not root:
        return False
    place = "/".join(prefix)
    found = [x for x in (file.parent / place, Path("/", place)) if os.path.isdir(x)]
    if found:
        return not any(x.samefile(root) for x in found) and prefix != (root.name,)

    def family(name: str) -> str:
        return "split" if split_of(name) else re.sub(r"(\d+|[\W_][a-zA-Z]|[A-Z])$", "#", name)

    pairs = zip(reversed(prefix), reversed(root.parts), strict=False)
    ours, theirs = next((pair for pair in pairs if folded(pair[0]) != folded(pair[1])), ("", "."))
    return family(ours) == family(theirs)


def _namesakes(
    file: Path, rows: Sequence[tuple[Row, Sequence[int]]], images: ImageIndex, options: LabelOptions
) -> UserError:
    cases = [
        f"line {row.line}: {row.path} could be {' or '.join(images.names[x] for x in some[:3])}"
        for row, some in rows
    ]
    folders = sorted({images.names[image].rpartition("/")[0] for image in rows[0][1]})
    remedy = "Write their folders and suffixes"
    if len(folders) > 1:
        likely = next((x for x in folders if split_of(x) == "train"), "FOLDER")
        remedy += f", or if all lie in one folder, add {options.typed('path_prefix', likely)}"
    return UserError(listing(f"Rows of {file} fit several images. {remedy}", cases)[0])


def _without_conflicts(
    file: Path, named: dict[int, list[Entry]], images: ImageIndex, options: LabelOptions
) -> dict[int, Entry]:
    """Chooses an entry for each image. An image whose rows disagree stays unlabelled."""
    chosen, conflicts = {}, []
    for image, entries in named.items():
        entries = [entry for entry in entries if entry.edited] or entries
        given = [entry for entry in entries if entry.label and not entry.row.denied_by]
        rivals = [x for x in entries if given and x.row.denied_by and x.label == given[0].label]
        if rivals or any(entry.label != given[0].label for entry in given):
            claims = [f"{entry.label} on line {entry.row.line}" for entry in given[:9]]
            claims += [f"denied on line {entry.row.line}" for entry in rivals[:9]]
            conflicts.append(f"{images.names[image]}: {', '.join(claims)}")
        else:
            chosen[image] = given[0] if given else entries[0]._replace(label=None)
    if len(conflicts) > sum(bool(entry.label) for entry in chosen.values()):
        problem = (
            f"Most images have several labels in {file}. Keep one for each, or choose the rows "
            f"with {options.typed('where', 'COLUMN=VALUE')}"
        )
        raise UserError(listing(problem, conflicts)[0])
    warn_about(f"Images with conflicting rows in {file} stay unlabelled", conflicts)
    return chosen
