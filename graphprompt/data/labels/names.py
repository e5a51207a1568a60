"""Normalises the names of classes, columns and paths for comparison, and lists them in messages."""

import itertools
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence

Labels = list[str | None]

# Names of folders that say nothing about which images they hold.
CONTAINERS = {
    *("images", "image", "imgs", "img", "jpegimages", "photos", "pictures", "pics"),
    *("data", "dataset", "files", "all", "dcim"),
}
_LISTED = 10


def clean_label(text: str) -> str | None:
    """Drops stray spaces and normalises Unicode to NFC. Returns None if nothing is left."""
    return " ".join(unicodedata.normalize("NFC", text).strip("\ufeff\u200b").split()) or None


def folded(text: str) -> str:
    """Returns a form of the text for comparisons that ignore case and Unicode composition."""
    return unicodedata.normalize("NFC", text.casefold())


def key_of(name: str) -> str:
    """Returns a name without case, spaces and punctuation, unless it has nothing else."""
    return re.sub(r"[\W_]", "", folded(name)) or name.strip()


def words_of(name: str) -> list[str]:
    """Splits `isValid`, `is_valid` and `Is valid` alike."""
    return re.findall(r"[^\W\d_]+|\d+", folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))


def path_parts(path: str) -> list[str]:
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return [part for part in map(str.strip, parts) if part not in ("", ".")]


def listing(problem: str, cases: Sequence[str]) -> list[str]:
    """Returns one message that counts the cases and shows the first few, or none without cases."""
    lines = [f"{problem} ({len(cases):,}):", *(case[:300] for case in cases[:_LISTED])]
    lines += [f"and {len(cases) - _LISTED:,} more"] if len(cases) > _LISTED else []
    return ["\n  ".join(lines)] if cases else []


def warn_about(problem: str, cases: Sequence[str]) -> None:
    for message in listing(problem, cases):
        warnings.warn(message, stacklevel=2)


def shared_folders(paths: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Returns the folders with which all the paths start."""
    shared = itertools.takewhile(lambda names: len({*names}) == 1, zip(*paths, strict=False))
    return tuple(names[0] for names in shared)
