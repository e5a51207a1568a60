"""The config of a discovery: a preset, values fitted to the data, then the user's overrides."""

from collections.abc import Iterable

from graphprompt.config import with_values
from graphprompt.data.sources.folder import LABEL_KEYS
from graphprompt.methods import Config, is_idle, load_config, parse_config
from graphprompt.methods.base.discovering.encoder import is_pretrained
from graphprompt.methods.promptcal.task import PromptCALTask
from graphprompt.runtime.errors import UserError

_PRESET = "promptcal/dinov2"
_DEFAULTS = (
    "data.source=folder",
    "data.limit=20000",
    "data.validation_fraction=0.2",
    "promptcal.clusterer=graph",
)
_FIXED = ("method", "data.source", "data.path", "split.", *(f"data.{key}" for key in LABEL_KEYS))


def discovery_config(overrides: Iterable[str], fitted: Iterable[str] = ()) -> Config:
    """Builds the config, and refuses overrides that `discover` would ignore or cannot honour."""
    overrides = list(overrides)
    config = load_config(_PRESET, [*_DEFAULTS, *fitted, *overrides, "train.report=false"])
    for key in (override.partition("=")[0].strip() for override in overrides):
        if key.startswith(_FIXED) or is_idle(config.method, key):
            is_epochs = key == "train.epochs"
            hint = " Set promptcal.stage1_epochs and stage2_epochs." if is_epochs else ""
            raise UserError(f"`discover` does not use {key}. Leave it out.{hint}")
    if not is_pretrained(config):
        raise UserError("`discover` starts from a pretrained model. Choose one for model.name.")
    if config.model.init_from not in (None, config.model.name):
        raise UserError("`discover` cannot start from a run. Give its export as model.name.")
    PromptCALTask.check(config)  # refuses a misspelt part before any image is read
    return config


def regrouping_config(stored: str) -> Config:
    """Parses a record's config. The first release named no clusterer, which now means "graph"."""
    config = parse_config(stored, "the discovery's record")
    is_named = "clusterer" in config.promptcal.model_fields_set
    return config if is_named else with_values(config, "promptcal", clusterer="graph")
