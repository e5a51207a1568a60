"""The names of images and classes, and which image a typed path means."""

import collections
import re
import unicodedata
import urllib.parse
import warnings
from collections.abc import Sequence
from typing import NamedTuple

_LISTED = 10


def clean_label(text: str) -> str | None:
    """Without stray spaces, and with accents composed as keyboards type them. None if empty."""
    return " ".join(unicodedata.normalize("NFC", text).strip("\ufeff\u200b").split()) or None


def path_parts(path: str) -> list[str]:
    path = unicodedata.normalize("NFC", path)
    if path.startswith("file://"):
        path = urllib.parse.unquote(path)
    parts = (part.strip() for part in re.split(r"[\\/]", path))
    return [part for part in parts if part not in ("", ".")]


def warn_about(problem: str, cases: Sequence[str]) -> None:
    """One warning that counts the cases, if there are any, and lists the first of them."""
    if cases:
        lines = [f"{problem} ({len(cases):,}):", *cases[:_LISTED]]
        lines += [f"and {len(cases) - _LISTED:,} more"] if len(cases) > _LISTED else []
        warnings.warn("\n  ".join(lines), stacklevel=2)


class Match(NamedTuple):
    """The images that a path could mean, and the folder that it puts above all of them, if any."""

    images: Sequence[int]
    above: str = ""


class ImageIndex:
    """Finds images by relative, absolute or partial paths, in any case, with or without suffix."""

    def __init__(self, names: Sequence[str], root_name: str = "") -> None:
        self.names, self.root_name = names, _folded(root_name)
        self._exact = {name: index for index, name in enumerate(names)}
        self._whole = collections.defaultdict(list)
        self._endings = collections.defaultdict(list)
        for index, name in enumerate(names):
            parts = path_parts(_folded(name))
            self._whole["/".join(parts)].append(index)
            for first in range(len(parts)):
                ending = "/".join(parts[first:])
                self._endings[ending].append(index)
                if "." in parts[-1]:
                    self._endings[ending.rpartition(".")[0]].append(index)

    def find(self, path: str, partial: bool = True) -> Match:
        """A `partial` path may lack the folders above the image, and its suffix."""
        for spelling in (path, "/".join(path_parts(path))):
            if spelling in self._exact:
                return Match([self._exact[spelling]])
        parts = path_parts(_folded(path))
        whole = "/".join(parts)
        if images := self._whole.get(whole) or (self._endings.get(whole) if partial else None):
            return Match(images)
        # A longer path: cut it below the images' own folder if it names that, or else anywhere.
        for first in sorted(range(1, len(parts)), key=lambda i: parts[i - 1] != self.root_name):
            if images := self._whole.get("/".join(parts[first:])):
                typed = "/".join(path_parts(path)[first:])
                return Match(
                    [i for i in images if self.names[i] == typed] or images, parts[first - 1]
                )
        return Match([])


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())
