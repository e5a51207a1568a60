"""Finding a data set's files from the path that a user gave."""

import difflib
import os
import re
from pathlib import Path

from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import is_local

_LITTER = re.compile(  # system files of desktops, drives, network storage and Lightroom
    r"\..*|(eh)?thumbs\.db|desktop\.ini|icon\r|__macosx|__pycache__|lost\+found|found\.\d+|"
    r"[#@$~_]recycle(\.bin|bin)?|recycler|recycle bin|system volume information|temporary items|"
    r"network trash folder|[#@~](recently-)?snapshots?|@(eadir|tmp|sharebin|transcode|__thumb)|"
    r"_gsdata_|.*\.lrdata",
    re.IGNORECASE | re.DOTALL,
)
_MAX_DEPTH = 3
_MAX_SUBFOLDERS = 50  # a folder with more holds classes, not a nested copy of the data set


def existing_path(path: str | os.PathLike[str]) -> Path:
    """Returns `path` if it exists, and otherwise raises an error that suggests similar paths."""
    if not is_local(path):
        raise UserError(
            f"{path} is not a local path. Only prepared data is read from a bucket: run "
            "`graphprompt prepare` on a local copy, then use data.source=tfds:NAME."
        )
    path = Path(os.path.expanduser(path))
    if os.path.exists(path):
        return path
    missing = next(p for p in (path, *path.parents) if os.path.exists(p.parent))
    try:
        names = sorted(os.listdir(missing.parent))
    except OSError as error:
        raise UserError(f"Cannot reach {path}: {missing.parent}: {error.strerror}.") from error
    close = difflib.get_close_matches(missing.name, names, n=3)
    if close:
        options = (str(missing.parent / name / path.relative_to(missing)) for name in close)
        raise UserError(f"{path} does not exist. Did you mean {' or '.join(options)}?")
    raise UserError(f"{path} does not exist. {missing.parent} holds: {_listing(names)}.")


def find(root: Path, *patterns: str) -> Path | None:
    """The shallowest match of any glob pattern in `root` or up to three folders below it."""
    level = [root]
    for _ in range(_MAX_DEPTH + 1):
        for folder in level:
            for pattern in patterns:
                if match := min(folder.glob(pattern), default=None):
                    return match
        nested = (subfolders(folder) for folder in level)
        level = [
            child
            for folder, children in zip(level, nested, strict=True)
            if folder == root or len(children) <= _MAX_SUBFOLDERS
            for child in children
        ]
    return None


def locate(root: Path, source: str, *patterns: str) -> Path:
    """As `find`, but raises an error that says what was expected if nothing matches."""
    if match := find(root, *patterns):
        return match
    found = _listing(sorted(os.listdir(root))) if root.is_dir() else "a single file"
    raise UserError(
        f"Found no {' or '.join(patterns)} in or below {root}, which holds: {found}. "
        f"Set data.path to the unpacked {source} folder, or to its parent."
    )


def subfolders(folder: Path) -> list[Path]:
    """The folders in `folder`, sorted by name, without hidden and system folders."""
    try:
        with os.scandir(folder) as entries:
            names = [e.name for e in entries if is_folder(e) and not is_litter(e.name)]
    except OSError:
        return []
    return [folder / name for name in sorted(names)]


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or holds a system's deleted files or previews."""
    return bool(_LITTER.fullmatch(name))


def is_folder(entry: os.DirEntry[str]) -> bool:
    """Whether an entry is a folder, or a link to one."""
    try:
        return entry.is_dir()
    except OSError:  # a link to itself, which is then reported as an unreadable file
        return False


def _listing(names: list[str]) -> str:
    return (", ".join(names[:8]) or "nothing") + (", ..." if len(names) > 8 else "")
