"""`tfds:NAME`: prepared TFDS image data sets, in their original order."""

import difflib
import json
import os
import re
from typing import Any, TypedDict

import numpy as np
from etils import epath
from tqdm import tqdm

from graphprompt.data.examples import Dataset, Examples
from graphprompt.data.locations import existing_path
from graphprompt.data.sources.records import RecordImages, Records
from graphprompt.runtime.errors import TrainingError, UserError, unknown
from graphprompt.runtime.files import is_local

PREFIX = "tfds:"
INDEX_FILE = "graphprompt_index.json"

_SOURCES = {"cars196": "stanford_cars", "imagenet2012": "imagenet"}
_NAME_FEATURES = ("id", "file_name", "image/filename", "filename")
# These store no id, but their examples had the keys 0, 1, 2..., so TFDS's shuffle can be inverted.
_NUMBERED = ("mnist", "fashion_mnist", "kmnist", "emnist")


class Part(TypedDict):
    """A split's examples in their original order; `positions` are those of their records."""

    split: str
    positions: list[int]
    labels: list[int]
    names: list[str]


class Index(TypedDict):
    """The names and labels of a prepared data set.

    It holds all that a run needs except the pixels. It is stored with the data, so that a run can
    start without reading every record.
    """

    source: str
    class_names: list[str]
    image_feature: str
    train: Part
    test: Part | None
    skipped: list[tuple[str, str]]
    missing_test: str | None


def tfds_dataset(name: str, path: str | None) -> Dataset:
    """Reads the data set `name` from the TFDS data folder `path`."""
    root = data_folder(path)
    builder = find_prepared(name, root)
    if builder is None:
        raise _unprepared(name, root, must_exist=path is not None)
    index = read_index(builder)

    def examples(part: Part) -> Examples:
        records, names = Records(builder, part["split"]), part["names"]
        images = RecordImages(records, index["image_feature"], part["positions"], names)
        return Examples(images, np.array(part["labels"]), names)

    return Dataset(
        index["source"],
        tuple(index["class_names"]),
        examples(index["train"]),
        examples(index["test"]) if index["test"] else None,
        [(file, reason) for file, reason in index["skipped"]],
        index["missing_test"],
    )


def data_folder(path: str | os.PathLike[str] | None) -> epath.Path:
    """`path`, or else where TFDS keeps its data."""
    path = path or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    return epath.Path(os.path.expanduser(path))


def builtin_names() -> list[str]:
    """The data sets that TFDS has builders for. Its community list would need the network."""
    import tensorflow_datasets as tfds

    return tfds.list_builders(with_community_datasets=False)


def base_name(name: str) -> str:
    """NAME of NAME[/CONFIG][:VERSION]."""
    match = re.fullmatch(r"([a-zA-Z]\w*)(/\w[\w.-]*)?(:[\d*]+\.[\d*]+\.[\d*]+)?", name, re.ASCII)
    if not match:
        raise UserError(f"{PREFIX}{name} is not of the form {PREFIX}NAME[/CONFIG][:1.2.3].")
    return match[1]


def find_prepared(name: str, root: epath.Path) -> Any:
    """TFDS's read-only builder, if the data is in `root` or `root` is the data set's own folder."""
    from tensorflow_datasets.core import read_only_builder, registered

    base = base_name(name)
    try:
        if (root / "dataset_info.json").exists():
            builder = read_only_builder.builder_from_directory(root)
            return builder if builder.name == base else None
        for folder in (root, root.parent) if root.name == base else (root,):
            if (folder / base).exists():
                return read_only_builder.builder_from_files(name, data_dir=os.fspath(folder))
    except registered.DatasetNotFoundError:
        pass
    except Exception as error:  # TFDS reports damaged metadata in many ways
        raise UserError(f"Cannot read {PREFIX}{name} in {root}: {error}") from error
    return None


def read_index(builder: Any) -> Index:
    """The stored index, or else one made by reading every record."""
    path = epath.Path(builder.data_dir) / INDEX_FILE
    try:
        return json.loads(path.read_text()) if path.exists() else _scan(builder)
    except (UserError, TrainingError):
        raise
    except Exception as error:  # each file format has error types of its own
        raise UserError(f"{builder.data_dir} is damaged: {error}. Prepare it again.") from error


def _unprepared(name: str, root: epath.Path, must_exist: bool) -> UserError:
    if must_exist and is_local(root):
        existing_path(root)
    present = [path.name for path in root.iterdir() if path.is_dir()] if root.is_dir() else []
    base, builtin = base_name(name), builtin_names()
    if base not in builtin and base not in present:
        close = difflib.get_close_matches(base, builtin)
        if not close and not present:
            return UserError(f"{root} holds no data set {base!r}, and TFDS has no builder for it.")
        return unknown("TFDS data set", base, {*close, *present})
    return UserError(
        f"{PREFIX}{name} is not prepared in {root}. Set data.path to the folder that holds it, or "
        f"run `graphprompt prepare CONFIG data.source={PREFIX}{name} --out {root}`. TFDS's own "
        "builders need an extra: pip install 'graphprompt-jax[tfds]'."
    )


def _scan(builder: Any) -> Index:
    import tensorflow_datasets as tfds

    features, splits = builder.info.features, list(builder.info.splits)

    def feature(kind: type, *preferred: str) -> str | None:
        keys = [key for key, value in features.items() if isinstance(value, kind)]
        return next((key for key in (*preferred, *keys) if key in keys), None)

    image, label = feature(tfds.features.Image, "image"), feature(tfds.features.ClassLabel, "label")
    if image is None:
        raise UserError(
            f"{PREFIX}{builder.name} has no image feature, only: {', '.join(features.keys())}."
        )
    name = next((key for key in _NAME_FEATURES if key in features), None)
    ranks = _cub_ranks(epath.Path(builder.data_dir)) if builder.name == "caltech_birds2011" else {}
    first = "train" if "train" in splits else splits[0]
    others = (s for s in ("test", "validation", "val") if s in splits and s != first)
    tests = (_scan_split(builder, split, label, name, ranks) for split in others)
    return Index(
        source="cub" if ranks else _SOURCES.get(builder.name, builder.name),
        class_names=list(features[label].names) if label else [],
        image_feature=image,
        train=_scan_split(builder, first, label, name, ranks),
        test=next((part for part in tests if max(part["labels"], default=-1) >= 0), None),
        skipped=[],
        missing_test=None,
    )


def _scan_split(
    builder: Any, split: str, label: str | None, name: str | None, ranks: dict[str, int]
) -> Part:
    records = Records(builder, split)
    labels: list[int] = []
    keys: list[Any] = []
    for record in tqdm(records, f"indexing {split}", delay=2, disable=None):
        labels.append(record[label].int64_list.value[0] if label else -1)
        if name and record[name].int64_list.value:
            keys.append(record[name].int64_list.value[0])
        elif name:
            keys.append(record[name].bytes_list.value[0].decode(errors="replace"))

    positions = list(range(len(records)))
    if name:
        keys = [_own_name(builder.name, key) for key in keys]
        if ranks and (unlisted := [key for key in keys if key not in ranks]):
            raise UserError(
                f"The images.txt of {builder.data_dir} lacks {len(unlisted):,} of the images, such "
                f"as {unlisted[0]}. Copy the one from CUB_200_2011 into that folder."
            )
        if not builder.info.disable_shuffling:
            positions.sort(key=lambda p: (ranks.get(keys[p], 0), keys[p]))
    elif builder.name in _NUMBERED and not builder.info.disable_shuffling:
        from tensorflow_datasets.core.hashing import Hasher

        positions = np.argsort(sorted(positions, key=Hasher(salt=split).hash_key)).tolist()
    names = [str(keys[p]) if name else f"{split}_{i:05d}" for i, p in enumerate(positions)]
    labels = [labels[p] for p in positions]
    return Part(split=split, positions=positions, labels=labels, names=names)


def _cub_ranks(folder: epath.Path) -> dict[str, int]:
    """Returns each CUB file's position in the official order, or nothing without an images.txt."""
    unpacked = folder.parent.parent.glob("downloads/extracted/*/CUB_200_2011/images.txt")
    for path in (folder / "images.txt", *unpacked):
        if path.exists():
            return {file: rank for rank, file in enumerate(path.read_text().split()[1::2])}
    return {}


def _own_name(dataset: str, key: Any) -> Any:
    """Converts a TFDS key to the image's name in the data set's official layout."""
    if dataset in ("caltech_birds2011", "cats_vs_dogs"):
        return "/".join(key.split("/")[-2:])
    if dataset == "imagenet2012" and key.startswith("n"):
        return f"{key.split('_')[0]}/{key}"
    return f"{key}.jpg" if dataset == "cars196" else key
