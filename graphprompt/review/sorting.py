"""`graphprompt sort`: a sub-folder for each class, of links to its images or copies of them."""

import collections
import contextlib
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import pathvalidate

from graphprompt.data.labels import warn_about
from graphprompt.data.labels.names import folded
from graphprompt.discovery.project.contents import FileNotes, file_name, is_same
from graphprompt.review.earlier_sort import INDEX, EarlierSort, IndexRow, write_index
from graphprompt.review.folder import DiscoveryFolder
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import is_local
from graphprompt.runtime.tables import printable

_NAME_BYTES = 200  # of the usual 255, which leaves room for a number and a suffix


class SortSummary(NamedTuple):
    """What was written. `missing` holds the paths of images whose files have gone or changed."""

    out: Path
    images: int
    classes: int
    copied: bool
    missing: list[str]
    removed: int

    def __str__(self) -> str:
        verb = "Copied" if self.copied else "Linked"
        text = f"{verb} {self.images:,} images into {self.classes:,} folders in {self.out}."
        if self.removed:
            text += f" {self.removed:,} files of the earlier sort were moved or removed."
        if self.missing:
            text += f" {len(self.missing):,} have gone or changed, and were left out."
        return printable(text)


def sort_images(
    folder: DiscoveryFolder,
    out: str | os.PathLike[str],
    *,
    copy: bool = False,
    only_confirmed: bool = False,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> SortSummary:
    """Writes the images into `out` by their current labels, edits included.

    `out` must be new, empty or an earlier sort, in which only the files that a sort wrote are
    touched. If the work fails or is stopped, the same call finishes it.
    """
    with folder.locked() as state:
        root, images = folder.result.root, folder.result.images
    if folder.problem:
        raise UserError(folder.problem)
    if not root:
        raise UserError(
            f"{folder} was made from ready-made embeddings, so it has no images to sort. "
            "Its assignments.csv gives each row's class."
        )
    (labels, confirmed), fields = state.marks(images), state.images[images]
    rows = [row for row in range(len(labels)) if confirmed[row] or not only_confirmed]
    if not rows:
        raise UserError("No image is confirmed yet. Confirm some, or sort all of the images.")
    target, paths = _checked_target(out, root), state.paths[images]
    names = [file_name(root, path) for path in paths]
    contents = FileNotes(folder.files).contents(root, names).tolist()
    missing = [paths[row] for row in rows if not is_same(contents[row], fields["content"][row])]
    if len(missing) == len(rows):
        raise UserError(folder.missing_images() or f"{missing[0]} has gone or changed.")
    warn_about("Images that have gone or changed are left out", missing)
    rows = [row for row in rows if is_same(contents[row], fields["content"][row])]
    earlier = EarlierSort(
        target, dict(zip(paths, contents, strict=True)), {*state.images["content"].tolist()}
    )

    real_root = root.resolve()
    sources = {row: real_root / names[row] for row in rows}
    places = _places({row: (labels[row], sources[row]) for row in rows}, earlier)
    index = [
        IndexRow(
            places[row], labels[row], "yes" if confirmed[row] else "no", paths[row], contents[row]
        )
        for row in rows
    ]
    target.mkdir(parents=True, exist_ok=True)
    write_index(target, [*earlier.listed, *index])  # so an interrupted sort knows its files
    stale, inside = earlier.own.keys() - places.values(), target.resolve()
    for place in stale:
        (target / place).unlink()
    for home in {(target / place).parent for place in stale}:
        with contextlib.suppress(OSError):  # unless something is left in it
            home.rmdir()
    for done, row in enumerate(rows, 1):
        file = inside / places[row]
        wanted = contents[row] if copy else _link_target(file.parent, sources[row])
        if earlier.own.get(places[row]) != wanted:
            _put(file, sources[row] if copy else str(wanted))
        progress(done, len(rows))
    write_index(target, [*index, *earlier.last_copies])
    return SortSummary(target, len(rows), len({*labels[rows]}), copy, missing, len(stale))


def _places(files: dict[int, tuple[str, Path]], earlier: EarlierSort) -> dict[int, str]:
    """Chooses each file's path in the sorted folder, by row, avoiding files that must stay."""
    folders = _Names([INDEX, *earlier.others("")])
    # Class names that are valid folder names get priority over those that must be altered.
    labels = sorted({label for label, _ in files.values()}, key=lambda x: (_allowed(x) != x, x))
    homes = {label: folders.claim(label) for label in labels}
    names = {label: _Names(earlier.others(home)) for label, home in homes.items()}
    return {
        row: f"{homes[label]}/{names[label].claim(source.stem, source.suffix)}"
        for row, (label, source) in files.items()
    }


class _Names:
    """Hands out file names for one folder that stay distinct when case is ignored."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._uses = collections.Counter(map(folded, reserved))

    def claim(self, stem: str, suffix: str = "") -> str:
        stem, suffix = _allowed(stem), suffix and f".{_allowed(suffix[1:], 30)}"
        name = first = stem + suffix
        while self._uses[folded(name)]:
            self._uses[folded(first)] += 1
            name = f"{stem} ({self._uses[folded(first)]}){suffix}"
        self._uses[folded(name)] = 1
        return name


def _allowed(name: str, most: int = _NAME_BYTES) -> str:
    """A name that Linux, macOS and Windows all accept, and that none of them hides."""
    name = printable(name).encode()[:most].decode(errors="ignore")
    name = pathvalidate.sanitize_filename(name, "_", platform="universal").rstrip(". ")
    is_valid = pathvalidate.is_valid_filename(name, platform="universal")
    return name if is_valid and not name.startswith(".") else f"_{name}"


def _checked_target(out: str | os.PathLike[str], images: Path | None) -> Path:
    if not is_local(out):
        raise UserError(f"{out} is not a local path. Choose a local folder.")
    target = Path(os.path.abspath(os.path.expanduser(out)))
    if images and target.resolve().is_relative_to(images.resolve()):
        raise UserError(f"{target} is within the images' folder. Choose one outside it.")
    if images and images.resolve().is_relative_to(target.resolve()):
        raise UserError(f"{target} holds the images' folder. Choose one beside it.")
    if os.path.lexists(target) and not target.is_dir():
        raise UserError(f"{target} is a file. Choose a new or empty folder.")
    return target


def _put(file: Path, source: Path | str) -> None:
    """Atomically creates `file`: a copy if `source` is a Path, or a link if it is a string."""
    file.parent.mkdir(exist_ok=True)
    (partial := file.with_name(".sorting.partial")).unlink(missing_ok=True)
    try:
        if isinstance(source, Path):
            shutil.copy2(source, partial)
        else:
            _link(source, partial)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _link_target(folder: Path, file: Path) -> str:
    """Returns a link's target: relative, so the project can be moved, unless on another drive."""
    return os.path.relpath(file, folder) if file.drive == folder.drive else str(file)


def _link(source: str, file: Path) -> None:
    try:
        file.symlink_to(source)
    except OSError as error:
        raise UserError(
            f"Cannot make links in {file.parent}: {error.strerror}. Make copies instead (--copy)."
        ) from None
