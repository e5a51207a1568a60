"""Finds the pretrained encoder that `model.name` names, and its preprocessing and weights."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

import jax

from graphprompt import data
from graphprompt.config import BaseConfig, with_values
from graphprompt.data.images import FileImages, UnreadableImage
from graphprompt.runtime.devices import say
from graphprompt.runtime.errors import UserError, as_user_error
from graphprompt.training.task import DataSummary, Tree
from promptcal_jax import Encoder, load_encoder, restore_encoder

_MANY_ELONGATED = 0.1
_SAMPLE = 1000  # images whose headers are read


def load_named(config: BaseConfig, revision: str | None = None) -> Encoder:
    """Finds the encoder. Its weights are not loaded yet."""
    if config.model.options:
        raise UserError(
            f"{config.model.name} is pretrained and takes no options. Set model.options=null."
        )
    with as_user_error():
        return load_encoder(config.model.name, revision)


def pretrained_pipeline(
    dataset: data.Dataset, config: BaseConfig, stored: data.Preprocessing | None = None
) -> tuple[data.Preprocessing, data.Augment]:
    """The preprocessing and augmentation for a pretrained encoder, or those of a `stored` run.

    If a folder has many long, thin images, all are padded to squares instead of cropped.
    """
    if stored:
        return data.pipeline(dataset, config.data, pretrained=stored, stored=stored)
    with as_user_error():
        own = load_named(config).image_format
        assert own
        wanted = data.Preprocessing(
            own.size,
            own.mean,
            own.std,
            own.resize,
            own.interpolation,
            "stretch" if own.stretch else "pad" if own.pad else "crop",
        )
    if (
        not (config.data.fit or wanted.fit != "crop")
        and (fraction := _elongated_fraction(dataset)) >= _MANY_ELONGATED
    ):
        say(
            f"{fraction:.0%} of the images are at least twice as long as wide, so all are padded "
            "to squares; data.fit=crop takes their centres instead"
        )
        config = with_values(config, "data", fit="pad")
    return data.pipeline(dataset, config.data, pretrained=wanted)


def _elongated_fraction(dataset: data.Dataset) -> float:
    """The fraction of a user's images that a centre crop would cut to half or less."""
    images, ratios = dataset.train.images, []
    if dataset.name == "folder" and isinstance(images, FileImages):
        for index in range(0, len(images), len(images) // _SAMPLE + 1):
            with contextlib.suppress(UnreadableImage):
                ratios.append(images.aspect_ratio(index))
    return sum(ratio >= 2 for ratio in ratios) / max(len(ratios), 1)


def identity(encoder: Encoder) -> dict[str, Any]:
    """The `encoder` and `revision` fields of a `DataSummary`, in the form that JSON restores."""
    with as_user_error():
        return {"encoder": json.loads(json.dumps(encoder.record())), "revision": encoder.revision}


def stored_identity(summary: DataSummary) -> dict[str, Any]:
    return {"encoder": summary.encoder, "revision": summary.revision}


def check_same_encoder(
    config: BaseConfig, ours: DataSummary, theirs: DataSummary, source: str
) -> None:
    """Refuses weights from a run in which `model.name` had another architecture or image size.

    `source` names that run in the message.
    """
    if not (ours.encoder and theirs.encoder):
        return
    if restore_encoder(ours.encoder) != restore_encoder(theirs.encoder):
        raise UserError(
            f"{source} trained {config.model.name} with another architecture than its files now "
            "describe. Train it again."
        )
    side = theirs.preprocessing.image_size
    if side != ours.preprocessing.image_size and not config.data.image_size:
        raise UserError(
            f"{source} was trained at {side} px. Set data.image_size={side} to keep that, or "
            f"{ours.preprocessing.image_size} to change it."
        )


def backbone_variables(encoder: Encoder) -> Tree:
    """Loads the encoder's weights, for a model that keeps them under "backbone"."""
    with as_user_error():
        return {kind: {"backbone": tree} for kind, tree in encoder.variables().items()}


def say_what_trains(
    trainable: Mapping[str, Any], frozen: Mapping[str, Any], remark: str = ""
) -> None:
    """Prints how many parameters train, and in which parts. Shapes may stand in for arrays."""
    trained, fixed = (sum(x.size for x in jax.tree.leaves(tree)) for tree in (trainable, frozen))
    parts = list(trainable.get("backbone", ())) if fixed else ["the whole backbone"]
    parts = sorted(parts, key=lambda name: (len(name), name))
    parts += [name.replace("_", " ") for name in trainable if name != "backbone"]
    say(f"training {trained:,} of {trained + fixed:,} parameters: {', '.join(parts)}{remark}")
