"""Gives a published preset the settings that suit other data, when `data.source` changes."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphprompt.config import list_presets
from graphprompt.config.loading import Layer, merged, read_layers
from graphprompt.config.schema import data_set_of

_OFFLINE = "digits"  # whose presets suit a tiny model, and not a data set


def following_the_data(layers: Sequence[Layer], tuned: Sequence[str]) -> dict[str, Any]:
    """The layers' values, in which a published preset's `tuned` keys suit the final `data.source`.

    They come from that data set's own preset, or else are left to their defaults. What the user's
    files and overrides set stays.
    """
    values, presets = merged(layers), [layer for layer in layers if layer.preset]
    if not presets:
        return values
    method, _, name = str(presets[-1].preset).partition("/")
    own, other = _data_set(merged(presets)), _data_set(values)
    if own in (other, _OFFLINE) or not name.startswith(own):
        return values
    is_published = other != _OFFLINE and f"{method}/{other}" in list_presets()
    theirs = merged(read_layers(f"{method}/{other}")) if is_published else {}
    given = merged(layers[len(presets) :])
    kept = {key: value for key, value in values.items() if key not in tuned or key in given}
    return {key: theirs[key] for key in tuned if key in theirs} | kept


def _data_set(values: Mapping[str, Any]) -> str:
    return data_set_of(str(values.get("data.source")))
