"""Finds a model's files, in a folder or on Hugging Face, all at the same revision."""

import functools
import hashlib
import json
import re
from pathlib import Path
from typing import Any

EXAMPLES = "facebook/dinov2-small, google/siglip-base-patch16-224 or timm/resnet18.a1_in1k"
_ADVICE = (
    "Check the name, log in with `hf auth login` if the model is private, or download it elsewhere "
    f"and give its folder. Names look like {EXAMPLES}."
)
_WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")


class MissingFile(ValueError):
    """The model is known to have no such file. A failed download raises another error."""


class ModelFiles:
    """The files of `source`, a folder or a Hugging Face name. Cached files need no network.

    With `revision`, a repository is read at that revision, and a folder must hold those weights.
    """

    def __init__(self, source: str, revision: str | None = None) -> None:
        self.source, self._asked = source, revision
        path = Path(source).expanduser()
        self.folder = path if path.is_dir() else None
        if not self.folder and (path.exists() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)):
            raise ValueError(
                f"{source!r} is neither a folder nor a Hugging Face name. Give the folder that "
                f"holds config.json and the weights, or a name such as {EXAMPLES}."
            )

    @functools.cached_property
    def config_path(self) -> Path:
        return self._find(("config.json",), self._asked)

    @property
    def config(self) -> dict[str, Any]:
        return read_json(self.config_path)

    @property
    def revision(self) -> str:
        """A repository's commit, or a digest of a folder's weights."""
        if not self.folder:
            return self.config_path.parent.name  # The cache keeps a folder for each commit.
        return "-".join(map(file_digest, self._weight_files()))

    def find(self, *names: str) -> Path:
        """Returns the first of these files that the model has, at the revision of its config."""
        return self._find(names, None if self.folder else self.revision)

    def weights(self) -> list[Path]:
        """The file of weights, or its shards."""
        if self.folder and self._asked:
            check_revision(self.folder, self._asked, self.revision)
        return self._weight_files()

    def _weight_files(self) -> list[Path]:
        path = self.find(*_WEIGHT_FILES)
        if path.suffix != ".json":
            return [path]
        return [self.find(name) for name in sorted({*read_json(path)["weight_map"].values()})]

    def _find(self, names: tuple[str, ...], revision: str | None) -> Path:
        if not self.folder:
            return _download(self.source, names, revision)
        for name in names:
            if (self.folder / name).is_file():
                return self.folder / name
        raise MissingFile(
            f"{self.folder} has no {' or '.join(names)}. Give a folder written by transformers' "
            "save_pretrained, timm's save_for_hf or `hf download NAME --local-dir FOLDER`."
        )


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(f"Cannot read {path}: {error}. Delete it and fetch it again.") from error


def check_revision(place: Path, asked: str | None, found: str) -> None:
    """Refuses local weights that differ from the revision that an earlier run or result used."""
    if asked and asked != found:
        raise ValueError(
            f"The weights in {place} have changed: their revision is {found}, not {asked}. "
            "Put the earlier ones back, or start anew."
        )


def file_digest(path: Path) -> str:
    """The start of a file's SHA-256."""
    if not path.is_file():
        raise MissingFile(f"{path} is missing. Put it back.")
    return _digest(path, path.stat().st_size, path.stat().st_mtime_ns)


@functools.cache
def _digest(path: Path, *_stamp: int) -> str:
    """Hashes a file. `_stamp`, its size and modification time, only serves as the cache's key."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def _download(repository: str, names: tuple[str, ...], revision: str | None) -> Path:
    import huggingface_hub as hub  # Slow to import, and not needed for a folder.

    # The cache answers with a path, with a mark that the Hub has no such file, or with None.
    cached = {
        name: hub.try_to_load_from_cache(repository, name, revision=revision) for name in names
    }
    if path := next((x for x in cached.values() if isinstance(x, str)), None):
        return Path(path)
    for name in [name for name in names if cached[name] is None]:
        try:
            return Path(hub.hf_hub_download(repository, name, revision=revision))
        except hub.errors.GatedRepoError as error:
            raise ValueError(
                f"{repository} is gated. Accept its licence at https://huggingface.co/{repository}"
                ", then log in with `hf auth login` or set HF_TOKEN."
            ) from error
        except Exception as error:  # The types depend on which HTTP library the hub uses.
            if not _is_404(error):
                cause = str(error.__cause__ or error).strip().partition("\n")[0]
                raise ValueError(
                    f"{repository!r} is not a folder, and its {name} could not be downloaded from "
                    f"Hugging Face ({cause}). Check the connection and try again. {_ADVICE}"
                ) from error
    raise MissingFile(
        f"{repository!r} is not a folder, and Hugging Face has no {' or '.join(names)} for it. "
        f"{_ADVICE}"
    )


def _is_404(error: BaseException | None) -> bool:
    """Whether a 404 caused this error.

    Its type does not tell, since the hub raises the same type for a mirror's 404, a busy server and
    offline mode.
    """
    status = getattr(getattr(error, "response", None), "status_code", None)
    return error is not None and (status == 404 or _is_404(error.__cause__))
