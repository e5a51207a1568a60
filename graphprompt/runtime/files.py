"""Paths that may be in a bucket, and writes that leave a whole file or none."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from etils import epath

from graphprompt.runtime.errors import TrainingError

Result = TypeVar("Result")

_RETRY_SECONDS = (1.0, 4.0, 15.0)


def is_local(path: str | os.PathLike[str]) -> bool:
    return "://" not in str(path)


def as_path(path: str | os.PathLike[str]) -> epath.Path:
    """An absolute path, which Orbax needs."""
    return epath.Path(os.path.abspath(os.path.expanduser(path)) if is_local(path) else path)


def cache_folder() -> Path:
    """`$GRAPHPROMPT_CACHE`, else `graphprompt` in the user's cache folder."""
    default = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "graphprompt")
    return Path(os.environ.get("GRAPHPROMPT_CACHE") or default).expanduser()


def is_special(path: epath.Path) -> bool:
    """Whether a path exists but is no regular file. Reading a pipe or a device might never end."""
    return os.path.exists(path) and not os.path.isfile(path)


def write_whole(path: epath.Path, content: str | bytes) -> None:
    """Replaces a file in one step, so that a crash or a full disk leaves the old one."""
    data = content.encode() if isinstance(content, str) else content
    if not is_local(path):  # an object appears only once it is complete
        path.write_bytes(data)
        return
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def copy_files(source: epath.Path, target: epath.Path) -> None:
    """Copies a folder's files and sub-folders. Either folder may be in a bucket."""
    target.mkdir(parents=True, exist_ok=True)
    for entry in source.iterdir():
        if entry.is_dir():
            copy_files(entry, target / entry.name)
        else:
            entry.copy(target / entry.name, overwrite=True)


def with_retries(
    attempt: Callable[[], Result],
    purpose: str,
    is_passing: Callable[[Exception], bool] = lambda _: True,
) -> Result:
    """Calls `attempt`, and retries it three times over 20 s before raising a `TrainingError`.

    Only errors for which `is_passing` is true, meaning that they may be temporary, are retried.
    """
    for pause in (0, *_RETRY_SECONDS):
        if pause:
            time.sleep(pause)
        try:
            return attempt()
        except Exception as error:  # each file system has error types of its own
            if not is_passing(error):
                raise
            failure = error
    cause = str(failure).partition("\n")[0][:300] or type(failure).__name__
    raise TrainingError(
        f"Could not {purpose} ({cause}). Check access and the connection, and try again: "
        "the same command resumes."
    ) from failure
