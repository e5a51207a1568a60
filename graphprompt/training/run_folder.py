"""A run's folder: its config, its summary of the data, its results, and who may write to it."""

import contextlib
import errno
import json
import os
import uuid
from collections.abc import Iterator
from typing import Any

import filelock
from etils import epath

from graphprompt.config import BaseConfig, dump_config
from graphprompt.runtime.errors import TrainingError, UserError, check_format, is_disk_full
from graphprompt.runtime.files import as_path, is_local, with_retries, write_whole
from graphprompt.runtime.versions import versions

FORMAT_VERSION = 1
DISCOVERY_PLAN = "plan.json"

_COMMITTED = "commit_success.txt"
_OURS = ("config.yaml", "metrics.jsonl", "results.json", "checkpoints", "tensorboard")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path: epath.Path = as_path(path)
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"
        self._token: str | None = None  # set while this process holds the lock

    def __str__(self) -> str:
        return str(self.path)

    def exists(self) -> bool:
        return (self.path / "run.json").exists()

    def check_standalone(self) -> None:
        """Refuses the run inside a discovery, which lacks the split and the final clusters."""
        if (self.path / DISCOVERY_PLAN).exists():
            raise UserError(
                f"{self} is only the training of `discover`. The result is {self.path.parent}: "
                "give that to `predict` or `export`, or open its report.html."
            )

    def has_checkpoint(self) -> bool:
        return bool(self.checkpoint_steps())

    def checkpoint_steps(self) -> list[int]:
        """The steps whose save has finished, newest first.

        Orbax marks a finished save by renaming its folder on a disk, and by adding a file in a
        bucket.
        """

        def is_finished(folder: epath.Path) -> bool:
            # Listing raises if a request fails, whereas `exists` may just return False.
            return is_local(folder) or any(file.name == _COMMITTED for file in folder.iterdir())

        def listed() -> list[int]:
            folders = self.checkpoints.iterdir() if self.checkpoints.exists() else ()
            return [int(x.name) for x in folders if x.name.isdigit() and is_finished(x)]

        return sorted(with_retries(listed, f"list {self.checkpoints}"), reverse=True)

    def manifest(self) -> dict[str, Any]:
        """The format version and the summary of the data."""
        if not self.exists():
            cause = "it has no run.json" if self.path.exists() else "it does not exist"
            raise UserError(
                f"{self} is not a run folder: {cause}. "
                "Give a folder that `graphprompt train` wrote."
            )
        manifest = self._read_json("run.json")
        check_format(manifest["format_version"], FORMAT_VERSION, self)
        return manifest

    def config_file(self) -> epath.Path:
        """The path of the run's config. Refuses a folder that is not a run or lacks the file."""
        self.manifest()
        file = self.path / "config.yaml"
        if not file.exists():
            raise UserError(f"{file} is missing. Restore it, or train into another folder.")
        return file

    def results(self) -> dict[str, Any] | None:
        """The content of results.json, or None until the run has finished."""
        return self._read_json("results.json") if (self.path / "results.json").exists() else None

    def check_writable(self) -> None:
        """Refuses a place where training would overwrite files that are not a run's."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self} is a file. Give --out a folder.")
        if not self.exists() and (taken := [x for x in _OURS if (self.path / x).exists()]):
            raise UserError(
                f"{self} is not a run folder, and training would overwrite its {taken[0]}. "
                "Give --out another folder."
            )

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Locks the folder against other runs. The lock is released however the process ends.

        Buckets and some network drives have no locks that other nodes see, and a marker file would
        outlive a killed run. There the newest run owns the folder, and `check_owner` stops the
        others.
        """
        with contextlib.ExitStack() as held:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                if is_local(self.path):
                    _take_lock(self.path / ".lock", held)
                self._token = uuid.uuid4().hex
                held.callback(setattr, self, "_token", None)
                write_whole(self.path / ".owner", self._token)
            except filelock.Timeout:
                raise UserError(
                    f"Another run is writing to {self}. Stop it, or give --out another folder."
                ) from None
            except OSError as error:
                if is_disk_full(error):  # not a mistake in --out
                    raise
                raise UserError(f"Cannot write to {self}: {error}. Choose another --out.") from None
            yield

    def check_owner(self) -> None:
        owner = self.path / ".owner"
        if self._token and with_retries(owner.read_text, f"read {owner}") != self._token:
            raise TrainingError(f"A newer run has taken over {self}, so this one has stopped.")

    def begin(self, config: BaseConfig, data: dict[str, Any]) -> None:
        manifest = {"format_version": FORMAT_VERSION, "versions": versions(), "data": data}
        self._write_json("run.json", manifest)
        write_whole(self.path / "config.yaml", dump_config(config))

    def finish(self, results: dict[str, Any]) -> None:
        self.check_owner()
        self._write_json("results.json", results)

    def _write_json(self, name: str, value: dict[str, Any]) -> None:
        write_whole(self.path / name, json.dumps(value, indent=2, allow_nan=False) + "\n")

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError as error:
            remedy = "Delete it and train again" if name == "results.json" else "Restore it"
            raise UserError(f"{self.path / name} is damaged ({error}). {remedy}.") from None


def _take_lock(file: epath.Path, held: contextlib.ExitStack) -> None:
    """Locks a file until `held` is closed, if its file system has locks."""
    try:
        held.enter_context(filelock.FileLock(str(file), timeout=0, fallback_to_soft=False))
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
