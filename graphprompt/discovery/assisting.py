"""What the other hosts do for the first in `discover`: their share of embedding and of training."""

import functools
from collections.abc import Callable

import numpy as np

from graphprompt.discovery.embedding import Backbone, Collection
from graphprompt.discovery.output import OutputFolder, is_discovery
from graphprompt.discovery.training import Training
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.leading import Job


def prepare_job(job: Job) -> Callable[[], object]:
    """Checks that this host has what the job needs, and returns the work."""
    images = Collection.from_job(job["images"])
    if not images.root.is_dir():
        raise UserError(f"{images.root} is not there. Every host needs the images at that path.")
    backbone = Backbone.from_job(job["backbone"])
    if "rows" in job:
        examples = images.examples.take(np.array(job["rows"]))
        batches = backbone.embedded_batches(examples, job["batch_size"], is_shared=True)
        return lambda: sum(1 for _ in batches)
    if not is_discovery(job["out"]):
        raise UserError(
            f"{job['out']} is not there. To train, give --out a folder that all hosts share; "
            "or add --no-train."
        )
    training = Training(OutputFolder(job["out"]), images.root, job["overrides"])
    return functools.partial(training.train, images, job["labels"], job["classes"], backbone)
