"""Fetching a published file into the cache, whole or not at all."""

import hashlib
import http.client
import os
import shutil
import tempfile
import urllib.request
from pathlib import Path
from typing import BinaryIO

from tqdm import tqdm

from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import cache_folder


def download(url: str, sha256: str) -> Path:
    """Returns the cached copy of `url`. It is downloaded first if no copy has this checksum."""
    target = cache_folder() / "datasets" / url.rsplit("/", 1)[-1]
    try:
        if not _matches(target, sha256):
            target.parent.mkdir(parents=True, exist_ok=True)
            # The file has no name until it is whole, so even a killed process leaves nothing.
            with tempfile.TemporaryFile(dir=target.parent) as received:
                _fetch(url, received)
                received.seek(0)
                if hashlib.file_digest(received, "sha256").hexdigest() != sha256:
                    raise OSError("the file is incomplete or has the wrong checksum")
                received.seek(0)
                _publish(received, target)
    except (OSError, http.client.HTTPException) as error:
        raise UserError(
            f"Could not download {url} to {target.parent}: {error}. "
            "Try again, or fetch the file yourself and set data.path to it."
        ) from error
    return target


def _matches(path: Path, sha256: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _fetch(url: str, file: BinaryIO) -> None:
    with urllib.request.urlopen(url, timeout=30) as response:
        name, size = url.rsplit("/", 1)[-1], response.length
        with tqdm(total=size, desc=name, unit="B", unit_scale=True) as progress:
            while chunk := response.read(2**16):
                progress.update(file.write(chunk))


def _publish(file: BinaryIO, target: Path) -> None:
    """Copies the file and renames it into place, so that no other process sees a partial file."""
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        with open(Path(folder, target.name), "wb") as copy:
            shutil.copyfileobj(file, copy)
        os.replace(copy.name, target)
