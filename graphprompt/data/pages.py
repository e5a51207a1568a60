"""Choosing what to read of a file with several pages or frames."""

import itertools
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

from graphprompt.data import depth, tiff

_MOST_PAGES = 256
_COMPARED_SIDE = 16
_LEAST_CORRELATION = 0.9
# These formats name a primary picture. The others are previews, depth or gain maps, or second
# views.
_WITH_PRIMARY = ("MPO", "HEIF")


def has_pages(picture: Image.Image) -> bool:
    return picture.format not in _WITH_PRIMARY and getattr(picture, "is_animated", False)


def chosen_pages(file: BinaryIO, picture: ImageFile.ImageFile, most_pixels: int) -> list[int]:
    """Returns the one page that holds a file's picture, or those that are its channels.

    Previews, masks, blank pages and repeats are ignored. A file with more than one picture left is
    refused, and so is a file whose pages have more than `most_pixels` in all.
    """
    if picture.format != "TIFF":
        pages = list(range(min(getattr(picture, "n_frames", 1), _MOST_PAGES + 1)))
        pixels = len(pages) * picture.width * picture.height
        refusal = "it is an animation; save the frame that matters, or each frame, as a file"
    else:
        found = list(itertools.islice(tiff.directories(file), _MOST_PAGES + 1))
        areas = {
            page: tags[Tag.ImageWidth] * tags[Tag.ImageLength]
            for page, tags in enumerate(found)
            if not tiff.is_preview_or_mask(tags)
        }
        pages, pixels = sorted(areas, key=lambda page: -areas[page]), sum(areas.values())
        for page in pages:
            tiff.check_layout(found[page])
        if len(pages) < 2:
            return pages or [0]
        layouts = {(areas[page], found[page].get(Tag.BitsPerSample, (1,))) for page in pages}
        are_channels = len(layouts) == len(picture.getbands()) == 1 and picture.mode != "1"
        if are_channels and tiff.channel_count(found[0]) == len(pages) <= 3:
            if pixels > most_pixels:
                raise Image.DecompressionBombError
            return pages
        refusal = (
            f"it has {len(pages)}{' or more' if len(found) > _MOST_PAGES else ''} pages; save each "
            "as a file, or merge them into one picture, such as a projection or an RGB composite"
        )
    if len(pages) > _MOST_PAGES or pixels > most_pixels:
        raise ValueError(refusal)
    if (only := _only_picture(picture, pages)) is None:
        raise ValueError(refusal)
    return [only]


def _only_picture(picture: ImageFile.ImageFile, pages: list[int]) -> int | None:
    """Returns the first page that is not blank, or None if another page shows something else."""
    first: tuple[int, np.ndarray] | None = None
    blanks = set()
    for page in pages:
        picture.seek(page)
        tiff.mend_byte_order(picture)
        is_grey = picture.mode[0] in "IF"
        is_partial = depth.is_deep(picture) and not is_grey  # Pillow gives only the high bytes
        values = np.atleast_3d(np.asarray(picture if is_grey else picture.convert("RGBA")))
        if (values == values[0, 0]).all():
            if is_partial:
                return None
            blanks.add(values[0, 0].tobytes())
        elif not first:
            first = page, values
        elif not _repeats(values, first[1]):
            return None
    if first:
        return first[0]
    return pages[0] if len(blanks) == 1 else None


def _repeats(page: np.ndarray, first: np.ndarray) -> bool:
    """Whether a page equals the first, or is a smaller copy that is not marked as one."""
    if 3 * len(page) > 2 * len(first):
        return np.array_equal(page, first, equal_nan=page.dtype.kind == "f")
    with np.errstate(all="ignore"):
        return np.corrcoef(_outline(page), _outline(first))[0, 1] > _LEAST_CORRELATION


def _outline(values: np.ndarray) -> np.ndarray:
    grey = Image.fromarray(values[..., :3].mean(-1, np.float32))
    return np.asarray(grey.resize((_COMPARED_SIDE, _COMPARED_SIDE), Image.Resampling.BOX)).ravel()
