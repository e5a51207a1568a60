"""Finds the family that a model's files, or a stored record, belong to."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from promptcal_jax.encoders.checkpoint import CheckpointEncoder
from promptcal_jax.encoders.exported import MANIFEST, load_exported
from promptcal_jax.encoders.family import FAMILIES, explained
from promptcal_jax.encoders.files import ModelFiles
from promptcal_jax.encoders.image_formats import IMAGENET
from promptcal_jax.encoders.joined import JOINED, SEPARATOR, JoinedEncoder
from promptcal_jax.encoders.protocol import Encoder
from promptcal_jax.encoders.vit import WELL_KNOWN, ViTEncoder

_CHECKPOINTS = (".pt", ".pth")


def load_encoder(name_or_folder: str | os.PathLike[str], revision: str | None = None) -> Encoder:
    """Returns a pretrained `Encoder` by name or path. Its `variables()` then loads the weights.

    It reads ViT, DINO, DINOv2, DINOv3, CLIP, SigLIP and ResNet models, without PyTorch. Any other
    architecture raises a `ValueError`.

    Args:
        name_or_folder: A Hugging Face name, a folder in transformers' or timm's layout, one of our
            exports, or a `.pt` or `.pth` file from DINO's or PromptCAL's code. Names joined by "+"
            give one encoder that concatenates their embeddings.
        revision: A repository's branch, tag or commit, or an earlier `Encoder.revision`. Local
            weights that do not match it are refused.

    >>> load_encoder("facebook/dinov2-small").width
    384
    """
    source = os.fspath(name_or_folder)
    if len(sources := split_sources(source)) > 1:
        members = tuple(map(load_encoder, sources, _each(revision, len(sources))))
        formats = [member.image_format or IMAGENET for member in members]
        return JoinedEncoder(members, tuple((own.mean, own.std) for own in formats))
    if source in WELL_KNOWN and not Path(source).is_dir():
        return ViTEncoder(WELL_KNOWN[source], source, revision)
    if (path := Path(source).expanduser()).is_file() and path.suffix in _CHECKPOINTS:
        return CheckpointEncoder.from_file(source, revision)
    if (path / MANIFEST).is_file():
        return load_exported(source, revision)
    files = ModelFiles(source, revision)
    config = files.config
    with explained(files.config_path):
        key = "architecture" if "architecture" in config else "model_type"
        named = [family for family in FAMILIES.values() if family.architectures]
        for family in named:
            if re.fullmatch(family.architectures, config[key]):
                return family(family.read_shape(config), source, revision)
        known = "; ".join(sorted(family.title for family in named))
        raise ValueError(
            f"its {key} is {config[key]!r}, which is none of these: {known}. To find categories "
            "with it, save its embeddings as a .npy file and give that to `graphprompt discover`"
        )


def restore_encoder(
    record: Mapping[str, Any], source: str | None = None, revision: str | None = None
) -> Encoder:
    """Rebuilds an encoder from its `record()`.

    `source` is the name or path of its pretrained weights, and `revision` pins them as in
    `load_encoder`. Without a `source`, the encoder has only its architecture.
    """
    if record.get("family") == JOINED:
        records, statistics = record["members"], record["statistics"]
        origins = (_each(text, len(records)) for text in (source, revision))
        members = tuple(map(restore_encoder, records, *origins))
        return JoinedEncoder(members, tuple((tuple(mean), tuple(std)) for mean, std in statistics))
    fields = {key: tuple(x) if isinstance(x, list) else x for key, x in record.items()}
    name = fields.pop("family", ViTEncoder.family)
    if name not in FAMILIES:
        raise ValueError(f"No family of encoders is named {name!r}. Upgrade graphprompt-jax.")
    return FAMILIES[name](FAMILIES[name].shape_type(**fields), source, revision)


def split_sources(source: str) -> list[str]:
    """Splits a name at each "+", unless the whole name is an existing path."""
    return [source] if Path(source).expanduser().exists() else source.split(SEPARATOR)


def _each(joined: str | None, count: int) -> list[Any]:
    parts: list[Any] = joined.split(SEPARATOR) if joined else [None] * count
    if len(parts) != count:
        raise ValueError(f"{joined!r} must have one part for each of {count} joined encoders.")
    return parts
