"""Writing a result into the output folder: the sheet, the record and the report."""

from typing import Any, NamedTuple

from graphprompt.config import dump_config
from graphprompt.data.labels.sheet import assignments_csv
from graphprompt.discovery.candidates import Candidate
from graphprompt.discovery.clustering import JUNK, Clusters
from graphprompt.discovery.corrections import Corrections
from graphprompt.discovery.inputs import Inputs
from graphprompt.discovery.output import OutputFolder, digest
from graphprompt.discovery.predictor import fitted_digest
from graphprompt.discovery.result import Discovery
from graphprompt.methods import Config
from graphprompt.runtime.devices import say
from graphprompt.runtime.tables import csv_bytes, printable

_QUESTIONS = 20


class Outcome(NamedTuple):
    """A result, and how it came about.

    Attributes:
        wanted: The number of classes that it was to have, unless that was estimated.
        remembered: What the next clustering needs of this one, as keys of the record.
        understood, facts: Sentences by heading, on the labels and on the result.
    """

    found: Discovery
    clusters: Clusters
    model: Candidate
    wanted: int | None
    remembered: dict[str, Any]
    understood: dict[str, str]
    facts: dict[str, str]


def write_result(
    folder: OutputFolder, outcome: Outcome, inputs: Inputs, config: Config, corrections: Corrections
) -> None:
    """Writes the sheet, the clusters, the questions, the embeddings and last the record."""
    found = outcome.found
    content = assignments_csv(found.paths, found.labels, found.given, found.confidence)
    folder.write(folder.assignments, content)
    folder.write(folder.written_assignments, content)
    rows = zip(found.paths, found.labels, found.given, strict=True)
    corrections.written(content, {path: label for path, label, given in rows if not given})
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
    # The review page lays its edits over the sheet, so what they changed is told from these.
    own = zip(inputs.index.names, inputs.labels, strict=True)
    last = {
        "clustered": dict(zip(found.paths, found.labels, strict=True)),
        "uncorrected": {path: label for path, label in own if label},
    }
    folder.write_json(folder.last_labels, last)
    folder.write_record(_record(outcome, inputs, config) | {"assignments": digest(content)})
    say(f"wrote {folder.assignments}")
    if questions:
        say(f"most worth labelling next: {', '.join(questions[:3])}; more in {folder.questions}")


def write_report(folder: OutputFolder, outcome: Outcome, inputs: Inputs) -> None:
    from graphprompt.discovery import report  # slow to import

    found, images = outcome.found, outcome.model.images
    size = f"{len(found.paths):,}" + f" ({len(found.skipped):,} skipped)" * bool(found.skipped)
    names = (*found.class_names, *[JUNK] * (JUNK in found.labels))
    report.write_discovery_report(
        folder.report,
        title=f"Categories in {printable(found.root.name) if found.root else 'embeddings'}",
        examples=images.examples if images else inputs.examples,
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


def _record(outcome: Outcome, inputs: Inputs, config: Config) -> dict[str, Any]:
    found, earlier = outcome.found, outcome.model.record or {}
    return {
        "kept": found.kept,
        "is_guided": outcome.model.guide is not None,
        "held_out_accuracy": found.held_out_accuracy,
        "class_names": found.class_names,
        "source": inputs.source,
        "label_file": inputs.origin if inputs.entries else earlier.get("label_file"),
        "label_origin": inputs.origin,
        "label_reading": inputs.understood,
        "label_options": inputs.options.remembered(),
        "understood": outcome.understood,
        "facts": outcome.facts,
        "config": dump_config(config),
        "clusters": fitted_digest(outcome.clusters.model.fitted),
        "width": outcome.clusters.model.width,
        **outcome.model.model_record(),
        **outcome.remembered,
    }
