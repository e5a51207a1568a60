"""Refuses config keys that a run would ignore, so that no setting is silently lost."""

import warnings
from collections.abc import Iterable, Iterator, Sequence

from graphprompt.config import BaseConfig, Needs, flatten
from graphprompt.config.keys import marks
from graphprompt.config.loading import merged, read_layers
from graphprompt.methods.registry import BUILT_IN, Config, is_idle, method_class
from graphprompt.runtime.errors import UserError


def check_keys_are_read(
    configs: Sequence[BaseConfig], keys: Iterable[str], has_begun: bool = False
) -> None:
    """Refuses keys that the user has set and that none of these configs reads.

    If the work `has_begun`, this only warns, so that the command which began it can still resume
    it.
    """
    problems = list(_problems(configs, list(dict.fromkeys(keys))))
    if problems and not has_begun:
        raise UserError("\n".join(problems))
    for problem in problems:
        warnings.warn(problem, stacklevel=2)


def given_keys(source: str, overrides: Sequence[str]) -> list[str]:
    """The keys that the user has set on purpose.

    These are the overrides, and the keys of a config file written for one method. A file's keys do
    not count if it is a preset, if it has several methods' sections as a run's stored config does,
    or if an override switches the method or an option that other keys depend on.
    """
    own, given = read_layers(source)[-1], merged(read_layers(None, overrides))
    sections = {key.partition(".")[0] for key in own.values}
    switches = {x.key for found in marks(Config).values() for x in found if isinstance(x, Needs)}
    if own.preset or len(sections & {*BUILT_IN}) > 1 or given.keys() & {"method", *switches}:
        return list(given)
    return [*own.values, *given]


def _problems(configs: Sequence[BaseConfig], keys: Sequence[str]) -> Iterator[str]:
    marked, values = marks(type(configs[0])), [flatten(config.model_dump()) for config in configs]
    methods = list(dict.fromkeys(config.method for config in configs))
    for key in keys:
        if all(own.get(key) is None for own in values) and key in marked:
            continue  # setting a key to null is harmless
        if all(is_idle(method, key) for method in methods):
            instead = method_class(methods[0]).instead.get(key)
            remedy = f"Use {instead}." if instead else "Leave it out."
            yield f"method={','.join(methods)} ignores {key}. {remedy}"
            continue
        for need in (mark for mark in marked.get(key, ()) if isinstance(mark, Needs)):
            if all(own[need.key] != need.value for own in values):
                yield (
                    f"{key} has no effect without {need.key}={need.value}. "
                    "Set that too, or leave it out."
                )
