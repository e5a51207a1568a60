"""The keys that a run ignores, because of its method or of another key's value."""

import warnings
from collections.abc import Iterable, Sequence

from graphprompt.config.loading import flatten
from graphprompt.config.schema import Config

_DISCOVERING = ("promptcal.", "split.protocol", "split.setting", "split.known_fraction")
_CLASSIFYING = ("gcr.", "train.label_smoothing", "train.mixup", "train.cutmix")
_IDLE = {
    "gcr": (*_DISCOVERING, "mae."),
    "mae": ("promptcal.", "split.", *_CLASSIFYING),
    "promptcal": ("mae.", "train.epochs", "model.init_from", "data.sample", *_CLASSIFYING),
}
# Keys that are read only where another key has this value.
_NEEDS = {
    "data.samples_per_class": ("data.sampler", "class_balanced"),
    "gcr.confidence": ("gcr.unlabelled", "confident"),
    "gcr.memory_size": ("gcr.unlabelled", "semiag"),
    "gcr.neighbours": ("gcr.unlabelled", "semiag"),
    "gcr.quantile": ("gcr.unlabelled", "semiag"),
    "optimizer.beta2": ("optimizer.name", "adamw"),
    "optimizer.milestones": ("optimizer.schedule", "step"),
    "optimizer.step_factor": ("optimizer.schedule", "step"),
    "promptcal.diffusion_steps": ("promptcal.affinity", "semiag"),
    "promptcal.quantile": ("promptcal.affinity", "semiag"),
    "promptcal.ranking_top": ("promptcal.affinity", "ranking"),
}


def is_idle(method: str, key: str) -> bool:
    """Whether this method ignores the key."""
    return key.startswith(_IDLE[method])


def warn_of_idle_keys(configs: Sequence[Config], keys: Iterable[str]) -> None:
    """Warns if the user has set keys that none of these configs, all of one method, reads."""
    method, keys = configs[0].method, list(keys)
    if idle := [key for key in keys if is_idle(method, key)]:
        is_length = "train.epochs" in idle
        hint = " Use promptcal.stage1_epochs and promptcal.stage2_epochs." if is_length else ""
        warnings.warn(f"method={method} ignores {', '.join(idle)}.{hint}", stacklevel=2)
    for key in (key for key in keys if key in _NEEDS and key not in idle):
        switch, value = _NEEDS[key]
        if all(flatten(config.model_dump())[switch] != value for config in configs):
            warnings.warn(f"{key} has no effect without {switch}={value}.", stacklevel=2)
