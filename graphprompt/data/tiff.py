"""What a TIFF's tags say about its pages and bands, including what Pillow would pass over."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from PIL import Image, ImageFile, TiffImagePlugin
from PIL.ExifTags import Base as Tag

Tags = Mapping[int, Any]

CHOOSE_BANDS = "save one band, or three as RGB, for example with gdal_translate -b"

_GDAL_NO_DATA = 42113
_PREVIEW_OR_MASK = 0b101  # bits of NewSubfileType
_RGB, _FLOAT = 2, 3
_COLOUR_BANDS = {_RGB: 3, 5: 4, 6: 3, 8: 3}  # by PhotometricInterpretation; the others have one
_ALPHAS = (1, 2, 999)  # values of ExtraSamples


def tags_of(picture: Image.Image) -> Tags:
    """The tags of a picture's current page. Other formats have none."""
    return getattr(picture, "tag_v2", {})


def directories(file: BinaryIO) -> Iterator[Tags]:
    """Yields each page's tags, even if Pillow cannot open it. Other formats yield nothing."""
    file.seek(0)
    if (header := file.read(8))[:4] not in TiffImagePlugin.PREFIXES or len(header) < 8:
        return
    if header[2] == 43:  # BigTIFF
        header += file.read(8)
    offset, seen = TiffImagePlugin.ImageFileDirectory_v2(header).next, {0}
    while offset not in seen:
        seen.add(offset)
        file.seek(offset)
        (tags := TiffImagePlugin.ImageFileDirectory_v2(header)).load(file)
        if Tag.ImageWidth not in tags:
            return
        offset = tags.next
        yield tags


def is_preview_or_mask(tags: Tags) -> bool:
    return bool(tags.get(Tag.NewSubfileType, 0) & _PREVIEW_OR_MASK)


def channel_count(tags: Tags) -> int:
    """How many pages are the channels of one image, by OME's or ImageJ's description."""
    found = re.search(r'\bSizeC="(\d+)"|\nchannels=(\d+)', str(tags.get(Tag.ImageDescription)))
    return int(found[1] or found[2]) if found else 1


def no_data_value(tags: Tags) -> float | None:
    try:
        return float(tags[_GDAL_NO_DATA])
    except (KeyError, TypeError, ValueError):
        return None


def check_layout(tags: Tags) -> None:
    """Refuses a page that Pillow would read in part, as noise, or not at all."""
    bands, bits = tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.BitsPerSample, (1,))[0]
    colours = _COLOUR_BANDS.get(tags.get(Tag.PhotometricInterpretation, 0), 1)
    extras = tags.get(Tag.ExtraSamples, ())
    has_alpha = extras[0] in _ALPHAS if extras else colours == 3
    if bands > colours + has_alpha and not may_be_padded(tags):
        raise ValueError(too_many_bands(bands))
    is_float = tags.get(Tag.SampleFormat, (1,))[0] == _FLOAT
    if bits > 32 or (is_float and bits < 32) or (bands > 1 and bits > 16):
        kind = f"{bits}-bit {'floats' if is_float else 'integers'}"
        raise ValueError(
            f"it holds {kind}{' in colour' if bands > 1 else ''}; save it with 16-bit integers, "
            "or as one band of 32-bit floats"
        )
    is_plain_planar = tags.get(Tag.PlanarConfiguration) == 2 and tags.get(Tag.Compression, 1) == 1
    if is_plain_planar and bands > 1 and bits == 16:
        raise ValueError("it stores deep colour plane by plane; save it interleaved")


def too_many_bands(count: int) -> str:
    return f"it has {count} bands, and does not say how they make one picture; {CHOOSE_BANDS}"


def mend_byte_order(picture: ImageFile.ImageFile) -> bool:
    """Keeps Pillow from swapping signed or float values that libtiff has already swapped."""
    is_swapped_twice = picture.mode in ("I", "F") and any(
        tile.codec_name == "libtiff" and re.search(r";\d\dB", str(tile.args))
        for tile in picture.tile[:1]
    )
    if is_swapped_twice:
        change_layout(picture, "B", "N")
    return is_swapped_twice


def change_layout(picture: ImageFile.ImageFile, old: str, new: str) -> None:
    """Edits the name of the pixel layout by which Pillow will unpack a picture."""
    picture.tile = [
        tile._replace(
            args=(tile.args[0].replace(old, new), *tile.args[1:])
            if isinstance(tile.args, tuple)
            else str(tile.args).replace(old, new)
        )
        for tile in picture.tile
    ]


def may_be_padded(tags: Tags) -> bool:
    """Whether this is 8-bit RGB with a fourth byte, which some programs write only as padding."""
    layout = Tag.PhotometricInterpretation, Tag.BitsPerSample, Tag.ExtraSamples
    is_interleaved = tags.get(Tag.PlanarConfiguration, 1) == 1
    return is_interleaved and [*map(tags.get, layout)] == [_RGB, (8, 8, 8, 8), (0,)]
