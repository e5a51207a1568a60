"""Opening exports, among them those of format version 1, which every release must read.

The folders in `version_1/` are never regenerated. `expected.json` holds what their runs predicted
for the first digits.
"""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from graphprompt import data
from graphprompt.runs.exporting import is_export, load_export
from graphprompt.runtime.errors import UserError
from tests import manual

KEPT = Path(__file__).parent / "version_1"


@pytest.fixture(scope="module")
def model():
    return load_export(KEPT / "promptcal")


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(KEPT / "promptcal", tmp_path / "export")


@pytest.fixture
def distant_jax(monkeypatch):
    def refuse(_):
        raise NotImplementedError("unsupported serialisation version")

    monkeypatch.setattr(jax.export, "deserialize", refuse)


def assert_as_recorded(model, method, digits):
    expected = json.loads((KEPT / "expected.json").read_text())[method]
    found = model(digits[: len(expected["labels"])])
    assert found.labels == expected["labels"]
    np.testing.assert_allclose(found.confidence, expected["confidence"], atol=1e-4)


@pytest.mark.parametrize("method", ["gcr", "promptcal"])
def test_version_1_predicts_as_it_did(method, digits):
    assert is_export(KEPT / method)
    assert_as_recorded(load_export(KEPT / method), method, digits)


@pytest.mark.parametrize("method", ["gcr", "promptcal"])
@pytest.mark.usefixtures("distant_jax")
def test_a_built_in_model_outlasts_its_program(method, digits):
    with pytest.warns(UserWarning, match="rebuilt from its config"):
        model = load_export(KEPT / method)
    assert_as_recorded(model, method, digits)


@pytest.mark.parametrize("method", ["gcr", "promptcal"])
def test_version_1_embeds_though_it_stored_no_such_program(method, digits):
    embeddings = load_export(KEPT / method).embed(digits[:4])
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)
    assert len(np.unique(embeddings, axis=0)) == 4


def test_a_list_of_files_is_embedded_row_for_row(model, digits, tmp_path):
    files = [tmp_path / f"{index}.png" for index in range(3)]
    for image, file in zip(digits, files, strict=False):
        Image.fromarray(image).save(file)
    expected = model.embed(digits[:3])
    np.testing.assert_allclose(
        model.embed([*files[::-1], files[2]]), expected[[2, 1, 0, 2]], 0, 1e-5
    )
    files[1].write_text("no image")
    with pytest.raises(UserError, match=r"Cannot read the image .*1\.png"):
        model.embed(files)
    with pytest.warns(UserWarning, match=r"1\.png"):
        np.testing.assert_allclose(model.embed(tmp_path), expected[[0, 2]], atol=1e-5)


@pytest.mark.usefixtures("distant_jax")
def test_a_users_module_is_never_imported_instead(exports):
    with pytest.raises(UserError, match=f"Install JAX {jax.__version__}"):
        load_export(exports["gcr"])


def test_folders_files_and_arrays_agree(model, digits, tmp_path):
    images = [digits[0], digits[1].repeat(3, 0).repeat(5, 1), digits[2]]
    files = [tmp_path / f"{index}.png" for index in range(3)]
    for image, file in zip(images, files, strict=True):
        Image.fromarray(image).save(file)
    (tmp_path / "broken.png").write_text("no image")
    expected = model(images)
    np.testing.assert_allclose(expected.probabilities.sum(1), 1, atol=1e-5)
    with pytest.warns(UserWarning, match="broken.png"):
        in_folder = model(tmp_path)

    assert in_folder.names == ["0.png", "1.png", "2.png"]
    for found, rows in [
        (in_folder, [0, 1, 2]),
        (model(files[::-1]), [2, 1, 0]),
        (model(data.image_files(files)[0]), [0, 1, 2]),
        (model(str(files[1])), [1]),
        (model(images[1]), [1]),
        (model(Image.fromarray(images[1])), [1]),
        (model(jax.numpy.asarray(digits[2:3])), [2]),
    ]:
        np.testing.assert_allclose(found.probabilities, expected.probabilities[rows], atol=1e-5)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "no images"),
        (np.zeros((0, 8, 8, 3), np.uint8), "no images"),
        (np.zeros((2, 8, 8, 3), np.float32), "Image 0 is float32"),
        (np.zeros((2, 3, 8, 8), np.uint8), r"Image 0 is uint8 \[3, 8, 8\]"),
        (np.zeros((0, 8, 3), np.uint8), "Image 0"),
        ([np.zeros((8, 8, 3), np.uint8), "a.png"], "Image 1"),
        (None, "Image 0"),
        ("nowhere.png", "nowhere.png"),
    ],
)
def test_bad_images_are_explained(model, images, message):
    with pytest.raises(UserError, match=message):
        model(images)


@pytest.mark.parametrize("name", ["weights.safetensors", "model.jaxexport", "export.json"])
def test_a_cut_or_missing_file_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-9])
    for _ in range(2):
        with pytest.raises(UserError, match=f"{name} is missing or damaged"):
            load_export(copy)
        (copy / name).unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "format version 2.*Upgrade"),
        ({"class_names": ["one"]}, "1 class names"),
        ({"preprocessing": {}}, "is damaged"),
    ],
)
def test_a_manifest_that_cannot_be_served_is_refused(copy, change, message):
    file = copy / "export.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(UserError, match=message):
        load_export(copy)


def test_the_manual(exports, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(exports["gcr"], "model")
    (tmp_path / "photos").mkdir()
    Image.fromarray(digits[0]).save("photos/0.png")
    page = manual.run("docs/export.md", images=digits[:1])
    assert page["found"].confidence[0] == pytest.approx(float(page["probabilities"].max()), 1e-4)
    np.testing.assert_allclose(page["embeddings"], page["same_embeddings"], atol=1e-5)
    assert page["variables"].keys() == {"params", "batch_stats"}
