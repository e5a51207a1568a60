"""Random access to the records of a prepared TFDS data set, without TensorFlow."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphprompt.data.images import UnreadableImage, decode_image
from graphprompt.runtime.errors import UserError


class Records:
    """`records[i]` maps feature names to the `tf.train.Feature`s of a split's i-th record."""

    def __init__(self, builder: Any, split: str) -> None:
        from tensorflow_datasets.core.decode import DeserializeMethod
        from tensorflow_datasets.proto import tf_example_pb2

        self._parse = tf_example_pb2.Example.FromString
        info = builder.info.splits[split]
        if missing := [path for path in info.filepaths if not path.exists()]:
            raise UserError(f"{missing[0]} is missing. Copy or prepare the data set again.")
        if builder.info.file_format is None or builder.info.file_format.value == "tfrecord":
            self._source: Any = _TFRecords(info.filepaths)
        else:
            raw = DeserializeMethod.RAW_BYTES
            self._source = builder.as_data_source(split, deserialize_method=raw)

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> Any:
        return self._parse(self._source[index]).features.feature


class _TFRecords:
    """TFDS's default format has no index, so this makes one from the records' length fields."""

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

    def __getitem__(self, index: int) -> bytes:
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

    def encoded(self, index: int) -> bytes:
        position = self._positions[index]
        try:
            return self._records[position][self._feature].bytes_list.value[0]
        except Exception as error:  # each file format has error types of its own
            raise UnreadableImage(self._names[index], f"its record is damaged: {error}") from error
