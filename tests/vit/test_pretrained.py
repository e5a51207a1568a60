"""Finding and checking pretrained weights. Hugging Face is replaced by a stand-in."""

import json
from unittest import mock

import chex
import huggingface_hub as hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from promptcal_jax import load_encoder


@pytest.fixture(autouse=True)
def downloads(monkeypatch, tmp_path):
    """Serves `tmp_path` as "lab/tiny", with nothing cached; lists the files asked for."""
    asked = []

    def download(repository, name, revision):
        asked.append(name)
        if repository == "lab/gated":
            raise hub.errors.GatedRepoError("401", response=mock.MagicMock())
        if repository != "lab/tiny":
            raise ConnectionError("no route")
        # Whatever follows the config must come from its commit, which names the cache's folder.
        assert revision in ((None, "v1") if name == "config.json" else (tmp_path.name,))
        if not (tmp_path / name).exists():
            raise hub.errors.RemoteEntryNotFoundError("", response=mock.MagicMock(status_code=404))
        return str((tmp_path / revision if revision == "v1" else tmp_path) / name)

    monkeypatch.setattr(hub, "hf_hub_download", download)
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_, **__: None)
    return asked


def test_all_mismatches_are_reported_together(checkpoint):
    del checkpoint.weights["encoder.layer.1.norm2.bias"]
    checkpoint.weights["encoder.layer.0.mlp.fc1.weight"] = np.zeros((8, 16), np.float32)
    checkpoint.weights["encoder.layer.3.norm1.bias"] = np.zeros(8, np.float32)
    with pytest.raises(ValueError, match="do not fit") as error:
        load_encoder(checkpoint.save()).variables()
    assert str(error.value).split("\n  ")[1:] == [
        "misshapen: encoder.layer.0.mlp.fc1.weight is (8, 16), not (16, 8)",
        "missing: encoder.layer.1.norm2.bias",
        "unmapped: encoder.layer.3.norm1.bias",
    ]


def test_a_classifier_in_bfloat16_gives_its_backbone_in_float32(checkpoint):
    exact = load_encoder(checkpoint.save()).variables()["params"]
    weights = {f"dinov2.{name}": x for name, x in checkpoint.weights.items()}
    weights["classifier.bias"] = np.zeros(10)
    checkpoint.weights = {name: x.astype(jnp.bfloat16) for name, x in weights.items()}
    expected = jax.tree.map(lambda x: x.astype(jnp.bfloat16).astype(np.float32), exact)
    chex.assert_trees_all_equal(
        load_encoder(checkpoint.save()).variables()["params"], expected, strict=True
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "bert"}, "model_type is 'bert', .*SigLIP.*.npy"),
        ({"architecture": "resnet50d"}, "architecture is 'resnet50d', .*timm's"),
        ({"hidden_act": "mish"}, "activation must be one of"),
        ({"num_channels": 1}, "num_channels is 1"),
        ({"model_type": "vit"}, "it has no 'intermediate_size'"),
        ({"num_attention_heads": 3}, "multiple of heads"),
        ({"hidden_size": 8.0}, "width must be"),
        ({"layer_norm_eps": "small"}, "norm_epsilon must be"),
    ],
)
def test_an_unusable_config(checkpoint, change, message):
    checkpoint.config |= change
    with pytest.raises(ValueError, match=f"Cannot use .*config.json: .*{message}"):
        load_encoder(checkpoint.save()).variables()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_truncated_or_missing_file(checkpoint, name):
    path = checkpoint.save() / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=f"Cannot (use|read) .*{name}"):
        load_encoder(checkpoint.folder).variables()
    path.unlink()
    with pytest.raises(ValueError, match=f"has no {name}"):
        load_encoder(checkpoint.folder).variables()


def test_a_name_is_downloaded_once(checkpoint, downloads, monkeypatch):
    expected = load_encoder(checkpoint.save()).variables()["params"]
    chex.assert_trees_all_equal(load_encoder("lab/tiny").variables()["params"], expected)
    assert set(downloads) == {"config.json", "model.safetensors"}
    downloads.clear()
    cached = checkpoint.folder.joinpath
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda _, n, revision: str(cached(n)))
    chex.assert_trees_all_equal(load_encoder("lab/tiny").variables()["params"], expected)
    assert not downloads


def test_a_repositorys_revision_is_the_commit_that_was_asked_for(checkpoint):
    (checkpoint.save() / "v1").mkdir()
    (checkpoint.folder / "v1/config.json").write_text(json.dumps(checkpoint.config))
    assert load_encoder("lab/tiny").revision == checkpoint.folder.name
    assert load_encoder("lab/tiny", "v1").revision == "v1"


def test_a_gated_model_says_how_to_get_access():
    with pytest.raises(ValueError, match=r"gated. Accept .*/lab/gated, then .*hf auth login"):
        load_encoder("lab/gated")


def test_shards_load_as_one_file(checkpoint):
    expected = load_encoder(checkpoint.save()).variables()["params"]
    (checkpoint.folder / "model.safetensors").unlink()
    homes = {name: f"{i % 2}.safetensors" for i, name in enumerate(checkpoint.weights)}
    for file in set(homes.values()):
        shard = {name: x for name, x in checkpoint.weights.items() if homes[name] == file}
        safetensors.numpy.save_file(shard, checkpoint.folder / file)
    index = json.dumps({"weight_map": homes})
    (checkpoint.folder / "model.safetensors.index.json").write_text(index)
    chex.assert_trees_all_equal(load_encoder(checkpoint.folder).variables()["params"], expected)


def test_a_repository_without_safetensors_is_asked_for_its_bin(checkpoint, downloads):
    (checkpoint.save() / "model.safetensors").unlink()
    with pytest.raises(ValueError, match=r"has no .* or pytorch_model\.bin"):
        load_encoder("lab/tiny").variables()
    assert downloads[-1] == "pytorch_model.bin"


@pytest.mark.parametrize(
    ("source", "message"),
    [("lab/absent", "no route"), ("dinov2-small", "neither"), ("./no/folder", "neither")],
)
def test_an_unknown_source_names_the_known_ones(source, message):
    with pytest.raises(ValueError, match=f"{message}.*facebook/dinov2-small"):
        load_encoder(source).variables()


def test_a_well_known_shape_needs_no_download(downloads):
    model = load_encoder("facebook/dinov2-small").module()
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, 14, 14, 3), np.float32))
    # The published file's count, less its mask token.
    assert sum(x.size for x in jax.tree.leaves(shapes)) == 22_056_576 - 384
    assert not downloads
