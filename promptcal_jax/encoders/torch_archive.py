"""Reads a PyTorch state dict (`pytorch_model.bin`) into NumPy, without PyTorch.

The file is a zip of raw buffers and a pickle that describes them. A pickle may name any function,
so only the few that build a dict of tensors are honoured, each by a stand-in of our own.
"""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

_STORAGE_TYPES = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
}


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Returns the named tensors of a file written by `torch.save` in PyTorch 1.6 or later."""
    try:
        with zipfile.ZipFile(path) as archive:
            state = _TensorUnpickler(archive).load()
        if not isinstance(state, dict) or not all(
            isinstance(name, str) and isinstance(x, np.ndarray) for name, x in state.items()
        ):
            raise ValueError("it is not a flat dict of tensors")
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ValueError(
            f"Cannot read {path} as PyTorch weights: {error}. Download it again, or write it "
            "with torch.save(model.state_dict(), FILE) or transformers' save_pretrained."
        ) from error
    # `nn.DataParallel` puts this before every name.
    return {name.removeprefix("module."): tensor for name, tensor in state.items()}


class _TensorUnpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        if len(pickles) != 1:
            raise ValueError("it does not hold exactly one data.pkl")
        self._archive = archive
        self._folder = pickles[0].removesuffix("data.pkl")
        order = f"{self._folder}byteorder"
        if order in archive.namelist() and archive.read(order) != b"little":
            raise ValueError("it was written on a big-endian machine")
        super().__init__(archive.open(pickles[0]))

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        # Fresh functions, as a pickle can set attributes on whatever it is handed.
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *args: _tensor(*args[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module == "torch" and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not part of a tensor")

    def persistent_load(self, pid: Any) -> np.ndarray:
        _, dtype, key, _device, _size = pid
        if dtype not in _STORAGE_TYPES.values():
            raise pickle.UnpicklingError(f"it has a storage of unknown type {dtype!r}")
        return np.frombuffer(self._archive.read(f"{self._folder}data/{key}"), jnp.dtype(dtype))


def _tensor(
    storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> np.ndarray:
    # Unlike `as_strided`, this constructor checks that the view stays inside its buffer.
    size = storage.itemsize
    buffer = storage.view(np.uint8)
    return np.ndarray(shape, storage.dtype, buffer, offset * size, [s * size for s in strides])
