"""The files of an export, and writing them so that either all arrive or none do.

export.json holds the format's name and version, the method, the libraries' versions, the
checkpoint's name, the data's fingerprint and each file's checksum. `class_names` names the outputs.
`num_known` counts the known classes, or all clusters of a discovery. `unlabelled_known` lists the
known classes that drew no label, whose clusters count as novel. `preprocessing` describes the
input, and `vit` the encoder of any family.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from etils import epath

from graphprompt.runtime.errors import UserError, check_format
from graphprompt.runtime.files import as_path

FORMAT, FORMAT_VERSION = "graphprompt-export", 1

MANIFEST = "export.json"
CONFIG = "config.yaml"
ORBAX = "orbax"
SAFETENSORS = "weights.safetensors"
PROGRAM = "model.jaxexport"
NOVELTY = "novelty.jaxexport"  # only if the model can flag images that fit no class
EMBEDDING = "embed.jaxexport"  # only if the method defines `embed`

# The manifest comes last: a folder is an export only once it has one.
_ENTRIES = (CONFIG, ORBAX, SAFETENSORS, PROGRAM, NOVELTY, EMBEDDING, MANIFEST)
_STAGING = ".graphprompt-partial"
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


def is_export(path: str | os.PathLike[str]) -> bool:
    """Whether `graphprompt export` wrote this folder."""
    return _manifest(as_path(path)) is not None


def read_manifest(folder: epath.Path) -> dict[str, Any]:
    manifest = _manifest(folder)
    if manifest is None:
        raise UserError(
            f"{folder} is not an export: its {MANIFEST} is missing or damaged. "
            "Give a folder that `graphprompt export RUN --out DIR` wrote."
        )
    check_format(manifest["format_version"], FORMAT_VERSION, f"The export {folder}")
    return manifest


def read_checked(folder: epath.Path, name: str, manifest: dict[str, Any]) -> bytes:
    """Reads a file of the export, and verifies it against the manifest's checksum."""
    file = folder / name
    content = file.read_bytes() if file.exists() else b""
    if checksum(content) != manifest["sha256"][name]:
        raise UserError(f"{file} is missing or damaged. Copy the export again, or export the run.")
    return content


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def check_replaceable(folder: epath.Path) -> None:
    """Refuses any folder but a new or empty one, an export, or the remains of a killed export."""
    if is_export(folder):
        read_manifest(folder)
    else:
        check_unused(folder, "other files than an export")


def check_unused(folder: epath.Path, contents: str = "files already") -> None:
    """Refuses any folder but a new or empty one, or the remains of a killed export."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --out a folder.")
    if any(folder.iterdir()) and (is_export(folder) or not (folder / _STAGING).exists()):
        raise UserError(f"{folder} holds {contents}. Give --out a new folder.")


@contextlib.contextmanager
def staged(folder: epath.Path, entries: Sequence[str] = _ENTRIES) -> Iterator[epath.Path]:
    """Yields a staging folder, and moves its `entries` into `folder` if the block succeeds.

    The staging folder is inside `folder`, because `folder` may be a mount point or hold files that
    the user added.
    """
    staging, is_new = folder / _STAGING, not folder.exists()
    # The staging folder marks the remains of a killed export, so remove the two together.
    if staging.exists():
        if not is_export(folder):
            _remove_entries(folder, entries)
        staging.rmtree()
    try:
        staging.mkdir(parents=True)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error}. Choose another --out.") from None
    try:
        yield staging
    except BaseException:
        with contextlib.suppress(OSError):
            staging.rmtree()
            if is_new:
                folder.rmdir()
        raise
    _remove_entries(folder, entries)
    for name in entries:
        if (staging / name).exists():
            _move(staging / name, folder / name)
    if staging.exists():
        staging.rmtree()


def _manifest(folder: epath.Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        is_ours = manifest["format"] == FORMAT and isinstance(manifest["format_version"], int)
    except (*_ABSENT, ValueError, LookupError, TypeError):  # missing, foreign or damaged
        return None
    return manifest if is_ours else None


def _remove_entries(folder: epath.Path, entries: Sequence[str]) -> None:
    for entry in (folder / name for name in reversed(entries)):
        if entry.is_dir():
            entry.rmtree()
        elif entry.exists():
            entry.unlink()


def _move(source: epath.Path, target: epath.Path) -> None:
    """Moves a file or a folder, one file at a time, since a bucket has no folders to rename."""
    if source.is_dir():
        target.mkdir(exist_ok=True)
        for child in list(source.iterdir()):
            _move(child, target / child.name)
    else:
        source.replace(target)
