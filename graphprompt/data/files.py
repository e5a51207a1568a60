"""Finding the image files in a folder."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from graphprompt.data.companions import RAW_SUFFIXES, masks_and_thumbnails, raw_twins
from graphprompt.data.examples import Examples
from graphprompt.data.images import FileImages, UnreadableImage, check_image
from graphprompt.data.locations import existing_path, is_folder, is_litter
from graphprompt.data.prefetching import usable_cores
from graphprompt.runtime.errors import UserError

Skipped = list[tuple[str, str]]

_Answer = TypeVar("_Answer")

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".heic", ".heif", ".avif", ".ppm", ".pgm", ".pbm"),
)
_NOTES = (
    *(".txt", ".csv", ".tsv", ".json", ".jsonl", ".md", ".xml", ".xmp", ".yaml", ".yml", ".html"),
    *(".xlsx", ".xls", ".ods"),
)


def walk(root: str | os.PathLike[str], skipped: Skipped) -> Iterator[str]:
    """Paths below `root`, relative to it with forward slashes, sorted within each folder.

    Follows links, except back into a folder that is being walked. Folders that cannot be listed
    are added to `skipped`.
    """

    def visit(folder: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(folder)
        # Following a link to an ancestor would list these files again, along with unrelated ones.
        if any(os.path.commonpath([real, seen]) == real for seen in above):
            return
        try:
            with os.scandir(folder) as entries:
                listing = sorted((e.name, is_folder(e)) for e in entries if not is_litter(e.name))
        except OSError as error:
            skipped.append((prefix or folder, error.strerror or str(error)))
            return
        for name, nested in listing:
            if nested:
                yield from visit(os.path.join(folder, name), f"{prefix}{name}/", above | {real})
            else:
                yield prefix + name

    return visit(os.fspath(root), "", frozenset())


def map_in_threads(examine: Callable[[str], _Answer], files: Sequence[str]) -> Iterator[_Answer]:
    """Yields `examine(file)` for each file in order, working on all cores."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        for first in range(0, len(files), 256):  # in chunks, as each waiting task takes memory
            yield from pool.map(examine, files[first : first + 256])


def readable(
    root: str | os.PathLike[str], names: Sequence[str], skipped: Skipped, thorough: bool = False
) -> list[str]:
    """Returns the names of the readable images.

    Other files are added to `skipped`, except notes and tables such as `.txt` and `.csv`.
    """

    def problem(name: str) -> str | None:
        try:
            check_image(os.path.join(root, name), thorough)
        except UnreadableImage as error:
            return error.reason
        return None

    kept, reasons = [], map_in_threads(problem, names)
    bar = tqdm(reasons, "checking images", len(names), delay=2, leave=False, disable=None)
    for name, reason in zip(names, bar, strict=True):
        if reason is None:
            kept.append(name)
        elif not name.lower().endswith(_NOTES):
            skipped.append((name, reason))
    return kept


def image_files(
    folder_or_files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    thorough: bool = False,
    is_known: Callable[[str, str], bool] = lambda root, name: False,
) -> tuple[Examples, Skipped]:
    """Returns the images below a folder, unlabelled, and (path, reason) for each skipped file.

    Names are relative to the folder. Given one file, or several files and folders, names are the
    paths as given. Finding no readable image is a `UserError`. `thorough` decodes every file, which
    also finds damage inside a file that looks complete. A file for which `is_known(root, name)` is
    true is accepted without being opened.
    """
    given = [folder_or_files] if isinstance(folder_or_files, str | os.PathLike) else folder_or_files
    paths = [existing_path(path) for path in given]
    skipped: Skipped = []
    if len(paths) == 1 and paths[0].is_dir():
        root, names = str(paths[0]), list(walk(paths[0], skipped))
    else:
        root, names = ".", []
        for path in paths:
            inside = walk(path, skipped) if path.is_dir() else [""]
            names += [(path / name).as_posix() for name in inside]

    def images_among(some: list[str]) -> list[str]:
        new = [name for name in some if not is_known(root, name)]
        others = {*new} - {*readable(root, new, skipped, thorough)}
        return [name for name in some if name not in others]

    names = list(dict.fromkeys(names))
    raws = dict.fromkeys(name for name in names if name.lower().endswith(RAW_SUFFIXES))
    kept = images_among([name for name in names if name not in raws])
    companions = raw_twins(list(raws), kept)
    kept += images_among([name for name in raws if name not in companions])
    if root != ".":  # a file that the user listed by name is never skipped as a mask or thumbnail
        companions |= masks_and_thumbnails(root, kept)
    skipped += companions.items()
    names = list(filter(({*kept} - companions.keys()).__contains__, names))
    if not names:
        where = ", ".join(map(str, paths[:3])) or "an empty list of files"
        hint = (
            f"{len(skipped)} skipped, such as {skipped[0][0]}: {skipped[0][1]}."
            if skipped
            else "Give JPEG, PNG, WebP, BMP, TIFF, GIF or HEIC files, or a folder of them."
        )
        raise UserError(f"Found no readable image in {where}. {hint}")
    return Examples(FileImages(root, names), np.full(len(names), -1), names), skipped
