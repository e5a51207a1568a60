import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from graphprompt.data import Preprocessing, eval_batches, image_files, images
from graphprompt.runtime.errors import UserError

# Four flat quadrants: they survive lossy formats, and show any turn or mirror.
COLOURS = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 40]]], np.uint8)
PHOTO = COLOURS.repeat(16, 0).repeat(32, 1)


def read_image(path):
    return images.FileImages(path.parent, [path.name])[0]


def assert_is_photo(path):
    image = read_image(path)
    assert (image.shape, image.dtype) == (PHOTO.shape, np.uint8)
    np.testing.assert_allclose(image[8::16, 16::32].astype(int), COLOURS, atol=8)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *((kind, "RGB") for kind in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")),
        *[("JPEG", "CMYK"), ("TIFF", "CMYK"), ("PNG", "RGBA"), ("PNG", "P")],
    ],
)
def test_formats_are_read_from_the_content(tmp_path, kind, mode):
    picture = Image.fromarray(PHOTO).convert(mode, palette=Image.Palette.ADAPTIVE)
    picture.save(tmp_path / "wrong.JpG", kind)
    assert_is_photo(tmp_path / "wrong.JpG")


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, orientation, kind):
    stored = PHOTO[:: -1 if orientation in (3, 4, 7, 8) else 1]
    stored = stored[:, :: -1 if orientation in (2, 3, 6, 7) else 1]
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture = Image.fromarray(stored.swapaxes(0, 1) if orientation > 4 else stored)
    picture.save(tmp_path / "photo", kind, exif=exif)
    assert_is_photo(tmp_path / "photo")


def test_heic_needs_and_works_with_the_extra(tmp_path, monkeypatch):
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(Image.fromarray(PHOTO)).save(tmp_path / "a.heic", quality=95)
    assert_is_photo(tmp_path / "a.heic")
    monkeypatch.setattr(images, "_formats", lambda: ["JPEG"])
    with pytest.raises(UserError, match=r"\[heic\]"):
        read_image(tmp_path / "a.heic")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", np.array([0, 128, 255], np.uint8)),
        ("a.png", np.array([0, 128 * 257, 65535], np.uint16)),
        ("a.tif", np.array([0, 128 * 257, 65535], ">u2")),
        ("a.tif", np.array([np.nan, 128 / 255, 1], np.float32)),
        ("a.png", np.array([[0, 255], [0, 127], [0, 0]], np.uint8)),  # black, fading to clear
    ],
)
def test_depth_is_scaled_and_alpha_lies_over_white(tmp_path, name, values):
    Image.fromarray(values[None]).save(tmp_path / name)
    assert read_image(tmp_path / name).tolist() == [[[0] * 3, [128] * 3, [255] * 3]]


RAMP = np.arange(240, dtype=np.uint8).reshape(8, 10, 3)


def deepened(pixels, bits, dtype=np.uint16):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(dtype)


@pytest.mark.parametrize(
    ("name", "options", "dtype"),
    [
        ("a.png", {}, "u2"),
        ("a.tif", {}, ">u2"),
        ("a.tif", {"compression": "tiff_lzw"}, "u2"),
        ("a.tif", {}, "i4"),
        ("a.tif", {}, "f4"),
    ],
)
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_grey_scan_of_any_depth_equals_its_8_bit_copy(tmp_path, name, options, dtype, bits):
    Image.fromarray(deepened(RAMP[..., 0], bits, dtype)).save(tmp_path / name, **options)
    np.testing.assert_array_equal(read_image(tmp_path / name)[..., 1], RAMP[..., 0])


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_a_colour_scan_of_any_depth_equals_its_8_bit_copy(tmp_path, bits):
    rows = b"".join(b"\0" + row.tobytes() for row in deepened(RAMP, bits, ">u2"))
    header = b"IHDR" + struct.pack(">IIBBBBB", 10, 8, 16, 2, 0, 0, 0)
    chunks = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, b"IDAT" + zlib.compress(rows), b"IEND")
    )
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), RAMP)


def test_a_scan_with_zero_for_white_is_inverted(tmp_path):
    file = tmp_path / "a.tif"
    Image.fromarray(4095 - deepened(RAMP[..., 0], 12)).save(file)
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    file.write_bytes(file.read_bytes().replace(black_is_zero, white_is_zero))
    np.testing.assert_array_equal(read_image(file)[..., 0], RAMP[..., 0])


def test_deep_colour_planes_are_refused(tmp_path):
    Image.fromarray(RAMP).save(file := tmp_path / "a.tif", tiffinfo={284: 2})
    eight, sixteen = (struct.pack("<3H", *[bits] * 3) for bits in (8, 16))
    file.write_bytes(file.read_bytes().replace(eight, sixteen))
    with pytest.raises(UserError, match="plane by plane"):
        read_image(file)


def test_a_dark_scan_stays_dark_and_another_scanners_stays_bright(tmp_path):
    grey = RAMP[..., 0]
    scans = [(grey, 12), (grey, 12), (grey, 12), (grey // 5, 12), (grey, 8), (grey // 20, 16)]
    for number, (pixels, bits) in enumerate([(grey, 12), *scans]):
        Image.fromarray(deepened(pixels, bits)).save(tmp_path / f"{number}.tif")
    found = image_files(tmp_path)[0].images
    for number, (pixels, _) in enumerate(scans, 1):
        np.testing.assert_array_equal(found[number][..., 0], pixels)


def test_a_raw_file_beside_its_jpeg_is_skipped(tmp_path):
    images = ["a.JPG", "b.NEF.jpg", "c.dng", "e.jpg", "e.tif", "jpg/d.jpg", "other/a.nef"]
    for name in [*images, "a.NEF", "b.nef", "RAW/d.cr2"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(PHOTO).save(tmp_path / name, "TIFF")
    examples, skipped = image_files(tmp_path)
    assert examples.names == images
    assert dict(skipped) == {
        "a.NEF": "it is the RAW file of a.JPG",
        "b.nef": "it is the RAW file of b.NEF.jpg",
        "RAW/d.cr2": "it is the RAW file of jpg/d.jpg",
    }


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path, progressive):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "whole.jpg", progressive=progressive)
    content = (tmp_path / "whole.jpg").read_bytes()
    for name, end in [("1.jpg", -1), ("2.jpg", -2), ("half.jpg", len(content) // 2)]:
        (tmp_path / name).write_bytes(content[:end])
    examples, skipped = image_files(tmp_path)
    assert [(name, "truncated" in reason) for name, reason in skipped] == [("half.jpg", True)]
    for index in (0, 1):
        np.testing.assert_array_equal(examples.images[index], examples.images[2])


@pytest.mark.parametrize("side", [9000, 60000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, write_images, side):
    content = bytearray((write_images(tmp_path, "a.png") / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(UserError, match="80,000,000 pixels"):
        read_image(tmp_path / "a.png")


def test_an_untidy_folder(tmp_path, write_images):
    root = tmp_path / "in"
    write_images(root, "a.PNG", "deep/er/é 猫.png", "no_suffix")
    write_images(root, ".DS_Store", "._a.PNG", "Thumbs.db", "__MACOSX/a.png", ".git/a.png")
    write_images(tmp_path, "outside/b.png", "stranger.png")
    for name, target in [
        ("linked", tmp_path / "outside"),
        ("deep/loop", root),
        ("up", tmp_path),
        ("self.png", root / "self.png"),
        ("dangling.png", root / "nothing"),
    ]:
        (root / name).symlink_to(target)
    for name in ("cut.jpg", "cut.png"):
        Image.fromarray(PHOTO).save(root / name)
        os.truncate(root / name, (root / name).stat().st_size - 40)
    (root / "empty.jpg").touch()
    (root / "huge.jpg").touch()
    os.truncate(root / "huge.jpg", images.MAX_FILE_BYTES + 1)
    (root / "page.jpg").write_text("<html>")
    (root / "labels.csv").write_text("a,b")
    os.mkfifo(root / "pipe.png")

    examples, skipped = image_files(root)
    assert list(examples.names) == ["a.PNG", "deep/er/é 猫.png", "linked/b.png", "no_suffix"]
    assert [examples.images[index][0, 0, 0] for index in range(4)] == [0, 10, 0, 20]
    assert set(examples.labels) == {-1}
    expected = {
        "cut.jpg": "truncated",
        "cut.png": "truncated",
        "dangling.png": "No such file",
        "empty.jpg": "empty",
        "huge.jpg": "256 MiB",
        "page.jpg": "not an image",
        "pipe.png": "not a regular file",
        "self.png": "symbolic links",
    }
    assert [name for name, _ in skipped] == list(expected)
    assert all(expected[name] in reason for name, reason in skipped), skipped


def test_files_and_folders_can_be_listed(tmp_path, write_images, monkeypatch):
    monkeypatch.chdir(write_images(tmp_path, "a.png", "more/b.png"))
    assert image_files("a.png")[0].names == ["a.png"]
    examples, _ = image_files(["more", "a.png", "a.png"])
    monkeypatch.chdir("more")
    assert examples.names == ["more/b.png", "a.png"]
    assert examples.images[0][0, 0, 0] == 10


def test_nothing_to_read_is_explained(tmp_path):
    (tmp_path / "photos").mkdir()
    with pytest.raises(UserError, match=r"Did you mean .*photos"):
        image_files(tmp_path / "fotos")
    (tmp_path / "photos/a.jpg").touch()
    with pytest.raises(UserError, match=r"no readable image.*a\.jpg: the file is empty"):
        image_files(tmp_path / "photos")


def test_large_jpegs_shrink_while_decoding_to_the_same_view(tmp_path):
    Image.fromarray(PHOTO).resize((2048, 1024), Image.Resampling.BICUBIC).save(tmp_path / "a.jpg")
    examples, _ = image_files(tmp_path)
    assert examples.take([0]).images.load(0, 512).shape == (512, 1024, 3)
    (batch,) = eval_batches(examples, Preprocessing(64), 1)
    full = Preprocessing(64)(examples.images[0])
    np.testing.assert_allclose(batch["images"][0].astype(int), full, atol=3)
