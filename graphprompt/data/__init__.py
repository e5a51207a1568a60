"""Data sets, their splits, and the batches that feed a run."""

from graphprompt.data.augment import Augment
from graphprompt.data.batches import eval_batches, train_batches
from graphprompt.data.examples import Dataset, Examples, concatenate
from graphprompt.data.files import image_files
from graphprompt.data.preparing import prepare
from graphprompt.data.preprocessing import Preprocessing
from graphprompt.data.recipes import pipeline
from graphprompt.data.samplers import (
    Sampler,
    class_balanced_sampler,
    half_labelled_sampler,
    shuffle_sampler,
)
from graphprompt.data.sources import list_sources, load_dataset
from graphprompt.data.splits import (
    ClassificationSplit,
    DiscoverySplit,
    classification_split,
    discovery_split,
    labelled_share,
)

__all__ = [
    "Augment",
    "ClassificationSplit",
    "Dataset",
    "DiscoverySplit",
    "Examples",
    "Preprocessing",
    "Sampler",
    "class_balanced_sampler",
    "classification_split",
    "concatenate",
    "discovery_split",
    "eval_batches",
    "half_labelled_sampler",
    "image_files",
    "labelled_share",
    "list_sources",
    "load_dataset",
    "pipeline",
    "prepare",
    "shuffle_sampler",
    "train_batches",
]
