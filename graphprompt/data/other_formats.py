"""Saying what a file is, and what to do with it, when it is in none of the image formats."""

import contextlib
import re
import zlib
from typing import BinaryIO

READABLE = "JPEG, PNG, WebP, BMP, TIFF, GIF, PPM, AVIF or HEIC"

_CONVERT = "convert it to PNG"
_SLICES = "save the slices that matter as PNG"
_UNPACK = "unpack it first"
_WRITE_OUT = "write any images in it out as PNG or JPEG files"
_GZIP = b"\x1f\x8b"
_HEAD_BYTES = 1024
# How each format begins. The first match counts.
_SIGNATURES = (
    (rb".{128}DICM|\x08\0[\0\x05\x08]\0", "a DICOM file", f"{_CONVERT}, for example with dcmj2pnm"),
    (rb".{344}n[+i]1\0|.{4}n[+i]2\0", "a NIfTI volume", _SLICES),
    (rb"NRRD000", "an NRRD volume", _SLICES),
    (rb"ZISRAWFILE|\xda\xce\xbe\n|p\0\0\0.{4}\*", "a CZI, ND2 or LIF microscope file", _SLICES),
    (rb"SIMPLE  =", "a FITS file", _CONVERT),
    (rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,80}\.npy", "a NumPy array file", _WRITE_OUT),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"7z\xbc\xaf|Rar!", "a 7z or RAR archive", _UNPACK),
    (rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd", "a compressed archive", _UNPACK),
    (rb"PAR1", "a Parquet table", _WRITE_OUT),
    (rb"ARROW1|\xff{4}..\0\0\x10\0\0\0", "an Arrow table", _WRITE_OUT),
    (rb"\x89HDF|CDF[\x01\x02\x05]|MATLAB \d", "an HDF5, NetCDF or MATLAB file", _WRITE_OUT),
    (rb"%PDF|%!PS", "a PDF or PostScript document", "export its pages or pictures as PNG"),
    (rb"(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<svg", "an SVG drawing", _CONVERT),
    (rb"8BPS", "a Photoshop (PSD) document", _CONVERT),
    (rb".{4}jP  |\xff\x4f\xff\x51", "a JPEG 2000 image", _CONVERT),
    (rb".{4}JXL |\xff\n", "a JPEG XL image", _CONVERT),
    (rb"v/1\x01|#\?RADIANCE", "an OpenEXR or Radiance image", _CONVERT),
    (rb".{4}ftypcrx |FUJIFILM|IIR[OS]|IIU\0", "a camera's RAW file", "export it as JPEG"),
    (
        rb".{4}(ftyp(?!avi|hei|hev|m[is]f1|M4A)|moov|mdat)|RIFF.{4}AVI |\x1aE\xdf\xa3|0&\xb2u",
        "a video",
        "save frames of it as images, for example with ffmpeg",
    ),
)


def other_format(file: BinaryIO) -> str | None:
    """Returns the reason for refusing a file, if it is in a well-known format that is not read."""
    file.seek(0)
    heads = [file.read(_HEAD_BYTES)]
    if heads[0].startswith(_GZIP):  # .nii.gz and .tar.gz go by what is inside
        with contextlib.suppress(zlib.error):
            heads.insert(0, zlib.decompressobj(wbits=31).decompress(heads[0], _HEAD_BYTES))
    for head in heads:
        for signature, kind, remedy in _SIGNATURES:
            if re.match(signature, head, re.DOTALL):
                return f"it is {kind}; {remedy}"
    return None
