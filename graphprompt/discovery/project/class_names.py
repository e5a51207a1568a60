"""The class names that have a fixed meaning: junk, and the numbered novel classes."""

import re
from collections.abc import Iterable

JUNK = "(junk)"  # the label of images that are left out of every class

_NOVEL = re.compile(r"novel_(\d{1,9})")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def is_novel(name: str | None) -> bool:
    return bool(name and _NOVEL.fullmatch(name))


def last_number(names: Iterable[str | None]) -> int:
    """Returns the highest number among the novel names, or 0."""
    return max((int(m[1]) for name in names if (m := _NOVEL.fullmatch(name or ""))), default=0)
