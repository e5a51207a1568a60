"""`graphprompt sort`: a sub-folder for each class, of links to its images or copies of them."""

import collections
import os
import shutil
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import pathvalidate

from graphprompt.data.labels import warn_about
from graphprompt.data.locations import is_litter
from graphprompt.review.folder import DiscoveryFolder
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import is_local
from graphprompt.runtime.tables import csv_bytes, printable

_INDEX = "sorted.csv"
_NAME_BYTES = 200  # of the usual 255, which leaves room for a number and a suffix


class Sorted(NamedTuple):
    """What was written. `missing` holds the paths of images whose files have gone."""

    out: Path
    images: int
    classes: int
    copied: bool
    missing: list[str]

    def __str__(self) -> str:
        verb = "Copied" if self.copied else "Linked"
        gone = f" {len(self.missing):,} no longer exist, and were left out." * bool(self.missing)
        where = printable(str(self.out))
        return f"{verb} {self.images:,} images into {self.classes:,} folders in {where}.{gone}"


def sort_images(
    folder: DiscoveryFolder,
    out: str | os.PathLike[str],
    *,
    copy: bool = False,
    only_confirmed: bool = False,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Sorted:
    """Writes the images into `out` by their current labels, edits included.

    `out` must be new or empty. If the work fails or is stopped, it is left empty again.
    """
    with folder.locked():
        result, (labels, confirmed) = folder.result, folder.marks
    if folder.problem:
        raise UserError(folder.problem)
    if not result.root:
        raise UserError(
            f"{folder} was made from ready-made embeddings, so it has no images to sort. "
            "Its assignments.csv gives each row's class."
        )
    rows = [row for row in range(len(labels)) if confirmed[row] or not only_confirmed]
    if not rows:
        raise UserError("No image is confirmed yet. Confirm some, or sort all of the images.")
    target = _checked_target(out, result.root)
    files = {row: result.file(row) for row in rows}
    missing = [result.paths[row] for row in rows if not files[row].is_file()]
    if len(missing) == len(rows):
        raise UserError(
            f"The images are no longer where `discover` read them, such as {files[rows[0]]}. "
            f"Put them back, or run `graphprompt discover` on their new place with --out {folder}."
        )
    warn_about("Images that no longer exist are left out", missing)
    rows = [row for row in rows if files[row].is_file()]

    class_folders = _Names([_INDEX])
    # Names that need no change choose first.
    names = sorted({*labels[rows]}, key=lambda name: (_allowed(name) != name, name))
    homes = {name: target / class_folders.claim(name) for name in names}
    file_names: dict[str, _Names] = collections.defaultdict(_Names)
    made, index = [], []
    try:
        target.mkdir(parents=True, exist_ok=True)
        for home in homes.values():
            home.mkdir()
            made.append(home)
        for done, row in enumerate(rows, 1):
            source, label = files[row], labels[row]
            file = homes[label] / file_names[label].claim(source.stem, source.suffix)
            (_copy if copy else _link)(source, file)
            given = "yes" if confirmed[row] else "no"
            index.append((file.relative_to(target).as_posix(), label, given, result.paths[row]))
            progress(done, len(rows))
        with open(target / _INDEX, "xb") as stream:
            stream.write(csv_bytes(("path", "label", "confirmed", "original"), index))
    except BaseException:
        for home in made:
            shutil.rmtree(home, ignore_errors=True)
        raise
    return Sorted(target, len(rows), len(homes), copy, missing)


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
    if os.path.lexists(target) and not target.is_dir():
        raise UserError(f"{target} is a file. Choose a new or empty folder.")
    # Among the links of an earlier sort, a corrected image would be in two classes.
    if target.is_dir() and not all(is_litter(entry.name) for entry in target.iterdir()):
        raise UserError(f"{target} is not empty. Choose a new or empty folder.")
    return target


def _link(source: Path, file: Path) -> None:
    try:
        file.symlink_to(source)
    except OSError as error:
        raise UserError(
            f"Cannot make links in {file.parent}: {error.strerror}. Make copies instead (--copy)."
        ) from None


def _copy(source: Path, file: Path) -> None:
    file.touch(exist_ok=False)
    shutil.copy2(source, file)
