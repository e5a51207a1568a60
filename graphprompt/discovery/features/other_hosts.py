"""Runs the jobs that the first host of `discover` shares out: embedding and training."""

import functools
from collections.abc import Callable

import numpy as np

from graphprompt.discovery.features.extractor import Extractor
from graphprompt.discovery.features.host_jobs import EmbeddingJob, parse_job
from graphprompt.discovery.features.image_set import ImageSet
from graphprompt.discovery.features.training import Training
from graphprompt.discovery.project.folder import OutputFolder, is_discovery
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.leading import Job


def prepare_job(message: Job) -> Callable[[], object]:
    """Checks that this host has the files that a job needs, and returns a function that runs it."""
    job = parse_job(message)
    images = ImageSet.from_job(job.images)
    if not images.root.is_dir():
        raise UserError(f"{images.root} is not there. Every host needs the images at that path.")
    extractor = Extractor.from_job(job.model)
    if isinstance(job, EmbeddingJob):
        examples = images.examples.take(np.array(job.rows))
        batches = extractor.embedded_batches(examples, job.batch_size, is_shared=True)
        return lambda: sum(1 for _ in batches)
    if not is_discovery(job.out):
        raise UserError(
            f"{job.out} is not there. To train, give --out a folder that all hosts share; "
            "or add --no-train."
        )
    training = Training(OutputFolder(job.out), images.root, job.overrides)
    return functools.partial(training.train, images, job.labels, job.classes, extractor)
