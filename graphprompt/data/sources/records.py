"""Random access to the records of a prepared TFDS data set, without TensorFlow."""

import contextlib
import copy
import functools
import importlib.util
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from graphprompt.data.examples import Loader
from graphprompt.data.images import UnreadableImage, decode_image
from graphprompt.runtime.errors import TrainingError, UserError
from graphprompt.runtime.files import with_retries

# ArrayRecord raises one type for all errors. These messages mean a damaged file, and any other a
# storage failure.
_DAMAGE = re.compile(r"(Corrupted|Truncated) Riegeli|should be at least 64KB")
_SCANNED_AT_ONCE, _REQUESTS_AT_ONCE = 256, 32


class Records:
    """A split's records. Each maps feature names to `tf.train.Feature`s."""

    def __init__(self, builder: Any, split: str) -> None:
        from tensorflow_datasets.core.decode import DeserializeMethod

        info = builder.info.splits[split]
        self._folder = builder.data_dir
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            present = list(pool.map(lambda path: path.exists(), info.filepaths))
        if not all(present):
            missing = info.filepaths[present.index(False)]
            raise UserError(f"{missing} is missing. Copy or prepare the data set again.")
        if builder.info.file_format is None or builder.info.file_format.value == "tfrecord":
            self._source: Any = _TFRecords(info.filepaths)
        else:
            require_array_record()
            raw = DeserializeMethod.RAW_BYTES
            self._source = builder.as_data_source(split, deserialize_method=raw).data_source
            _allow_many_open_files()

    def __len__(self) -> int:
        return len(self._source)

    def __iter__(self) -> Iterator[Any]:
        for first in range(0, len(self), _SCANNED_AT_ONCE):
            yield from self.read(range(len(self))[first : first + _SCANNED_AT_ONCE])

    def read(self, positions: Sequence[int]) -> list[Any]:
        """Fetches these records together. If the storage keeps failing, it stops the run."""
        from tensorflow_datasets.proto import tf_example_pb2

        def fetch() -> Sequence[bytes]:
            try:
                return self._source.__getitems__(positions) if positions else []
            except Exception as error:
                # a reader stays broken after a failure; a copy opens its files again
                if _is_passing(error):
                    self._source = copy.copy(self._source)
                raise

        records = with_retries(fetch, f"read the records in {self._folder}", _is_passing)
        return [tf_example_pb2.Example.FromString(x).features.feature for x in records]


def require_array_record() -> None:
    if importlib.util.find_spec("array_record") is None:
        raise UserError(
            "Prepared data needs the array-record package, which has no build for Windows. "
            "Use WSL, or train on the images in their original form."
        )


def _is_passing(error: Exception) -> bool:
    return not _DAMAGE.search(str(error))


def _allow_many_open_files() -> None:
    """Lifts the usual limit of 1,024 open files. Each shard in a bucket takes three descriptors.

    Shards stay open, since a shuffled batch touches so many that closing any would mean reading its
    index again.
    """
    # Windows has no limit, and macOS refuses its own hard limit
    with contextlib.suppress(ImportError, ValueError):
        import resource

        highest = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (highest, highest))


class _TFRecords:
    """Random access to TFRecord files.

    TFDS's default format has no index, so this makes one from the records' length fields.
    """

    def __init__(self, paths: Sequence[Any]) -> None:
        self._spans = []
        for path in paths:
            with path.open("rb") as file:
                while header := file.read(12):  # the length and its checksum
                    length = int.from_bytes(header[:8], "little")
                    self._spans.append((path, file.tell(), length))
                    file.seek(length + 4, os.SEEK_CUR)

    def __len__(self) -> int:
        return len(self._spans)

    def __getitems__(self, indices: Sequence[int]) -> list[bytes]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(self._read, indices))

    def _read(self, index: int) -> bytes:
        path, offset, length = self._spans[index]
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)


class RecordImages:
    """One image feature, decoded by Pillow: TFDS would give CMYK and RGBA four channels."""

    def __init__(
        self, records: Records, feature: str, positions: Sequence[int], names: Sequence[str]
    ) -> None:
        self._records, self._feature = records, feature
        self._positions, self._names = positions, names

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.load(index, None)

    def load(self, index: int, side: int | None) -> np.ndarray:
        return decode_image(self.encoded(index), self._names[index], side)

    def loaders(self, indices: Sequence[int]) -> list[Loader]:
        try:
            contents = self._fetch(indices)
        except UnreadableImage:  # load them one at a time, to find the damaged record
            return [functools.partial(self.load, index) for index in indices]
        names = (self._names[index] for index in indices)
        return [functools.partial(decode_image, *x) for x in zip(contents, names, strict=True)]

    def encoded(self, index: int) -> bytes:
        return self._fetch([index])[0]

    def _fetch(self, indices: Sequence[int]) -> list[bytes]:
        positions = [self._positions[index] for index in indices]
        try:
            found = [x[self._feature].bytes_list.value[0] for x in self._records.read(positions)]
        except TrainingError:
            raise
        except Exception as error:  # the reader and the parser have error types of their own
            name = self._names[indices[0]]
            raise UnreadableImage(name, f"its record is damaged: {error}") from error
        if not all(found):
            name = self._names[indices[found.index(b"")]]
            raise UnreadableImage(name, "it was unreadable when the data was prepared")
        return found
