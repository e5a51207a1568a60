"""`discover`: cluster frozen features, train, and keep whichever does better."""

import contextlib
import os
import tempfile
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path

from numpy.typing import ArrayLike

from graphprompt.data.labels import LabelOptions
from graphprompt.discovery import candidates
from graphprompt.discovery.counting import ClassCount, Classes
from graphprompt.discovery.grouping import Grouping
from graphprompt.discovery.inputs import LabelSource, read_inputs, resolve_images
from graphprompt.discovery.labels import NewLabels, understood
from graphprompt.discovery.output import OutputFolder
from graphprompt.discovery.project.contents import FileNotes
from graphprompt.discovery.project.migration import open_store
from graphprompt.discovery.result import Discovery
from graphprompt.discovery.settings import discovery_config
from graphprompt.discovery.training import Training
from graphprompt.runtime.devices import say
from graphprompt.runtime.errors import UserError


def discover(
    images: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | ArrayLike,
    *,
    labels: LabelSource = None,
    classes: Classes = None,
    train: bool = True,
    retrain: bool = False,
    trained_classes: bool = False,
    out: str | os.PathLike[str] | None = None,
    overrides: Iterable[str] = (),
    path_column: str | int | None = None,
    label_column: str | int | None = None,
    label_level: int | None = None,
    no_label: str | int | Iterable[str | int] = (),
    keep_label: str | int | Iterable[str | int] = (),
    path_prefix: str | None = None,
    where: str | Iterable[str] = (),
) -> Discovery:
    """Sorts images into the classes that their labels name, and into novel ones.

    Args:
        images: A folder, a list of files, or ready-made [n, d] embeddings, also as a .npy file.
        labels: A label file, or "none"; by default the sub-folders' names. For a list of files or
            embeddings, also a name or None for each.
        classes: Known and novel classes together, or "auto" to estimate that. By default it is as
            in the last call with this `out`, or else "auto".
        train: Whether to train PromptCAL after clustering the frozen model's features.
        retrain: Whether to replace the model that `out` holds, if the labels, the images or the
            settings have changed since it was trained.
        trained_classes: Whether the trained model also finds the classes, and does not only move
            the borders between the frozen model's. That gains more on average, but can lose.
        out: A folder for the result, the report and the cache. Without one nothing is kept.
        overrides: Config values on top of promptcal/dinov2, such as "data.image_size=112".
        path_column: The label file's column of images, by name or by number from 1.
        label_column: Its column of labels.
        label_level: Which folder below `images` is the class; 1 by default.
        no_label: Cells or folder names that mean unlabelled.
        keep_label: Those that are classes exactly as written, such as "NA". With "*", no
            spellings are joined and no lists are refused.
        path_prefix: The folders that the label file's paths lack, or have in front.
        where: Conditions such as "status=done", which a row must meet to give a label.

    `out` remembers the label file and these options for the next call. An empty text forgets one.
    """
    if (retrain or trained_classes) and not train:
        other = "--retrain" if retrain else "--trained-classes"
        raise UserError(f"{other} and --no-train contradict each other. Leave one out.")
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    config, resolved = discovery_config(overrides), resolve_images(images)
    if classes is None and config.promptcal.num_classes != "given":
        classes = config.promptcal.num_classes
    if not (label_level is None or (isinstance(label_level, Integral) and label_level > 0)):
        raise UserError(f"--label-level must be a whole number from 1 up, not {label_level!r}.")
    path, label = (None if name is None else str(name) for name in (path_column, label_column))
    level, lists = label_level and int(label_level), (_texts(no_label), _texts(keep_label))
    options = LabelOptions(path, label, level, *lists, path_prefix, _texts(where))
    with contextlib.ExitStack() as stack:
        folder = OutputFolder(out or stack.enter_context(tempfile.TemporaryDirectory()))
        folder.check_accepts(resolved if out and isinstance(resolved, Path) else None)
        count, notes = ClassCount.of(classes, folder.record()), FileNotes(folder)
        inputs = read_inputs(resolved, labels, options, folder, notes)
        if not folder.assignments.exists():  # or else edits may change the verdict
            count.check(inputs.labels)
        stack.enter_context(folder.claim())
        store, root = open_store(folder), inputs.root
        training = Training(folder, root, overrides, retrain) if train and root else None
        new = NewLabels(store, inputs, notes)
        count.check(new.preview.marks(new.images).labels)
        say(f"images: {len(inputs.labels):,}")
        for heading, fact in understood(new.preview, new.images, inputs).items():
            say(f"{heading.lower()}: {fact}")
        new.warn_about_surprises()
        if new.files:
            frozen = candidates.embed_frozen(new.files, inputs, config, folder, bool(out))
        else:
            frozen = candidates.ready_made(inputs)
        new.save()
        grouping = Grouping(store, new.sheets, new.images, config, inputs, classes, bool(out))
        if training:
            is_guided = config.promptcal.clusterer == "graph" and not trained_classes
            return _train_and_cluster(grouping, frozen, training, is_guided)
        return grouping.cluster_and_write(frozen)


def _train_and_cluster(
    grouping: Grouping, frozen: candidates.Candidate, training: Training, is_guided: bool
) -> Discovery:
    """Writes the frozen model's result, trains if that can be judged, and writes the better one."""
    assert frozen.images
    assert frozen.backbone
    if training.is_finished():
        say("reusing the trained model; to train on the current labels, add --retrain")
    else:
        found, labels = grouping.cluster_and_write(frozen), grouping.labels(frozen)
        if obstacle := training.obstacle(labels):
            say(f"not training: {obstacle}")
            return found
        training.train(frozen.images, labels, len(found.class_names), frozen.backbone)
    trained = candidates.embed_trained(frozen, training, grouping.store.folder)
    if is_guided:  # training's losses come from whole classes that it splits or merges
        trained = trained._replace(guide=frozen.points)
    found = grouping.cluster_and_write(frozen, (trained, training))
    if is_guided and found.kept == "trained":
        say("to let the trained model find the classes too, which can gain more: --trained-classes")
    return found


def _texts(given: str | int | Iterable[str | int] | None) -> tuple[str, ...]:
    values = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    return tuple(str(value) for value in values if value is not None)
