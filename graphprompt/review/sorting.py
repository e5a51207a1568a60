"""`graphprompt sort`: a sub-folder for each class, of links to its images or copies of them."""

import collections
import contextlib
import os
import shutil
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import pathvalidate

from graphprompt.data.labels import warn_about
from graphprompt.discovery.project.contents import FileNotes, file_name, is_same
from graphprompt.review.earlier_sort import INDEX, EarlierSort, Listed, write_index
from graphprompt.review.folder import DiscoveryFolder
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import is_local
from graphprompt.runtime.tables import printable

_NAME_BYTES = 200  # of the usual 255, which leaves room for a number and a suffix


class Sorted(NamedTuple):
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
            text += f" {self.removed:,} of the earlier sort have left their places."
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
) -> Sorted:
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
        Listed(
            places[row], labels[row], "yes" if confirmed[row] else "no", paths[row], contents[row]
        )
        for row in rows
    ]
    target.mkdir(parents=True, exist_ok=True)
    write_index(target, [*earlier.listed, *index])  # so that a sort which is stopped knows its own
    stale, inside = earlier.own.keys() - places.values(), target.resolve()
    for place in stale:
        (target / place).unlink()
    for home in {(target / place).parent for place in stale}:
        with contextlib.suppress(OSError):  # unless something is left in it
            home.rmdir()
    for done, row in enumerate(rows, 1):
        file = inside / places[row]
        wanted = contents[row] if copy else _way(file.parent, sources[row])
        if earlier.own.get(places[row]) != wanted:
            _put(file, sources[row] if copy else str(wanted))
        progress(done, len(rows))
    write_index(target, [*index, *earlier.last_copies])
    return Sorted(target, len(rows), len({*labels[rows]}), copy, missing, len(stale))


def _places(files: dict[int, tuple[str, Path]], earlier: EarlierSort) -> dict[int, str]:
    """Each file's path within the sort, by row. None is taken by a file that must stay."""
    folders = _Names([INDEX, *earlier.others("")])
    # Names that need no change choose first.
    labels = sorted({label for label, _ in files.values()}, key=lambda x: (_allowed(x) != x, x))
    homes = {label: folders.claim(label) for label in labels}
    names = {label: _Names(earlier.others(home)) for label, home in homes.items()}
    return {
        row: f"{homes[label]}/{names[label].claim(source.stem, source.suffix)}"
        for row, (label, source) in files.items()
    }


class _Names:
    """Hands out the names within one folder, distinct also where case and accents are ignored."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._uses = collections.Counter(map(_folded, reserved))

    def claim(self, stem: str, suffix: str = "") -> str:
        stem, suffix = _allowed(stem), suffix and f".{_allowed(suffix[1:], 30)}"
        name = first = stem + suffix
        while self._uses[_folded(name)]:
            self._uses[_folded(first)] += 1
            name = f"{stem} ({self._uses[_folded(first)]}){suffix}"
        self._uses[_folded(name)] = 1
        return name


def _allowed(name: str, most: int = _NAME_BYTES) -> str:
    """A name that Linux, macOS and Windows all accept, and that none of them hides."""
    name = printable(name).encode()[:most].decode(errors="ignore")
    name = pathvalidate.sanitize_filename(name, "_", platform="universal").rstrip(". ")
    is_valid = pathvalidate.is_valid_filename(name, platform="universal")
    return name if is_valid and not name.startswith(".") else f"_{name}"


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold())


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
    """Makes a copy of a Path, or a link to a text, in one step."""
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


def _way(folder: Path, file: Path) -> str:
    """A relative link survives a move of the whole project. None leads to another drive."""
    return os.path.relpath(file, folder) if file.drive == folder.drive else str(file)


def _link(source: str, file: Path) -> None:
    try:
        file.symlink_to(source)
    except OSError as error:
        raise UserError(
            f"Cannot make links in {file.parent}: {error.strerror}. Make copies instead (--copy)."
        ) from None
