"""Writing a result into the output folder: the sheet, the record and the report."""

from typing import Any, NamedTuple

from graphprompt.config import dump_config
from graphprompt.data.labels.sheet import assignments_csv
from graphprompt.discovery.candidates import Candidate
from graphprompt.discovery.clustering import Clusters
from graphprompt.discovery.corrections import Corrections
from graphprompt.discovery.inputs import Inputs
from graphprompt.discovery.output import OutputFolder, digest
from graphprompt.discovery.result import Discovery
from graphprompt.methods import Config
from graphprompt.runtime.devices import say
from graphprompt.runtime.tables import csv_bytes, printable
from promptcal_jax.class_count import ClassCountCurve


class Outcome(NamedTuple):
    """A result, and how it came about. `understood` and `facts` are sentences by heading."""

    found: Discovery
    clusters: Clusters
    model: Candidate
    curve: ClassCountCurve | None
    understood: dict[str, str]
    facts: dict[str, str]


def write_result(
    folder: OutputFolder, outcome: Outcome, inputs: Inputs, config: Config, corrections: Corrections
) -> None:
    """Writes the sheet, the embeddings, the list of skipped files and the record."""
    found = outcome.found
    content = assignments_csv(found.paths, found.labels, found.given, found.confidence)
    folder.write(folder.assignments, content)
    folder.write(folder.written_assignments, content)
    rows = zip(found.paths, found.labels, found.given, strict=True)
    corrections.written(content, {path: label for path, label, given in rows if not given})
    folder.write_embeddings(found.embeddings)
    if found.skipped:
        folder.write(folder.skipped, csv_bytes(("path", "reason"), found.skipped))
    else:
        folder.skipped.unlink(missing_ok=True)
    folder.write_record(_record(outcome, inputs, config) | {"assignments": digest(content)})
    say(f"wrote {folder.assignments}")


def write_report(folder: OutputFolder, outcome: Outcome) -> None:
    from graphprompt.discovery import report  # slow to import

    found, images = outcome.found, outcome.model.images
    size = f"{len(found.paths):,}" + f" ({len(found.skipped):,} skipped)" * bool(found.skipped)
    report.write_discovery_report(
        folder.report,
        title=f"Categories in {printable(images.root.name) if images else 'embeddings'}",
        examples=images.examples if images else None,
        embeddings=found.embeddings,
        assignments=outcome.clusters.assignments,
        class_names=found.class_names,
        given=found.given,
        confidence=found.confidence,
        facts={"Images": size, **outcome.understood, **outcome.facts},
        curve=outcome.curve,
        run=folder.run if found.held_out_accuracy else None,
    )
    say(f"wrote {folder.report}")


def _record(outcome: Outcome, inputs: Inputs, config: Config) -> dict[str, Any]:
    found, backbone = outcome.found, outcome.model.backbone
    return {
        "kept": found.kept,
        "held_out_accuracy": found.held_out_accuracy,
        "class_names": found.class_names,
        "source": inputs.source,
        "label_file": inputs.origin if inputs.entries else None,
        "label_options": inputs.options.remembered(),
        "understood": outcome.understood,
        "config": dump_config(config),
        "preprocessing": backbone.summary.preprocessing.to_dict() if backbone else None,
        "fingerprint": backbone.summary.fingerprint if backbone else None,
        "centers": outcome.clusters.centers.tolist(),
    }
