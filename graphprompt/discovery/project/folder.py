"""The files in the folder that `discover` writes, and the lock that protects them."""

import contextlib
import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pydantic

from graphprompt.discovery.project.record import FORMAT_VERSION, Record
from graphprompt.runtime.errors import UserError, check_format
from graphprompt.runtime.files import as_path, is_local, write_whole
from graphprompt.runtime.versions import versions
from graphprompt.training.run_folder import RunFolder

_FILE_VERSION = 1  # the format of the .npz files, the caches and the training plan
_RECORD = "discovery.json"

_Model = TypeVar("_Model", bound=pydantic.BaseModel)


def is_discovery(path: str | os.PathLike[str]) -> bool:
    """Whether `discover` wrote this folder."""
    return is_local(path) and (as_path(path) / _RECORD).exists()


def digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def array_digest(array: np.ndarray) -> str:
    return digest(np.ascontiguousarray(array).data)


class OutputFolder:
    """The files of one discovery."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not is_local(path):
            raise UserError(f"{path} is not a local path. Give --out a local folder.")
        self.path = Path(as_path(path))
        self.record_file = self.path / _RECORD
        self.store = self.path / "discovery.sqlite"
        self.backup = self.path / "format-1"
        self.assignments = self.path / "assignments.csv"
        self.corrections = self.path / "corrections.csv"
        self.skipped = self.path / "skipped.csv"
        self.embeddings = self.path / "embeddings.npy"
        self.guide = self.path / "frozen-embeddings.npy"
        self.clusters = self.path / "clusters.npz"
        self.questions = self.path / "questions.txt"
        self.report = self.path / "report.html"
        self.edited = self.path / "edited"
        self.cache = self.path / "cache"
        self.run = self.path / "run"
        self._claim = RunFolder(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def check_accepts(self, images: Path | None) -> None:
        """Refuses to write here if that would touch the images or anybody else's files."""
        if images and self.path.resolve().is_relative_to(images.resolve()):
            raise UserError(f"{self} is within the images' folder. Give --out one outside it.")
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self} is a file. Give --out a folder.")
        ours = [x for x in vars(self).values() if isinstance(x, Path) and x != self.path]
        taken = [path.name for path in ours if path.exists()]
        if taken and not self.record_file.exists():
            raise UserError(
                f"{self} was not written by `discover`, which would overwrite its {taken[0]}. "
                "Give --out another folder."
            )

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Locks the folder against other runs, and marks it as a discovery."""
        with self._claim.lock():
            if not self.record_file.exists():
                self.write_record(Record())
            yield

    def record(self) -> Record:
        """Reads discovery.json. In a new folder, returns a record without a result."""
        return self.read_model(self.record_file, Record) or Record()

    def write_record(self, record: Record) -> None:
        stamp = {"format_version": FORMAT_VERSION, "versions": versions()}
        self.write_json(self.record_file, stamp | record.model_dump(exclude_unset=True))

    def read_model(self, file: Path, model: type[_Model]) -> _Model | None:
        """Reads and validates a JSON file. Returns None if it does not exist."""
        try:
            return model.model_validate(stored) if (stored := self.read_json(file)) else None
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            key = ".".join(str(part) for part in first["loc"] if part != "format_1")
            problem = first["msg"].removeprefix("Value error, ")
            raise self._damaged(file, f"{key}: {problem}" if key else problem) from None

    def read_json(self, file: Path) -> dict[str, Any]:
        """Reads a JSON file and checks its format version. Returns {} if it does not exist."""
        if not file.exists():
            return {}
        try:
            stored = json.loads(file.read_bytes())
            version = int(stored["format_version"])
        except (ValueError, KeyError, TypeError):
            raise self._damaged(file, "it is not JSON with a format_version") from None
        check_format(version, FORMAT_VERSION, file)
        return stored

    def write_json(self, file: Path, value: dict[str, Any]) -> None:
        self.write(file, json.dumps({"format_version": _FILE_VERSION, **value}).encode() + b"\n")

    def read_cache(self, file: Path) -> dict[str, np.ndarray]:
        """Reads cached arrays. Empty if the file is missing, damaged or of another version."""
        damage = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
        with contextlib.suppress(*damage), open(file, "rb") as stream:
            arrays = dict(np.load(stream))
            if arrays.pop("format_version") == _FILE_VERSION:
                return arrays
        return {}

    def write_cache(self, file: Path, **arrays: Any) -> None:
        np.savez(content := io.BytesIO(), format_version=_FILE_VERSION, **arrays)
        self.write(file, content.getvalue())

    def write_array(self, file: Path, array: np.ndarray) -> None:
        np.save(content := io.BytesIO(), array)
        self.write(file, content.getvalue())

    def write(self, file: Path, content: bytes) -> None:
        self._claim.check_owner()
        file.parent.mkdir(exist_ok=True)
        try:
            write_whole(as_path(file), content)
        except PermissionError as error:
            program = "a spreadsheet" if file.suffix == ".csv" else "another program"
            raise UserError(
                f"Cannot replace {file} ({error.strerror}). If it is open in {program}, close it "
                "and run again."
            ) from None

    def _damaged(self, file: Path, problem: str) -> UserError:
        return UserError(
            f"{file} is damaged ({problem}). Restore it, or keep your labels by giving --out "
            f"another folder and --labels {self.assignments}."
        )
