"""Makes an export safe to share: removes local paths, and warns if it holds embeddings."""

import os
from collections.abc import Mapping
from typing import Any

import yaml

from graphprompt.config import BaseConfig, Role, keys_with
from graphprompt.config.keys import fields
from graphprompt.config.schema import is_location
from graphprompt.methods import Config
from graphprompt.runs.prediction import Predictor

OMITTED = "omitted://"


def shareable_config(config: BaseConfig, encoder: Mapping[str, Any] | None) -> str:
    """The config as YAML, without any path or address.

    The locations of the data become null. Other locations become `omitted://N`, since the model
    depends on which of them were set and which were equal. `encoder` is the `Encoder.record()` of
    the model.
    """
    ours, places = fields(Config), dict[str, str]()
    cleared = {*keys_with(config, Role.FREE), *(key for key in ours if key.startswith("data."))}

    def placeholder(place: str) -> str:
        return places.setdefault(place, f"{OMITTED}{len(places) + 1}")

    def omit(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: omit(item) for name, item in value.items()}
        if isinstance(value, list):
            return [omit(item) for item in value]
        if isinstance(value, str) and _is_location(value):
            return placeholder(value)
        return value

    tree = config.model_dump(mode="json")
    for key, field in fields(type(config)).items():
        *sections, name = key.split(".")
        section = tree
        for part in sections:
            section = section[part]
        if key == "model.name" and not is_public(section[name]):
            # A path may itself hold a +, so no part of such a name is kept.
            count = len((encoder or {}).get("members", [None]))
            section[name] = "+".join([placeholder(section[name])] * count)
        elif is_location(field):
            section[name] = None if key in cleared and key in ours else omit(section[name])
        elif key == "model.options" or key not in ours:  # any of a user's own values may be a path
            section[name] = omit(section[name])
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)


def is_public(model: str) -> bool:
    """Whether a model's name is free of local paths and addresses."""
    return not any(map(_is_location, model.split("+")))


def embeddings_notice(predictor: Predictor) -> str | None:
    """A privacy notice if the clusterer may have kept images' embeddings, or else None."""
    if "exemplars" in predictor.variables:
        count = len(predictor.variables["exemplars"])
        return (
            f"The export holds the embeddings of {count:,} of your images, which can reveal what "
            "they show. With promptcal.clusterer=kmeans it would hold only the clusters' centres."
        )
    clusterer = predictor.config.promptcal.clusterer
    if ":" in clusterer and predictor.variables.keys() - {"params"}:
        return (
            f"The export holds all that {clusterer} has fitted, which may include the embeddings "
            "of your images."
        )
    return None


def _is_location(text: str) -> bool:
    return os.path.isabs(text) or text.startswith("~") or "://" in text
