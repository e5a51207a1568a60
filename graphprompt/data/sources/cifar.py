"""CIFAR-10 and CIFAR-100, from the binary or the Python version, packed or unpacked."""

import io
import pickle
import tarfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphprompt.data.download import download
from graphprompt.data.examples import Dataset, Examples
from graphprompt.data.locations import find, locate
from graphprompt.runtime.errors import UserError

_PIXELS = 3 * 32 * 32
_MAX_MEMBER_BYTES = 2**28  # the largest official file has 155 MB


class Release(NamedTuple):
    """One data set's files. The binary version adds `.bin` to `train` and `test`."""

    url: str
    sha256: str
    classes: int
    train: tuple[str, ...]
    test: str
    label_bytes: int
    names_text: str
    names_pickle: str
    key_prefix: str


RELEASES = {
    "cifar10": Release(
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        classes=10,
        train=tuple(f"data_batch_{number}" for number in range(1, 6)),
        test="test_batch",
        label_bytes=1,
        names_text="batches.meta.txt",
        names_pickle="batches.meta",
        key_prefix="",
    ),
    "cifar100": Release(
        "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
        "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        classes=100,
        train=("train",),
        test="test",
        label_bytes=2,
        names_text="fine_label_names.txt",
        names_pickle="meta",
        key_prefix="fine_",
    ),
}


def cifar(name: str, root: Path | None) -> Dataset:
    """Reads the data set in or below `root`; without one, from a download in the cache."""
    release = RELEASES[name]
    root = root or download(release.url, release.sha256)
    try:
        files = _files(name, root)
        train = _examples(files, release, release.train, "train")
        test = _examples(files, release, (release.test,), "test")
        return Dataset(name, _class_names(files, release), train, test)
    except UserError:
        raise
    except (ValueError, OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise UserError(f"Cannot read {name} in {root}: {error}. Fetch a fresh copy.") from error


def _files(name: str, root: Path) -> dict[str, bytes]:
    release = RELEASES[name]
    batches = [*release.train, release.test]
    wanted = {*batches, *(f"{b}.bin" for b in batches), release.names_text, release.names_pickle}
    if root.is_dir():
        markers = (f"{release.train[0]}.bin", release.names_pickle)
        archives = (f"cifar-{release.classes}-{kind}.tar*" for kind in ("binary", "python"))
        if marker := find(root, *markers):
            present = (marker.parent / file for file in wanted)
            return {path.name: path.read_bytes() for path in present if path.is_file()}
        root = locate(root, name, *markers, *archives)
    files = {}
    with tarfile.open(root) as archive:  # read in memory: no member's path is ever written to
        for member in archive:
            file = member.name.rsplit("/", 1)[-1]
            if file in wanted and member.isfile() and member.size <= _MAX_MEMBER_BYTES:
                files[file] = archive.extractfile(member).read()  # type: ignore[union-attr]
    return files


def _examples(
    files: dict[str, bytes], release: Release, batches: tuple[str, ...], part: str
) -> Examples:
    pixels, labels = zip(*(_batch(files, release, batch) for batch in batches), strict=True)
    images = np.concatenate([p.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1) for p in pixels])
    names = [f"{part}_{index:05d}" for index in range(len(images))]
    examples = Examples(np.ascontiguousarray(images), np.concatenate(labels), names)
    if not np.all((examples.labels >= 0) & (examples.labels < release.classes)):
        raise ValueError(f"its {part} labels are not all between 0 and {release.classes - 1}")
    return examples


def _batch(files: dict[str, bytes], release: Release, batch: str) -> tuple[np.ndarray, np.ndarray]:
    if (content := files.get(f"{batch}.bin")) is not None:
        width = release.label_bytes + _PIXELS
        if not content or len(content) % width:
            raise ValueError(f"{batch}.bin is cut short")
        records = np.frombuffer(content, np.uint8).reshape(-1, width)
        return records[:, -_PIXELS:], records[:, release.label_bytes - 1]
    if batch not in files:
        raise ValueError(f"{batch}.bin (or {batch}, in the Python version) is missing")
    pixels, labels = _unpickle(files, batch, "data", f"{release.key_prefix}labels")
    return np.asarray(pixels, np.uint8), np.asarray(labels)


def _class_names(files: dict[str, bytes], release: Release) -> tuple[str, ...]:
    names = [str(label) for label in range(release.classes)]
    if release.names_text in files:
        names = files[release.names_text].decode().split()
    elif release.names_pickle in files:
        (names,) = _unpickle(files, release.names_pickle, f"{release.key_prefix}label_names")
    if len(names) != release.classes:
        raise ValueError(f"it names {len(names)} classes, not {release.classes}")
    return tuple(map(str, names))


class _ArraysOnly(pickle.Unpickler):
    """Builds containers and NumPy arrays, and can call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        match module.replace("._core", ".core"), name:
            case "numpy.core.multiarray", "_reconstruct":
                return lambda *_: np.empty(0, np.uint8)  # the pickled state then fills it
            case "numpy", "ndarray":
                return None  # only ever the first argument of the above
            case "numpy", "dtype":
                return _integer_dtype
            case "_codecs", "encode":  # how Python 3 writes bytes in the old protocols
                return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it would run {module}.{name}, which CIFAR's files never do")


def _integer_dtype(code: str, *_: object) -> np.dtype:
    if np.dtype(code).kind not in "iu":
        raise pickle.UnpicklingError(f"it holds an array of type {code}")
    return np.dtype(code, copy=True)


def _unpickle(files: dict[str, bytes], file: str, *keys: str) -> list[Any]:
    try:
        content = _ArraysOnly(io.BytesIO(files[file]), encoding="latin1").load()
        content = {k.decode() if isinstance(k, bytes) else k: v for k, v in content.items()}
        return [content[key] for key in keys]
    except Exception as error:  # a damaged pickle can raise any type
        raise ValueError(f"{file} is not a CIFAR batch ({error})") from error
