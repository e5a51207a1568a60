"""Which images a path in a label file names."""

import collections
import functools
import itertools
import re
import urllib.parse
from collections.abc import Sequence
from typing import NamedTuple

from graphprompt.data.companions import RAW_SUFFIXES
from graphprompt.data.files import IMAGE_SUFFIXES
from graphprompt.data.labels.names import folded, path_parts

MAX_PATH = 4096  # a longer cell holds something else, such as a photo in base64

_UPLOADED = re.compile(r"(?:/data/upload/(?:\d+/)?[0-9a-f]{8}-|(?:.*/)?[0-9a-f-]{36}[-_])([^/]+)")
_ROBOFLOW = re.compile(r"(?:.*/)?([^/]+)_([a-z]+)\.rf\.[0-9a-z]+\.[a-z]+")


class Match(NamedTuple):
    """The images that a path could mean, and the folders that it has in front of their names."""

    images: Sequence[int]
    prefix: tuple[str, ...] = ()


class ImageIndex:
    """Finds images by their paths, ignoring case, the kind of slash and a missing suffix."""

    def __init__(self, names: Sequence[str], root_name: str = "") -> None:
        self.names, self.root_name = names, folded(root_name)
        self._exact = {name: index for index, name in enumerate(names)}

    def find(self, path: str, partial: bool = True) -> Match:
        """Returns the images that a path could mean.

        A `partial` path may lack the folders above the image or a number's leading zeros, be a
        URL, name the image's RAW file, or have the name that Label Studio or Roboflow gave it.
        """
        if path in self._exact:
            return Match([self._exact[path]])
        if len(path) > MAX_PATH:
            return Match([])
        if (match := self._find(path, partial)).images or not partial:
            return match
        if (plain := without_url_syntax(path)) != path and (match := self._find(plain)).images:
            return match
        if number := re.fullmatch(r"0*(\d+)(\.0)?", plain):  # a spreadsheet saves 007 as 7
            return Match(self._numbers.get(number[1], []))
        if plain.lower().endswith(RAW_SUFFIXES):
            return self._find(plain.rpartition(".")[0])
        found = _ROBOFLOW.fullmatch(folded(plain)) or _UPLOADED.fullmatch(folded(plain))
        if not found:
            return Match([])
        name = ".".join(found.groups())
        return Match(self._endings.get(name) or self._uploads.get(_sanitised(name), []))

    def is_own(self, match: Match) -> bool:
        """Whether a path has no extra leading folders, or they end in the image folder's name."""
        return not match.prefix or folded(match.prefix[-1]) == self.root_name

    def _find(self, path: str, partial: bool = True) -> Match:
        if not (parts := path_parts(path)):
            return Match([])
        keys = folded("/".join(parts)).split("/")
        if partial and (images := self._endings.get("/".join(keys))):
            return Match(self._whole(parts, images) or images)
        # Try dropping leading folders: first up to the image folder's name, then at any point.
        cuts = sorted(range(1, len(parts)), key=lambda at: keys[at - 1] != self.root_name)
        # a leading # may comment the row out
        for first in (0,) if parts[0].startswith("#") else (0, *cuts):
            if images := self._whole(parts[first:], self._endings.get("/".join(keys[first:]), [])):
                return Match(images, tuple(parts[:first]))
        return Match([])

    def _whole(self, parts: list[str], images: list[int]) -> list[int]:
        """Returns the images whose whole path is `parts`, preferring an exact match of case."""
        if (name := "/".join(parts)) in self._exact:
            return [self._exact[name]]
        # `images` is sorted by depth. Stop early, as thousands of folders may hold the same name.
        return list(itertools.takewhile(lambda image: self._depths[image] == len(parts), images))

    @functools.cached_property
    def _depths(self) -> list[int]:
        return [len(path_parts(name)) for name in self.names]

    @functools.cached_property
    def _endings(self) -> dict[str, list[int]]:
        """The images by each ending of their paths, with and without the suffix."""
        images = collections.defaultdict(list)
        for index in sorted(range(len(self.names)), key=self._depths.__getitem__):
            parts = path_parts(folded(self.names[index]))
            for first in range(len(parts)):
                images[ending := "/".join(parts[first:])].append(index)
                if "." in parts[-1]:
                    images[ending.rpartition(".")[0]].append(index)
        return images

    @functools.cached_property
    def _numbers(self) -> dict[str, list[int]]:
        images: dict[str, list[int]] = collections.defaultdict(list)
        for ending in filter(str.isdecimal, self._endings):
            images[ending.lstrip("0") or "0"] += self._endings[ending]
        return images

    @functools.cached_property
    def _uploads(self) -> dict[str, list[int]]:
        images = collections.defaultdict(list)
        for index, name in enumerate(self.names):
            images[_sanitised(folded(name.rpartition("/")[2]))].append(index)
        return images


def without_url_syntax(path: str) -> str:
    """Decodes %20 and drops a query, unless that names the file, as Label Studio's `?d=` does."""
    address, _, query = path.strip('" ').partition("?")
    if query and not address.lower().endswith(IMAGE_SUFFIXES):
        for key, value in urllib.parse.parse_qsl(query):
            if key == "d" or value.lower().endswith(IMAGE_SUFFIXES):
                return value
    return urllib.parse.unquote(address.partition("#")[0] if "://" in address else address)


def _sanitised(name: str) -> str:
    """Reduces a file name to its words, since upload forms replace or drop spaces and brackets."""
    stem, _, suffix = name.rpartition(".")
    return "_".join(re.findall(r"[^\W_]+", stem)) + f".{suffix}"
