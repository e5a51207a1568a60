"""The names of images and classes, and which image a typed path means."""

import collections
import functools
import re
import unicodedata
import urllib.parse
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from graphprompt.data.files import IMAGE_SUFFIXES, RAW_SUFFIXES

Labels = list[str | None]

_LISTED = 10
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}[-_]|[0-9a-f]{8}-")
_ROBOFLOW_ENDING = re.compile(r"_([a-z]+)\.rf\.[0-9a-z]+\.[a-z]+$")


def clean_label(text: str) -> str | None:
    """Drops stray spaces, and composes accents as keyboards type them. None if empty."""
    return " ".join(unicodedata.normalize("NFC", text).strip("\ufeff\u200b").split()) or None


def path_parts(path: str) -> list[str]:
    path = unicodedata.normalize("NFC", path)
    if path.startswith("file://"):
        path = urllib.parse.unquote(path)
    parts = (part.strip() for part in re.split(r"[\\/]", path))
    return [part for part in parts if part not in ("", ".")]


def listing(problem: str, cases: Sequence[str]) -> list[str]:
    """One message, if there are any cases, with their count and the first of them."""
    lines = [f"{problem} ({len(cases):,}):", *cases[:_LISTED]]
    lines += [f"and {len(cases) - _LISTED:,} more"] if len(cases) > _LISTED else []
    return ["\n  ".join(lines)] if cases else []


def warn_about(problem: str, cases: Sequence[str]) -> None:
    for message in listing(problem, cases):
        warnings.warn(message, stacklevel=2)


class Match(NamedTuple):
    """The images that a path could mean, and the folder that it puts above all of them, if any."""

    images: Sequence[int]
    above: str = ""


class ImageIndex:
    """Finds images by relative, absolute or partial paths, in any case, with or without suffix."""

    def __init__(self, names: Sequence[str], root_name: str = "") -> None:
        self.names, self.root_name = names, _folded(root_name)
        self._exact = collections.defaultdict(list)
        self._whole = collections.defaultdict(list)
        self._endings = collections.defaultdict(list)
        for index, name in enumerate(names):
            self._exact[name].append(index)
            parts = path_parts(_folded(name))
            self._whole["/".join(parts)].append(index)
            for first in range(len(parts)):
                ending = "/".join(parts[first:])
                self._endings[ending].append(index)
                if "." in parts[-1]:
                    self._endings[ending.rpartition(".")[0]].append(index)

    def find(self, path: str, partial: bool = True) -> Match:
        """Returns the images that a path could mean.

        A `partial` path may lack the folders above the image and its suffix, be a URL, name the
        image's RAW file, or have the name that a labelling tool gave the file on upload.
        """
        if (match := self._find(path, partial)).images or not partial:
            return match
        plain = _without_url_syntax(path)
        if plain != path and (match := self._find(plain, True)).images:
            return match
        if plain.lower().endswith(RAW_SUFFIXES):
            return self.find_loosely(plain)
        name = _folded(re.split(r"[\\/]", plain)[-1].strip())
        if (original := _before_upload(name)) == name:
            return Match([])
        return Match(self._endings.get(original) or self._uploaded.get(_as_uploaded(original), []))

    def find_loosely(self, path: str) -> Match:
        """As `find`, whatever the suffix, the punctuation and a number's leading zeros."""
        found, above = self._loose.find(_loosened(_without_url_syntax(path)))
        return Match(found, self.root_name if above == self._loose.root_name else above)

    @functools.cached_property
    def _loose(self) -> "ImageIndex":
        return ImageIndex([_loosened(name) for name in self.names], _loosened(self.root_name))

    @functools.cached_property
    def _uploaded(self) -> dict[str, list[int]]:
        images = collections.defaultdict(list)
        for index, name in enumerate(self.names):
            images[_as_uploaded(_folded(name.rpartition("/")[2]))].append(index)
        return images

    def _find(self, path: str, partial: bool) -> Match:
        for spelling in (path, "/".join(path_parts(path))):
            if spelling in self._exact:
                return Match(self._exact[spelling])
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


def _without_url_syntax(path: str) -> str:
    """Decodes %20 and drops a query, unless that names the file, as Label Studio's `?d=` does."""
    address, _, query = path.strip().partition("?")
    if query and not address.lower().endswith(IMAGE_SUFFIXES):
        for key, value in urllib.parse.parse_qsl(query):
            if key == "d" or value.lower().endswith(IMAGE_SUFFIXES):
                return value
    return urllib.parse.unquote(address.partition("#")[0] if "://" in address else address)


def _before_upload(name: str) -> str:
    name = _ROBOFLOW_ENDING.sub(r".\1", name)
    return name[prefix.end() :] if (prefix := _UPLOAD_PREFIX.match(name)) else name


def _as_uploaded(name: str) -> str:
    """Upload forms replace or drop spaces, brackets and the like."""
    return re.sub(r"[^\w.]|_", "", name)


def _loosened(path: str) -> str:
    *folders, name = path_parts(_folded(path).strip("\"'= ")) or [""]
    stem, dot, suffix = (name := _ROBOFLOW_ENDING.sub(r".\1", name)).rpartition(".")
    name = stem if dot + suffix in (*IMAGE_SUFFIXES, *RAW_SUFFIXES, ".0") else name
    words = (re.findall(r"[^\W_]+", part) for part in (*folders, name))
    return "/".join("_".join(word.lstrip("0") or "0" for word in part) for part in words)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())
