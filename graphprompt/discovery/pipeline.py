"""`discover`: cluster frozen features, train, and keep whichever does better."""

import contextlib
import os
import tempfile
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path

from numpy.typing import ArrayLike

from graphprompt.data.labels import LabelOptions
from graphprompt.discovery.cluster_step import ClusterStep
from graphprompt.discovery.features import candidates
from graphprompt.discovery.features.training import Training
from graphprompt.discovery.fitting.cluster_model import accepts_guide, discovery_clusterer
from graphprompt.discovery.fitting.counting import ClassCount, Classes
from graphprompt.discovery.given_labels import NewLabels, understood
from graphprompt.discovery.inputs import LabelSource, read_inputs, resolve_images
from graphprompt.discovery.project.contents import FileNotes
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.project.migration import open_store
from graphprompt.discovery.result import Discovery
from graphprompt.discovery.settings import discovery_config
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
    """Sorts images into the classes that their labels name, and into novel classes.

    It clusters the embeddings of a frozen pretrained model, then trains PromptCAL with some labels
    held out, and keeps the trained or the frozen model. Ready-made embeddings are only clustered.

    Args:
        images: A folder, a list of files, or ready-made [n, d] embeddings, as an array or a .npy
            file. The images are never written to.
        labels: A label file, or "none" for no labels. By default an image's label is the name of
            its sub-folder. For a list of files or embeddings, also a list with a name or None for
            each.
        classes: The number of known and novel classes together, or "auto" to estimate it. The
            default is the value of the last call with this `out`, or else "auto".
        train: Whether to train after clustering the frozen model's embeddings. Training is skipped
            unless there are 16 images, two labelled classes and four labels to hold out.
        retrain: Whether to train again if the labels, the images or the settings have changed since
            the model in `out` was trained. By default that model is reused.
        trained_classes: Whether the trained model finds the classes itself. By default the frozen
            model finds them, and the trained model only moves the borders between them. Setting
            this gains more accuracy on average, but can also lose some. It is implied by a
            clusterer whose `fit` takes no `guide`, such as k-means.
        out: A local folder, outside `images`, for the result, the report and the cache. Without it
            nothing is kept on disk.
        overrides: Config values on top of the preset promptcal/dinov2, such as
            "data.image_size=112". Once training has begun, later calls must repeat them.
        path_column: The label file's column of image paths, by name or by number from 1.
        label_column: The label file's column of labels, by name or by number from 1.
        label_level: Which level of sub-folders below `images` names the class, counted from 1. By
            default it is the first level that can be a class.
        no_label: Labels or folder names that mean unlabelled.
        keep_label: Labels or folder names that are classes exactly as written, such as "NA". With
            "*", similar spellings are not merged, and labels that look like lists are accepted.
        path_prefix: Leading folders that the label file's paths lack, or have in excess.
        where: Conditions such as "status=done", which a row of the label file must meet to count.

    `out` remembers the label file and the options for reading labels, and the next call reuses
    them. Pass an empty string to clear one.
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
        if not folder.assignments.exists():  # otherwise the user's edits may still make it fit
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
        step = ClusterStep(store, new.sheets, new.images, config, inputs, classes, bool(out))
        if training:
            clusterer = discovery_clusterer(config.promptcal.clusterer)
            is_guided = accepts_guide(clusterer) and not trained_classes
            return _train_and_cluster(step, frozen, training, is_guided)
        return step.cluster_and_write(frozen)


def _train_and_cluster(
    step: ClusterStep, frozen: candidates.Candidate, training: Training, is_guided: bool
) -> Discovery:
    """Writes the frozen model's result, then trains if possible and writes the better result."""
    assert frozen.images
    assert frozen.extractor
    if training.is_finished():
        say("reusing the trained model; to train on the current labels, add --retrain")
    else:
        found, labels = step.cluster_and_write(frozen), step.labels(frozen)
        if obstacle := training.obstacle(labels):
            say(f"not training: {obstacle}")
            return found
        training.train(frozen.images, labels, len(found.class_names), frozen.extractor)
    trained = candidates.embed_trained(frozen, training, step.store.folder)
    if is_guided:  # when training loses accuracy, it is by splitting or merging whole classes
        trained = trained._replace(guide=frozen.points)
    found = step.cluster_and_write(frozen, (trained, training))
    if is_guided and found.kept == "trained":
        say("to let the trained model find the classes too, which can gain more: --trained-classes")
    return found


def _texts(given: str | int | Iterable[str | int] | None) -> tuple[str, ...]:
    values = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    return tuple(str(value) for value in values if value is not None)
