"""Files that belong to another image: a camera's RAW file, a mask or a thumbnail."""

import collections
import contextlib
import os
import re
from collections.abc import Sequence

import numpy as np

from graphprompt.data.images import FileImages, UnreadableImage

RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq"),
    *(".k25", ".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw"),
    *(".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
)

_FORMAT_FOLDERS = {suffix[1:] for suffix in (*RAW_SUFFIXES, ".jpg", ".jpeg")}
_IMAGE_FOLDERS = {"images", "image", "img", "imgs", "jpegimages", "photos", "originals"}
_MASK = r"masks?|seg|segmentation\w*|gt|ground.?truth|labels?|annotations?|trimaps?"
_THUMBNAIL = r"thumbs?|thumbnails?|previews?"
_MARK = re.compile(rf"(?:^|[-_. ])(?:(?P<mask>{_MASK})|{_THUMBNAIL})(?:[-_ ]?\d\d?)?$")
_LEADING_MARK = re.compile(rf"(?:(?P<mask>{_MASK})|{_THUMBNAIL})[-_]")
_SAMPLE = 8


def raw_twins(raws: Sequence[str], images: Sequence[str]) -> dict[str, str]:
    """Returns the reason to skip each RAW file whose photo is also among the images."""

    def shot(name: str) -> tuple[str, ...]:
        """Returns a key that is equal for 1.JPG, 1.NEF, 1.NEF.jpg and raw/1.NEF."""
        *folders, file = os.path.splitext(name.casefold())[0].split("/")
        stem = os.path.splitext(file)[0] if file.endswith(RAW_SUFFIXES) else file
        return *(folder for folder in folders if folder not in _FORMAT_FOLDERS), stem

    shots = {shot(name): name for name in images} if raws else {}
    return {name: f"it is the RAW file of {x}" for name in raws if (x := shots.get(shot(name)))}


def masks_and_thumbnails(root: str, names: Sequence[str]) -> dict[str, str]:
    """Returns the reason to skip each file that is named as another image's mask or thumbnail.

    `1_mask.jpg` or `mask/1.jpg` may be a photo of someone in a mask, so a mask must also consist of
    flat areas.
    """
    described = [_describe(name) for name in names]
    owners = {key: name for name, (key, kind) in zip(names, described, strict=True) if not kind}
    for name, (key, kind) in zip(names, described, strict=True):
        if kind == "png":
            owners.setdefault(key, name)
    groups: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for name, (key, kind) in zip(names, described, strict=True):
        if kind and owners.get(key, name) != name:
            groups[kind][name] = owners[key]
    return {
        name: f"it is {'a thumbnail' if kind == 'thumbnail' else 'a mask'} of {owner}"
        for kind, group in groups.items()
        if kind == "thumbnail" or _are_flat(root, list(group))
        for name, owner in group.items()
    }


def _describe(name: str) -> tuple[str, str]:
    """Returns a file's path without its suffix and words such as `mask`, and its kind.

    The kind is "mask" or "thumbnail" if those words say so, "png" for another PNG, and else empty.
    """
    path, suffix = os.path.splitext(name.casefold())
    *folders, stem = path.split("/")
    marks = [found for folder in folders if (found := _MARK.search(folder))]
    folders = [_MARK.sub("", folder) for folder in folders]
    if found := _LEADING_MARK.match(stem) or _MARK.search(stem):
        marks, stem = [found], stem[: found.start()] + stem[found.end() :]
    kind = "png" if suffix == ".png" else ""  # 1.png beside 1.jpg is often its mask
    if marks:
        kind = "mask" if marks[0]["mask"] else "thumbnail"
    return "/".join([*(x for x in folders if x and x not in _IMAGE_FOLDERS), stem]), kind


def _are_flat(root: str, names: Sequence[str]) -> bool:
    """Whether nearly every pixel equals its neighbour, in most of a sample of the files."""
    images, flat = FileImages(root, names[:: len(names) // _SAMPLE + 1]), 0
    for index in range(len(images)):
        with contextlib.suppress(UnreadableImage):
            rows = images.load(index, 256)[::4].astype(np.int16)
            flat += (np.abs(np.diff(rows, axis=1)).max(-1, initial=0) == 0).mean() > 0.75
    return 2 * flat > len(images)
