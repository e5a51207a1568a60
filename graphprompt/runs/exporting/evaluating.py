"""Scores the labels that an export gives, on its run's data or on other labelled images."""

import contextlib
import functools
import json
import os
import shlex
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphprompt import data
from graphprompt.config import changed_keys
from graphprompt.data.sources.folder import LABEL_KEYS
from graphprompt.data.unreadable import left_out, readable_mask
from graphprompt.methods import Config, method_class, parse_config
from graphprompt.methods.base.classifying.task import fingerprint
from graphprompt.methods.base.discovering.method import DiscoveryMethod
from graphprompt.methods.base.discovering.scores import accuracies
from graphprompt.runs.exporting import folder
from graphprompt.runs.exporting.loading import load_export
from graphprompt.runs.listing import Listing, Outputs, Part, parts_of, unseen
from graphprompt.runtime.devices import warn_of_skipped
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import as_path
from graphprompt.training.task import count_unreadable

_CHANGEABLE = tuple(f"data.{key}" for key in ("source", "path", *LABEL_KEYS, "test_limit"))


class _Scope(NamedTuple):
    """The parts to list, and the one part that is scored. `class_names` has known classes first."""

    parts: list[Part]
    scored: Part
    class_names: Sequence[str]
    num_known: int
    description: str


def evaluate_export(
    path: str | os.PathLike[str],
    overrides: Iterable[str] = (),
    out: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Scores an export by running its stored program. With `out`, lists every image there."""
    root = as_path(path)
    manifest = folder.read_manifest(root)
    text = folder.read_checked(root, folder.CONFIG, manifest)
    stored, config = (parse_config(text, str(root / folder.CONFIG), x) for x in ((), overrides))
    if fixed := [key for key in changed_keys(stored, config) if key not in _CHANGEABLE]:
        raise UserError(
            f"{fixed[0]} is fixed in an export. `evaluate` can change {', '.join(_CHANGEABLE)}."
        )
    listing = Listing(out) if out else None
    has_runs_labels = stored.data.source == config.data.source and not any(
        getattr(stored.data, key) != getattr(config.data, key) for key in LABEL_KEYS
    )
    model, dataset = load_export(path), data.load_dataset(config.data, has_begun=has_runs_labels)
    warn_of_skipped(dataset.skipped)
    finds_clusters = issubclass(method_class(config.method), DiscoveryMethod)
    scope, identity = None, None
    with contextlib.suppress(UserError):  # if the run's split fails, this is other data
        scope, identity = (_discovery if finds_clusters else _classification)(dataset, config)
    # Exports of the first release have no fingerprint, so their data is recognised by its path.
    is_in_place = (config.data.source, config.data.path) == (stored.data.source, stored.data.path)
    if not scope or manifest.get("fingerprint", identity if is_in_place else None) != identity:
        scope = _other_data(dataset, config, model.class_names, manifest, finds_clusters)

    @functools.cache
    def labelled(examples: data.Examples) -> tuple[np.ndarray, list[str]]:
        """Returns a mask of the readable images, and the labels predicted for them."""
        readable = readable_mask(examples, config.data.threads)
        warn_of_skipped(left_out(examples, readable))
        return readable, model(examples.take(readable)).labels

    def outputs(part: Part) -> Outputs:
        readable, labels = labelled(part.examples)
        part = part.take(readable)
        return Outputs(part, labels, model.embed(part.examples) if model.embeds else None)

    readable, predicted = labelled(scope.scored.examples)
    truth = np.where(scope.scored.examples.labels < 0, scope.scored.truth, -1)[readable]
    labels = np.array(predicted)
    if finds_clusters:
        metrics = accuracies(truth, np.unique(labels, return_inverse=True)[1], scope.num_known)
        metrics |= {"num_classes": len(model.class_names), "matching": "joint"}
    else:
        metrics = {"accuracy": float((labels == np.array(scope.class_names)[truth]).mean())}
    if listing:
        listing.write(scope.parts, outputs, scope.class_names, scope.num_known)
    checkpoint = {"checkpoint": name} if (name := manifest["checkpoint"]) else {}
    return {**metrics, **count_unreadable([readable]), "split": scope.description, **checkpoint}


def _classification(dataset: data.Dataset, config: Config) -> tuple[_Scope, str]:
    """A classifier's split, and its fingerprint."""
    fraction, is_mixed = config.split.labelled_fraction, config.gcr.unlabelled != "drop"
    split = data.classification_split(dataset, config.data, fraction, is_mixed)
    parts, names = parts_of(split), dataset.class_names
    description = f"{split.test_name}, {len(split.test):,} images"
    return _Scope(parts, parts[-1], names, len(names), description), fingerprint(split.train)


def _discovery(dataset: data.Dataset, config: Config) -> tuple[_Scope, str]:
    """A category-discovery split, and its fingerprint."""
    split = data.discovery_split(dataset, config.data, config.split)
    parts, is_inductive = parts_of(split), config.split.protocol == "inductive"
    scored = "test images" if is_inductive else "unlabelled training images"
    description = f"{scored} ({split.description})"
    part = parts[-1] if is_inductive else parts[0]
    return _Scope(parts, part, split.class_names, split.num_known, description), split.fingerprint


def _other_data(
    dataset: data.Dataset,
    config: Config,
    outputs: Sequence[str],
    manifest: dict[str, Any],
    finds_clusters: bool,
) -> _Scope:
    """The scope for data other than the run's: its test part, or else every labelled image.

    Classes are matched by name.
    """
    images = dataset.test or dataset.train
    rows = np.flatnonzero(images.labels >= 0)
    if not len(rows):
        raise UserError("No image has a label to score. Give class folders, or data.labels=FILE.")
    rows = np.random.default_rng(0).permutation(rows)[: config.data.test_limit]
    images = images.take(np.sort(rows))
    known = {*outputs[: manifest["num_known"]]}
    names = sorted(dataset.class_names, key=lambda name: name not in known)
    places = np.array([names.index(name) for name in dataset.class_names])
    part, count = unseen("test", images.with_labels(places[images.labels])), len(known & {*names})
    if not finds_clusters and (foreign := np.unique(part.truth[part.truth >= count])).size:
        lacking = json.dumps(
            [*config.data.no_label, *(names[x] for x in foreign)], ensure_ascii=False
        )
        raise UserError(
            f"The model has no class {names[foreign[0]]!r}. Name the classes as it does, such as "
            f"{outputs[0]!r}. To leave a folder's other classes out of the score, add "
            f"{shlex.quote(f'data.no_label={lacking}')}."
        )
    kind = "test" if dataset.test else "labelled"
    caveat = "other data than the run's, which may include images that it saw"
    return _Scope([part], part, names, count, f"{len(images):,} {kind} images of {caveat}")
