"""Writing a data set as TFDS ArrayRecord files: the form that a pod reads from a bucket."""

import contextlib
import importlib.util
import io
import json
import os
import tempfile
import uuid
import warnings
from collections.abc import Iterator
from typing import Any

from etils import epath
from PIL import Image
from tqdm import tqdm

from graphprompt.config.schema import DataConfig
from graphprompt.data.examples import Dataset, Examples, Images, load
from graphprompt.data.images import UnreadableImage
from graphprompt.data.sources import load_dataset
from graphprompt.data.sources import tfds as prepared
from graphprompt.data.sources.records import require_array_record
from graphprompt.data.unreadable import check_most_readable
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import is_local
from graphprompt.runtime.versions import versions

_VERSION = "1.0.0"
_EXAMPLES_PER_SHARD = 5000
_PORTABLE = (b"\xff\xd8", b"\x89PNG")  # JPEG and PNG, which every TFDS reader decodes
_EMPTY_RECORD = "An empty record keeps its place in the order, and runs leave it out."


def prepare(data: DataConfig, out: str | os.PathLike[str]) -> str:
    """Writes the whole of `data.source` under `out`; returns the source to use with that path.

    Order, names and pixels are kept, and so are the published splits and the default input.
    A built-in `tfds:` data set that is not yet in `data.path` is made by TFDS's own builder.
    """
    root = prepared.data_folder(out)
    try:
        if data.source.startswith(prepared.PREFIX):
            name = data.source.removeprefix(prepared.PREFIX)
            if builder := prepared.find_prepared(name, root):
                _store_index(builder)
                return data.source
            builtin = prepared.base_name(name) in prepared.builtin_names()
            if builtin and not prepared.find_prepared(name, prepared.data_folder(data.path)):
                _run_builder(name, root, data.path)
                _store_index(prepared.find_prepared(name, root))
                return data.source
        dataset = load_dataset(data)
        # The prefix keeps TFDS from mistaking this for its built-in data set of the same name.
        name = f"graphprompt_{dataset.name}"
        with _whole_or_nothing(root / name / _VERSION) as folder:
            _write(dataset, name, folder)
    except OSError as error:
        raise UserError(f"Cannot prepare {data.source} in {root}: {error}") from error
    return prepared.PREFIX + name


def _run_builder(name: str, root: epath.Path, manual_dir: str | None) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise UserError(
            f"TFDS's own builder for {name} needs TensorFlow. "
            "Install the extra: pip install 'graphprompt-jax[tfds]'."
        )
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name, data_dir=os.fspath(root), file_format="array_record")
        config = tfds.download.DownloadConfig(manual_dir=manual_dir, try_download_gcs=False)
        builder.download_and_prepare(download_config=config)
    except Exception as error:  # dead links, manual downloads and missing packages, among others
        raise UserError(f"TFDS could not prepare {name}: {error}") from error


def _store_index(builder: Any) -> None:
    path = epath.Path(builder.data_dir) / prepared.INDEX_FILE
    if not path.exists():
        partial = path.with_suffix(".incomplete")
        partial.write_text(_index_text(prepared.read_index(builder)))
        partial.replace(path)


def _index_text(index: prepared.Index) -> str:
    return json.dumps({**index, "versions": versions()})


@contextlib.contextmanager
def _whole_or_nothing(target: epath.Path) -> Iterator[epath.Path]:
    if target.exists():
        raise UserError(
            f"{target} already exists. Train on it with data.source={prepared.PREFIX}"
            f"{target.parent.name} data.path={target.parent.parent}, or remove it, or choose "
            "another folder."
        )
    # A bucket cannot rename a folder. There the metadata, which is written last, marks the data set
    # as complete.
    remote = not is_local(target)
    folder = target if remote else target.parent / f".incomplete-{uuid.uuid4().hex}"
    folder.mkdir(parents=True)
    try:
        yield folder
        if not remote:
            folder.rename(target)
    except BaseException:
        folder.rmtree(missing_ok=True)
        raise


def _write(dataset: Dataset, name: str, folder: epath.Path) -> None:
    import tensorflow_datasets as tfds

    # TFDS keeps class names as stripped lines of text; the index keeps them exactly.
    names = list(dataset.class_names)
    plain = all(n and n.isprintable() and n == n.strip() for n in names)
    if names and plain and len(set(names)) == len(names):
        label = tfds.features.ClassLabel(names=names)
    else:
        label = tfds.features.ClassLabel(num_classes=len(names))
    features = tfds.features.FeaturesDict(
        {
            "image": tfds.features.Image(),
            "label": label,
            "id": tfds.features.Text(),
        }
    )
    identity = tfds.core.DatasetIdentity(name, tfds.core.Version(_VERSION), folder, __name__)
    info = tfds.core.DatasetInfo(builder=identity, features=features)
    info.set_file_format("array_record")
    parts, splits = {}, []
    for split, examples in (("train", dataset.train), ("test", dataset.test)):
        if examples:
            template = tfds.core.ShardedFileTemplate(
                data_dir=folder, dataset_name=name, split=split, filetype_suffix="array_record"
            )
            lengths, size = _write_shards(examples, template)
            splits.append(tfds.core.SplitInfo(split, lengths, size, template))
            parts[split] = prepared.Part(
                split=split,
                positions=list(range(len(examples))),
                labels=examples.labels.tolist(),
                names=list(examples.names),
            )
    index = prepared.Index(
        source=dataset.name,
        class_names=list(dataset.class_names),
        image_feature="image",
        train=parts["train"],
        test=parts.get("test"),
        skipped=list(dataset.skipped),
        missing_test=dataset.missing_test,
    )
    (folder / prepared.INDEX_FILE).write_text(_index_text(index))
    info.set_splits(tfds.core.SplitDict(splits))
    info.write_to_directory(folder)


def _write_shards(examples: Examples, template: Any) -> tuple[list[int], int]:
    """Returns the shards' lengths and their total bytes."""
    require_array_record()
    from array_record.python.array_record_module import ArrayRecordWriter

    everything = range(len(examples))
    shards = [everything[i : i + _EXAMPLES_PER_SHARD] for i in everything[::_EXAMPLES_PER_SHARD]]
    size = unreadable = 0
    progress = tqdm(total=len(examples), desc=f"writing {template.split}", disable=None)
    with progress, tempfile.TemporaryDirectory() as scratch:
        local = epath.Path(scratch) / "shard"  # ArrayRecord's writer may not support buckets
        for shard, path in zip(shards, template.sharded_filepaths(len(shards)), strict=True):
            with contextlib.closing(ArrayRecordWriter(os.fspath(local), "group_size:1")) as writer:
                for index in shard:
                    try:
                        content = _encoded(examples.images, index)
                    except UnreadableImage as error:
                        content, unreadable = b"", unreadable + 1
                        check_most_readable(unreadable, len(examples), str(error))
                        warnings.warn(f"{error} {_EMPTY_RECORD}", stacklevel=1)
                    writer.write(_record(examples, index, content))
                    progress.update()
            size += local.stat().length
            local.copy(path)
    return [len(shard) for shard in shards], size


def _record(examples: Examples, index: int, content: bytes) -> bytes:
    from tensorflow_datasets.proto import tf_example_pb2

    record = tf_example_pb2.Example()
    feature = record.features.feature
    feature["image"].bytes_list.value.append(content)
    feature["label"].int64_list.value.append(int(examples.labels[index]))
    feature["id"].bytes_list.value.append(examples.names[index].encode(errors="replace"))
    return record.SerializeToString()


def _encoded(images: Images, index: int) -> bytes:
    # `load`, below, tells a damaged file from a temporary outage
    with contextlib.suppress(UnreadableImage):
        if hasattr(images, "encoded") and (content := images.encoded(index)).startswith(_PORTABLE):
            return content
    buffer = io.BytesIO()
    Image.fromarray(load(images, index)).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
