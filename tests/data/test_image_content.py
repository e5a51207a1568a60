"""An image is read with all its content, or refused with the reason."""

import gzip
import io
import os
import tarfile
import threading
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from graphprompt.data import images
from graphprompt.data.images import FileImages, UnreadableImage, check_image, has_new_pixels
from tests.data.tiffs import (
    DESCRIPTION,
    EXTRAS,
    NO_DATA,
    PHOTOMETRIC,
    PLANAR,
    SUBFILE,
    write_tiff,
)

Y, X = np.mgrid[:48, :64]
RAMP = (X + 4 * Y + (X == 63) * 4).astype(np.uint8)  # from 0 to 255
RING = (np.abs(np.hypot(X - 32, Y - 24) - 15) < 4).astype(np.uint8) * 255
BAR = (np.abs(X - 20) < 5).astype(np.uint8) * 255
COLOUR, BLANK = np.dstack([RAMP, RING, BAR]), np.zeros_like(RAMP)
HOLE = (X > 20) & (Y > 4) & (Y < 44)  # more than half of the image, but neither end of the ramp


def read(file, side=None):
    check_image(str(file))
    return FileImages(file.parent, [file.name]).load(0, side)


def assert_refused(file, reason):
    for act in (lambda: check_image(str(file)), lambda: FileImages(file.parent, [file.name])[0]):
        with pytest.raises(UnreadableImage, match=reason):
            act()
    assert has_new_pixels(str(file))


def assert_reads(file, expected, is_new, tolerance=0):
    expected = np.broadcast_to(np.atleast_3d(expected), (*expected.shape[:2], 3))
    np.testing.assert_allclose(read(file).astype(int), expected, atol=tolerance)
    assert has_new_pixels(str(file)) == is_new


def saved(file, *frames, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(file, **({"save_all": True, "append_images": rest} if rest else {}), **options)
    return file


@pytest.fixture
def tif(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.parametrize("description", ['<OME><Pixels SizeC="{}"/>', "ImageJ=1\nchannels={}\n"])
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_pages_that_are_channels_become_colours(tif, description, count, scale):
    first, *rest = [RAMP * scale, RING * scale, BAR * scale][:count]
    write_tiff(tif, (first, {DESCRIPTION: description.format(count)}), *rest)
    assert_reads(tif, np.dstack([RAMP, RING, BAR if count == 3 else BLANK]), is_new=True)


def test_a_dim_channel_is_not_lost_beside_a_bright_one(tif):
    write_tiff(tif, (RING * np.uint16(257), {DESCRIPTION: 'SizeC="2"'}), RAMP.astype("u2"))
    assert_reads(tif, np.dstack([RING, RAMP, BLANK]), is_new=True)


@pytest.mark.parametrize(
    "pages",
    [
        [RAMP, RING],
        [(RAMP, {DESCRIPTION: 'SizeC="1" SizeZ="3"'}), RING, BAR],
        [(RAMP, {DESCRIPTION: 'SizeC="4"'}), RING, BAR, RAMP.T.reshape(RAMP.shape)],
        [RAMP, RING[::2, ::2]],
        [BLANK, RING, BAR],
        [BLANK, BLANK + 9],
        [COLOUR.astype("u2"), COLOUR[::-1].astype("u2")],
        [RAMP[:2, :2]] * 300,
    ],
)
def test_pages_with_different_pictures_are_refused(tif, pages):
    assert_refused(write_tiff(tif, *pages), r"it has \d+ (or more )?pages; save each")


@pytest.mark.parametrize(
    ("pages", "is_new"),
    [
        ([RAMP, (RING[::2, ::2], {SUBFILE: 1})], False),
        ([RAMP, (RING, {SUBFILE: 4, PHOTOMETRIC: 4}), (RAMP[::2, ::2], {SUBFILE: 1})], False),
        ([RAMP, RAMP[::2, ::2], RAMP[::4, ::4]], False),
        ([RAMP, RAMP, BLANK], False),
        ([(COLOUR[::4, ::4], {SUBFILE: 1}), RAMP * np.uint16(257)], True),
        ([RAMP[::4, ::4], RAMP], True),
        ([BLANK, RAMP], True),
    ],
)
def test_previews_masks_repeats_and_blank_pages_do_not_count(tif, pages, is_new):
    assert_reads(write_tiff(tif, *pages), RAMP, is_new)


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_an_animation_is_read_only_if_it_shows_one_picture(tmp_path, suffix):
    file = tmp_path / f"a.{suffix}"
    assert_refused(saved(file, RING, BAR, lossless=True), "an animation; save the frame")
    assert_reads(saved(file, BLANK, RING, BLANK, lossless=True), RING, is_new=True)
    assert_reads(saved(file, RING, BLANK, RING, lossless=True), RING, is_new=False)


@pytest.mark.parametrize("suffix", ["mpo", "heic"])
def test_a_cameras_primary_picture_is_read(tmp_path, suffix):
    if suffix == "heic":
        pytest.importorskip("pillow_heif").register_heif_opener()
    file = saved(tmp_path / f"a.{suffix}", RAMP, RING, quality=95)
    assert_reads(file, RAMP, is_new=False, tolerance=8)


@pytest.mark.parametrize(
    ("values", "tags", "reason"),
    [
        (np.dstack([COLOUR, RAMP]), {EXTRAS: 0}, "4 bands.*three as RGB"),
        (np.dstack([COLOUR, RAMP]), {EXTRAS: 0, PLANAR: 2}, "4 bands"),
        (np.dstack([COLOUR, RAMP]).astype("u2"), {EXTRAS: 0}, "4 bands"),
        (np.dstack([COLOUR, RAMP]), {EXTRAS: 2}, "looks like a measurement"),
        (np.dstack([COLOUR, RAMP]) * np.uint16(16), {EXTRAS: 2}, "looks like a measurement"),
        (np.dstack([COLOUR] * 4), {EXTRAS: [0] * 11, PHOTOMETRIC: 1}, "12 bands"),
        (COLOUR, {EXTRAS: [0, 0], PHOTOMETRIC: 1, PLANAR: 2}, "3 bands"),
        (COLOUR.astype("f4"), {}, "32-bit floats in colour; save"),
        (RAMP.astype("f8"), {}, "64-bit floats; save"),
        (np.full((4, 4), np.nan, "f4"), {}, "nothing but no-data"),
    ],
)
def test_bands_that_would_be_lost_are_refused(tif, values, tags, reason):
    assert_refused(write_tiff(tif, (values, tags)), reason)


@pytest.mark.parametrize("compressed", [False, True])
def test_a_fourth_band_of_padding_does_not_count(tif, compressed):
    write_tiff(tif, (np.dstack([COLOUR, BLANK]), {EXTRAS: 0}), compressed=compressed)
    assert_reads(tif, COLOUR, is_new=False)


@pytest.mark.parametrize(
    ("dtype", "white", "fill", "tag"),
    [
        ("f4", 1, -9999, "-9999"),
        ("f4", 1, -1.1, "-1.1"),
        ("f4", 1, np.finfo("f4").min, "-3.4028234663852886e+38"),
        ("f4", 1, np.nan, "nan"),
        ("u2", 4095, 5000, "5000"),
        *(("f4", 1, fill, "") for fill in (-9999, -8888, 3.4e38, -3.4e38, 1e20, np.inf, 1e6)),
        *[("i2", 4095, -32768, ""), ("i2", 4095, -9999, ""), ("i2", 1023, 32767, "")],
        *[("u2", 4095, 65535, ""), ("i4", 65535, -(2**31), ""), ("u4", 4095, 2**32 - 1, "")],
    ],
)
def test_no_data_is_black_and_left_out_of_the_scale(tif, dtype, white, fill, tag):
    values = RAMP / 255 * white
    values = np.where(HOLE, fill, values if white == 1 else values.round()).astype(dtype)
    write_tiff(tif, (values, {NO_DATA: tag} if tag else {}))
    assert_reads(tif, RAMP * ~HOLE, is_new=True)


def test_a_shape_among_no_data_is_visible(tif):
    write_tiff(tif, (np.where(RING, 0, -9999).astype("f4"), {NO_DATA: "-9999"}))
    assert_reads(tif, RING, is_new=True)


@pytest.mark.parametrize(
    ("dtype", "offset", "step"),
    [("f4", 0, 1e-9), ("f4", 290, 0.01), ("f4", -1e-6, 1e-8), ("u2", 30000, 1), ("i4", 10**9, 1)],
)
def test_a_narrow_range_is_stretched(tif, dtype, offset, step):
    write_tiff(tif, (offset + RAMP.astype(float) * step).astype(dtype))
    assert_reads(tif, RAMP, is_new=True)


def test_zero_is_no_data_beside_a_narrow_range_far_above_it(tif):
    write_tiff(tif, np.where(HOLE, 0, 290 + RAMP / 25.5).astype("f4"))
    assert_reads(tif, RAMP * ~HOLE, is_new=True)


@pytest.mark.parametrize(("dtype", "white"), [("u2", 1023), ("f4", 1)])
def test_hot_pixels_do_not_set_the_scale(tif, dtype, white):
    values, expected = RAMP / 255 * white, RAMP.copy()
    values[9, [3, 30]], expected[9, [3, 30]] = (40000, 51234), 255
    write_tiff(tif, (values if white == 1 else values.round()).astype(dtype))
    assert_reads(tif, expected, is_new=True)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (RING * np.uint16(257), RING),  # a mask
        (np.where(HOLE, 255, RAMP // 2) * np.uint16(257), np.where(HOLE, 255, RAMP // 2)),
        (np.where(RING, 200 + (BAR > 0), 0).astype("u2"), np.where(RING, 200 + (BAR > 0), 0)),
        (RAMP.astype("i2") - 999, RAMP),  # air, in a CT scan
        ((RAMP // 2 / 255).astype("f4"), RAMP // 2),
    ],
)
def test_ordinary_values_are_not_taken_for_no_data(tif, values, expected):
    assert_reads(write_tiff(tif, values), expected, is_new=False)


@pytest.mark.parametrize("dtype", [">f4", ">i2", ">i4"])
def test_compressed_big_endian_values_are_read(tif, dtype):
    assert_reads(write_tiff(tif, RAMP.astype(dtype), compressed=True), RAMP, is_new=True)


@pytest.mark.parametrize("level", [255, 235])
@pytest.mark.parametrize(
    ("suffix", "mode"), [("png", "RGBA"), ("png", "LA"), ("png", "P"), ("gif", "P"), ("tif", "LA")]
)
def test_light_content_lies_over_grey(tmp_path, suffix, mode, level):
    if mode == "P":
        picture = Image.fromarray(RING // 255)
        picture.putpalette([0, 0, 0, level, level, level])
        picture.info["transparency"] = 0
    else:
        picture = Image.fromarray(np.dstack([BLANK + level, RING])).convert(mode)
    picture.save(file := tmp_path / f"a.{suffix}")
    assert_reads(file, np.where(RING, level, 128), is_new=True)


def test_white_beside_black_lies_over_grey(tmp_path):
    file = saved(tmp_path / "a.png", np.dstack([255 - BAR, RING | BAR]))
    assert_reads(file, np.where(BAR, 0, np.where(RING, 255, 128)), is_new=True)


def test_a_deep_pictures_clear_value_counts_as_transparency(tmp_path):
    file = saved(tmp_path / "a.png", RING * np.uint16(257), transparency=0)
    assert_reads(file, np.where(RING, 255, 128), is_new=True)


def test_an_alpha_that_hides_everything_is_scaled_or_ignored(tmp_path):
    assert_reads(saved(tmp_path / "a.png", np.dstack([COLOUR, BLANK])), COLOUR, is_new=True)
    assert_reads(saved(tmp_path / "a.png", np.dstack([BLANK, RING // 255])), ~RING, is_new=True)


def test_other_transparent_pictures_lie_over_white(tmp_path):
    disc, corners = np.hypot(X - 32, Y - 24) < 19, np.hypot(X - 32, Y - 24) > 37
    for grey, is_visible in [(RAMP // 2, disc), (~RING, disc), (~BAR, ~corners)]:
        file = saved(tmp_path / "a.png", np.dstack([grey, is_visible * np.uint8(255)]))
        assert_reads(file, np.where(is_visible, grey, 255), is_new=False)


def archived(kind):
    content = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(content, "w") as archive:
            archive.writestr("a.png", "")
    elif kind in ("save", "savez"):
        getattr(np, kind)(content, RAMP)
    else:
        with tarfile.open(fileobj=content, mode=kind) as archive:
            archive.addfile(tarfile.TarInfo("a.png"))
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (bytes(128) + b"DICM", "DICOM file; convert"),
        (b"\x08\0\x05\0CS", "DICOM"),
        (gzip.compress(bytes(344) + b"n+1\0"), "NIfTI"),
        (archived("zip"), "zip archive; unpack"),
        (archived("w"), "tar archive; unpack"),
        (archived("w:gz"), "tar archive; unpack"),
        (archived("w:xz"), "archive; unpack"),
        (archived("save"), "NumPy"),
        (archived("savez"), "NumPy"),
        (b"7z\xbc\xaf'\x1c", "7z"),
        (b"PAR1", "Parquet table; write"),
        (b"\xff\xff\xff\xff\x08\x02\0\0\x10\0\0\0", "Arrow"),
        (b"\x89HDF\r\n", "HDF5"),
        (b"%PDF-1.7", "PDF"),
        (b"\0\0\0\x18ftypmp42", "video; save frames"),
        (b'<?xml version="1.0"?>\n<!-- a -->\n<svg>', "SVG"),
        (b"8BPS", "PSD"),
        (b"\0\0\0\x0cjP  \r\n", "JPEG 2000"),
        (b"words", r"supported format \(JPEG, PNG"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(tmp_path, content, reason):
    (file := tmp_path / "no_suffix").write_bytes(content)
    assert_refused(file, reason)


def test_a_shard_above_the_size_limit_is_named_too(tmp_path):
    (file := tmp_path / "shard").write_bytes(archived("w"))
    os.truncate(file, images.MAX_FILE_BYTES + 1)
    assert_refused(file, "unpack")


def test_strips_change_no_pixel_and_a_large_image_shrinks_in_them(tmp_path, monkeypatch):
    file = saved(tmp_path / "a.png", np.dstack([COLOUR, RAMP]).repeat(21, 0).repeat(21, 1))
    whole = read(file, 100)
    assert whole.shape == (1008, 1344, 3)
    white = Image.new("RGBA", (1344, 1008), "white")
    np.testing.assert_array_equal(
        whole, Image.alpha_composite(white, Image.open(file)).convert("RGB")
    )
    monkeypatch.setattr(images, "_LARGE_PIXELS", 10**6)
    monkeypatch.setattr(images, "_STRIP_PIXELS", 10**4)
    monkeypatch.setattr("graphprompt.data.transparency._SAMPLED_SIDE", 32)
    tracemalloc.start()
    small, (_, peak) = read(file, 100), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(small, Image.fromarray(whole).reduce(10))
    assert peak < whole.nbytes / 4


def test_large_images_wait_for_their_turn(tmp_path, monkeypatch):
    file, turns, held = saved(tmp_path / "a.png", COLOUR), threading.Lock(), []
    monkeypatch.setattr(images, "_LARGE_DECODES", turns)
    monkeypatch.setattr(images, "_rgb", lambda *_: held.append(turns.locked()))
    read(file)
    monkeypatch.setattr(images, "_LARGE_PIXELS", 100)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(read, [file] * 2))
    assert held == [False, True, True]
