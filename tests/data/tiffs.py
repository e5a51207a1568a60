"""Writes TIFFs with any pages, bands and tags, which Pillow cannot."""

import struct
import zlib

import numpy as np

SUBFILE, PHOTOMETRIC, DESCRIPTION, PLANAR, EXTRAS, NO_DATA = 254, 262, 270, 284, 338, 42113


def write_tiff(file, *pages, compressed=False):
    """A page is an array [H, W] or [H, W, bands], or such an array and a dict of further tags."""
    pages = [page if isinstance(page, tuple) else (page, {}) for page in pages]
    order = ">" if pages[0][0].dtype.byteorder == ">" else "<"
    content = bytearray((b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 0))
    link = 4

    def add(data):
        content.extend(data + b"\0" * (len(data) % 2))
        return len(content) - len(data) - len(data) % 2

    for values, more in pages:
        height, width, bands = (values := np.atleast_3d(values)).shape
        planes = np.moveaxis(values, 2, 0) if more.get(PLANAR) == 2 else [values]
        strips = [zlib.compress(x.tobytes()) if compressed else x.tobytes() for x in planes]
        tags = {256: width, 257: height, 258: [8 * values.itemsize] * bands, 277: bands}
        tags |= {259: 8 if compressed else 1, PHOTOMETRIC: 2 if bands > 2 else 1, 278: height}
        tags |= {273: [*map(add, strips)], 279: [*map(len, strips)]}
        tags |= {339: ["uif".index(values.dtype.kind) + 1] * bands, **more}
        entries = b""
        for tag, value in sorted(tags.items()):
            if isinstance(value, str):
                kind, count, data = 2, len(value) + 1, value.encode() + b"\0"
            else:
                kind, code = (4, "u4") if tag in (SUBFILE, 273, 279) else (3, "u2")
                count, data = np.size(value), np.array(value, order + code).tobytes()
            data = struct.pack(f"{order}I", add(data)) if len(data) > 4 else data.ljust(4, b"\0")
            entries += struct.pack(f"{order}HHI", tag, kind, count) + data
        start = add(struct.pack(f"{order}H", len(tags)) + entries + bytes(4))
        struct.pack_into(f"{order}I", content, link, start)
        link = len(content) - 4
    file.write_bytes(content)
    return file
