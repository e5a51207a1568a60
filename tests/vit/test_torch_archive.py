"""The restricted reader of `pytorch_model.bin`, on archives written here without PyTorch."""

import pickle
import zipfile

import chex
import jax.numpy as jnp
import numpy as np
import pytest

from promptcal_jax import load_encoder
from promptcal_jax.encoders.torch_archive import read_state_dict


def literal(value):
    return pickle.dumps(value, 0)[:-1]


def tensor(key, shape, strides, offset=0, storage="FloatStorage"):
    """The opcodes that `torch.save` writes for one tensor."""
    kind = f"ctorch\n{storage}\n".encode()
    stored = b"(" + literal("storage") + kind + literal(key) + literal("cpu") + literal(0) + b"tQ"
    view = b"".join(map(literal, (offset, shape, strides, False, {})))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + stored + view + b"tR"


def write(path, entries, storages, byteorder="little"):
    items = b"".join(literal(name) + opcodes for name, opcodes in entries.items())
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", b"ccollections\nOrderedDict\n)R(" + items + b"u.")
        archive.writestr("model/byteorder", byteorder)
        for key, array in storages.items():
            archive.writestr(f"model/data/{key}", array.tobytes())
    return path


def test_a_bin_gives_the_same_parameters_as_safetensors(checkpoint):
    expected, weights = load_encoder(checkpoint.save()).variables()["params"], checkpoint.weights
    (checkpoint.folder / "model.safetensors").unlink()
    entries = {n: tensor(n, x.shape, tuple(s // 4 for s in x.strides)) for n, x in weights.items()}
    write(checkpoint.folder / "pytorch_model.bin", entries, weights)
    chex.assert_trees_all_equal(load_encoder(checkpoint.folder).variables()["params"], expected)


def test_a_strided_view_in_bfloat16(tmp_path):
    entries = {"w": tensor("0", (3, 2), (1, 3), offset=2, storage="BFloat16Storage")}
    path = write(tmp_path / "w.bin", entries, {"0": np.arange(8).astype(jnp.bfloat16)})
    assert read_state_dict(path)["w"].astype(int).tolist() == [[2, 5], [3, 6], [4, 7]]


def test_other_functions_are_never_called(tmp_path):
    made = tmp_path / "made"
    path = write(tmp_path / "w.bin", {"w": b"cos\nmkdir\n(" + literal(str(made)) + b"tR"}, {})
    with pytest.raises(ValueError, match=r"asks for os\.mkdir"):
        read_state_dict(path)
    assert not made.exists()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (tensor("0", (5,), (1,)), "size of buffer"),
        (tensor("0", (2,), (-1,)), "size of buffer"),
        (tensor("0", (2,), (1,), offset=3), "size of buffer"),
        (tensor("0", (2,), (1,), offset=-1), "negative|size of buffer"),
        (tensor("absent", (2,), (1,)), "no item named"),
        (literal(3), "not a flat dict of tensors"),
    ],
    ids=["too-long", "backwards", "late-start", "early-start", "no-storage", "no-tensor"],
)
def test_a_damaged_archive(tmp_path, entry, message):
    with pytest.raises(ValueError, match=f"Cannot read .*({message})"):
        read_state_dict(write(tmp_path / "w.bin", {"w": entry}, {"0": np.zeros(4, np.float32)}))


def test_other_formats(tmp_path):
    with pytest.raises(ValueError, match="big-endian"):
        read_state_dict(write(tmp_path / "w.bin", {}, {}, byteorder="big"))
    (tmp_path / "w.bin").write_bytes(pickle.dumps({}))
    with pytest.raises(ValueError, match=r"not a zip file.*save_pretrained"):
        read_state_dict(tmp_path / "w.bin")
