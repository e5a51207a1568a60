"""`discover`: cluster frozen features, train, and keep whichever does better."""

import contextlib
import numbers
import os
import tempfile
import warnings
from collections.abc import Iterable

from numpy.typing import ArrayLike

from graphprompt.discovery import clustering
from graphprompt.discovery.inputs import LabelSource, image_folder, read_inputs
from graphprompt.discovery.output import OutputFolder
from graphprompt.discovery.result import Discovery
from graphprompt.discovery.session import Session
from graphprompt.discovery.settings import discovery_config
from graphprompt.discovery.training import Training
from graphprompt.runtime.errors import UserError


def discover(
    images: str | os.PathLike[str] | ArrayLike,
    *,
    labels: LabelSource = None,
    classes: int | None = None,
    train: bool = True,
    out: str | os.PathLike[str] | None = None,
    overrides: Iterable[str] = (),
) -> Discovery:
    """Sorts images into the classes that their labels name, and into novel ones.

    Args:
        images: A folder, or ready-made [n, d] embeddings, which are clustered as they are.
        labels: A label file, or "none"; by default the sub-folders' names. For embeddings, a
            name or None for each.
        classes: Known and novel classes together; by default estimated.
        train: Whether to train PromptCAL after clustering the frozen model's features.
        out: A folder for the result, the report and the cache. Without one nothing is kept.
        overrides: Config values on top of promptcal/dinov2, such as "data.image_size=112".
    """
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    config, root = discovery_config(overrides), image_folder(images)
    if classes is None and isinstance(config.promptcal.num_classes, int):
        classes = config.promptcal.num_classes
    if classes is not None and (not isinstance(classes, numbers.Integral) or classes < 1):
        raise UserError(f"--classes must be a whole number from 1 up, not {classes!r}.")
    with contextlib.ExitStack() as stack:
        folder = OutputFolder(out or stack.enter_context(tempfile.TemporaryDirectory()))
        folder.check_accepts(root if out else None)
        training = Training(folder, root, overrides) if train and root else None
        inputs = read_inputs(root or images, labels)
        if classes and not folder.assignments.exists():  # or else edits may change the verdict
            clustering.check_count(classes, inputs.labels)
        stack.enter_context(folder.claim())
        session = Session(folder, config, inputs, classes and int(classes), shown=bool(out))
        if labels is None and folder.record().get("label_file"):
            warnings.warn(
                f"The last result used --labels {folder.record()['label_file']}, and this one does "
                "not. Your corrections still count.",
                stacklevel=2,
            )
        if root is None:
            return session.conclude()
        session.embed(root)
        return session.with_training(training) if training else session.conclude()
