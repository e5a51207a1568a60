"""Clustering a written discovery again, without its images or its model."""

import os

from graphprompt.data.labels import ImageIndex, Labels
from graphprompt.discovery.cluster_step import ClusterStep
from graphprompt.discovery.features.candidates import Candidate
from graphprompt.discovery.fitting.counting import ClassCount, Classes
from graphprompt.discovery.inputs import Inputs, recorded_sources
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.project.migration import open_store
from graphprompt.discovery.project.record import Record
from graphprompt.discovery.project.sheets import Sheets
from graphprompt.discovery.result import Discovery
from graphprompt.discovery.result_reading import read_embeddings, read_result
from graphprompt.discovery.settings import regrouping_config
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import printable


def regroup(
    path: str | os.PathLike[str], *, classes: Classes = None, report: bool = False
) -> Discovery:
    """Clusters a folder's stored embeddings under the current corrections, and writes the result.

    It opens no model and no label file, and reads the images only if `report` is set. `classes` has
    the same meaning as in `discover`.
    """
    folder = OutputFolder(path)
    if not folder.record_file.exists():
        raise UserError(f"{folder} holds no discovery. Give the --out of `graphprompt discover`.")
    with folder.claim():
        store = open_store(folder)
        last, record, images = read_result(store), folder.record(), store.state.present()
        given = store.state.names[store.state.images["given"][images]].tolist()
        config, inputs = regrouping_config(record.config), _inputs(last, record, given)
        stored = Candidate(last.kept, last.embeddings, last.paths, [], record=record)
        if record.is_guided:
            stored = stored._replace(guide=read_embeddings(folder.guide, last.embeddings.shape))
        count = ClassCount.of(classes, record if classes is None else Record())
        step = ClusterStep(store, Sheets(store), images, config, inputs, count, True, report)
        return step.cluster_and_write(stored)


def _inputs(last: Discovery, record: Record, labels: Labels) -> Inputs:
    """Rebuilds what the last `discover` was given from its record."""
    root, paths = last.root, last.paths
    return Inputs(
        index=ImageIndex(paths, root.name if root else ""),
        root=root,
        examples=None,
        points=None,
        skipped=[],
        source=printable(str(root)) if root else record.source,
        labels=labels,
        origin=record.label_origin,
        is_default=False,
        options=record.label_options,
        file=None,
        sources=recorded_sources(record),
        entries={},
        understood=record.label_reading or {},
    )
