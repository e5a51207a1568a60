"""Adapts a published preset's data-specific values when the user changes `data.source`."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphprompt.config import list_presets
from graphprompt.config.loading import Layer, merged, read_layers
from graphprompt.config.schema import data_set_of

_OFFLINE = "digits"  # its presets are tuned to a tiny model, not to a data set


def following_the_data(layers: Sequence[Layer], data_keys: Sequence[str]) -> dict[str, Any]:
    """Merges the layers, and adapts a published preset's `data_keys` to the final `data.source`.

    Those keys take their values from the new data set's own preset, or their defaults if it has
    none. Values from the user's files and overrides are kept.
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
    kept = {key: value for key, value in values.items() if key not in data_keys or key in given}
    return {key: theirs[key] for key in data_keys if key in theirs} | kept


def _data_set(values: Mapping[str, Any]) -> str:
    return data_set_of(str(values.get("data.source")))
