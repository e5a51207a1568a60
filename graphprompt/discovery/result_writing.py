"""Writes a result into the output folder: the store, the sheets, the record and the report."""

from typing import NamedTuple

import numpy as np

from graphprompt.config import dump_config
from graphprompt.discovery.features.candidates import Candidate
from graphprompt.discovery.features.predictor import fitted_digest
from graphprompt.discovery.fitting.clustering import NamedClusters
from graphprompt.discovery.fitting.counting import ClassCount
from graphprompt.discovery.fitting.held_out import Calibration
from graphprompt.discovery.inputs import Inputs
from graphprompt.discovery.project.class_names import JUNK, counted
from graphprompt.discovery.project.folder import OutputFolder, array_digest
from graphprompt.discovery.project.record import Record
from graphprompt.discovery.project.sheets import Sheets
from graphprompt.discovery.project.state import JUNK_CLASS, NONE, State
from graphprompt.discovery.project.store import Store
from graphprompt.discovery.project.thumbnails import Thumbnails
from graphprompt.discovery.result import Discovery
from graphprompt.methods import Config
from graphprompt.runtime.devices import say
from graphprompt.runtime.tables import csv_bytes, printable

_QUESTIONS = 20


class Outcome(NamedTuple):
    """A result, with everything else that must be written about it.

    Attributes:
        model: The candidate whose embeddings were clustered.
        used: The state of the store whose labels the clustering used.
        images: The store's id of each row's image.
        is_anchor: Whether each image was anchored, which means held in its class without a label.
        wanted: The number of clusters that was asked for, or None if it was estimated.
        understood, facts: The summaries of the labels and of the result, as sentences by heading.
    """

    found: Discovery
    clusters: NamedClusters
    model: Candidate
    used: State
    images: np.ndarray
    is_anchor: np.ndarray
    wanted: int | None
    class_count: ClassCount
    calibration: Calibration
    understood: dict[str, str]
    facts: dict[str, str]


def write_result(
    store: Store, sheets: Sheets, outcome: Outcome, inputs: Inputs, config: Config
) -> None:
    """Writes the clusters, the questions, the embeddings, the record, the store and the sheets."""
    found, folder = outcome.found, store.folder
    folder.write_cache(folder.clusters, **outcome.clusters.model.fitted)
    questions = [printable(found.paths[row]) for row in found.questions(_QUESTIONS)]
    folder.write(folder.questions, "".join(f"{path}\n" for path in questions).encode())
    if not outcome.model.record:
        folder.write_array(folder.embeddings, found.embeddings)
        if outcome.model.guide is not None:
            folder.write_array(folder.guide, outcome.model.guide)
        if found.skipped:
            folder.write(folder.skipped, csv_bytes(("path", "reason"), found.skipped))
        else:
            folder.skipped.unlink(missing_ok=True)
    folder.write_record(_record(outcome, inputs, config))
    if outcome.model.guide is None:  # only now, because the previous record may have needed it
        folder.guide.unlink(missing_ok=True)
    _save_suggestions(store, outcome)
    sheets.write()
    say(f"wrote {folder.assignments}")
    if questions:
        say(f"most worth labelling next: {', '.join(questions[:3])}; more in {folder.questions}")


def _save_suggestions(store: Store, outcome: Outcome) -> None:
    """Stores the result. Labels, and images edited since the clustering began, do not change."""
    found, used, images, draft = outcome.found, outcome.used, outcome.images, store.state.draft()
    fields, facts, number = draft.images, draft.facts, draft.facts.version + 1
    # The user may have renamed a class during the clustering, so look names up in the old state.
    known = {*used.names}
    entries = {x: (used if x in known else draft).entry(x) for x in (*found.class_names, JUNK)}
    new, old = np.array([entries[name] for name in found.labels]), fields["suggestion"][images]
    is_free = ~found.given & (fields["edited"][images] <= used.facts.version)
    is_free &= used.names[used.images["suggestion"][images]] != np.array(found.labels, object)
    is_placed = is_free | ((old == NONE) & (new != JUNK_CLASS))
    has_moved = is_free & (old != NONE) & (fields["row"][images] != NONE)
    fields["suggestion"][images[is_placed]] = new[is_placed]
    fields["moved"][images[has_moved]] = number
    fields["moved_from"][images[has_moved]] = old[has_moved]
    if not np.array_equal(draft.present(), images):
        facts.numbering = number
    fields["row"], fields["clustered"] = NONE, NONE
    fields["row"][images], fields["clustered"][images] = np.arange(len(images)), new
    fields["was_labelled"][images], fields["is_anchor"][images] = found.given, outcome.is_anchor
    fields["confidence"][images] = found.confidence
    facts.result, facts.clustered_edit = number, used.facts.last_edit
    facts.moved = number if has_moved.any() else facts.moved
    facts.embeddings = array_digest(found.embeddings)
    text = f"Regrouping moved {counted(has_moved.sum(), 'image')}"
    store.save(draft, "result", text if len(store.state.present()) else "The first result")


def write_report(folder: OutputFolder, outcome: Outcome, inputs: Inputs) -> None:
    from graphprompt.discovery import report  # slow to import

    found, examples = outcome.found, None
    if found.root:
        files = outcome.used.files(outcome.images)
        examples = Thumbnails(folder).examples(found.root, files)
    size = f"{len(found.paths):,}"
    if found.skipped:
        size += f" ({len(found.skipped):,} skipped)"
    names = (*found.class_names, JUNK) if JUNK in found.labels else found.class_names
    report.write_discovery_report(
        folder.report,
        title=f"Categories in {printable(found.root.name) if found.root else 'embeddings'}",
        examples=examples,
        embeddings=found.embeddings,
        assignments=outcome.clusters.assignments % len(names),
        class_names=names,
        given=found.given,
        confidence=found.confidence,
        facts={"Images": size, **outcome.understood, **outcome.facts},
        curve=outcome.clusters.curve,
        run=folder.run if found.held_out_accuracy and folder.run.exists() else None,
        questions=found.questions(_QUESTIONS),
    )
    say(f"wrote {folder.report}")


def _record(outcome: Outcome, inputs: Inputs, config: Config) -> Record:
    found, model, count = outcome.found, outcome.model.model_record(), outcome.class_count
    return Record(
        kept=found.kept,
        is_guided=outcome.model.guide is not None,
        held_out_accuracy=found.held_out_accuracy,
        class_names=found.class_names,
        source=inputs.source,
        label_sources=inputs.sources,
        label_origin=inputs.origin,
        label_reading=inputs.understood,
        label_options=inputs.options,
        understood=outcome.understood,
        facts=outcome.facts,
        config=dump_config(config),
        clusters=fitted_digest(outcome.clusters.model.fitted),
        width=outcome.clusters.model.width,
        preprocessing=model.preprocessing,
        fingerprint=model.fingerprint,
        revision=model.revision,
        encoder=model.encoder,
        classes=count.asked,
        merges=count.merges if count.asked else (),
        calibration=outcome.calibration,
    )
