"""Caches from before a change of decoding serve only the images that it left as they were."""

import numpy as np
import pytest
from PIL import Image

from graphprompt.discovery import discover
from graphprompt.discovery.project.contents import FileNotes, content_of
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.project.thumbnails import Thumbnails

ALPHA = np.tri(12, dtype=np.uint8) * 255


def write_icon(file, level):
    Image.fromarray(np.dstack([np.full_like(ALPHA, level), ALPHA])).save(file)
    return content_of(file.read_bytes())


@pytest.mark.usefixtures("no_report")
def test_embeddings(photos, tmp_path, tiny, capsys):
    out = tmp_path / "out"
    write_icon(photos / "white.png", 255)
    write_icon(photos / "black.png", 0)
    first = discover(photos, classes=3, train=False, out=out, overrides=tiny)

    frames = [Image.fromarray(ALPHA), Image.fromarray(ALPHA.T)]
    frames[0].save(photos / "stack.tif", save_all=True, append_images=frames[1:])
    known = FileNotes(OutputFolder(out)).contents(photos, ["stack.tif"])
    (file,) = out.glob("cache/embeddings-*.npz")
    cache = {name: array for name, array in np.load(file).items() if name != "decoding"}
    points = cache["embeddings"][[*range(len(first.paths)), 0]]
    points[first.paths.index("white.png")] = points[0]
    np.savez(file, **cache | {"embeddings": points, "contents": [*cache["contents"], *known]})

    capsys.readouterr()
    with pytest.warns(UserWarning, match="stack.tif: it has 2 pages"):
        found = discover(photos, classes=3, train=False, out=out, overrides=tiny)
    assert "embedding 2 images at 8 px; 39 more are cached" in capsys.readouterr().out
    np.testing.assert_allclose(found.embeddings, first.embeddings, atol=1e-5)


@pytest.mark.parametrize(("level", "is_reused"), [(0, True), (255, False)])
def test_thumbnails(tmp_path, level, is_reused):
    content = write_icon(tmp_path / "a.png", level)
    key, earlier = f"{content % 2**64:016x}", b"earlier\xff\xd9"
    (folder := tmp_path / "cache/thumbnails" / key[:2]).mkdir(parents=True)
    (folder / f"{key[2:]}-160.jpg").write_bytes(earlier)
    found = Thumbnails(OutputFolder(tmp_path)).jpeg(tmp_path, "a.png", content, 160)
    assert (found == earlier) == is_reused
