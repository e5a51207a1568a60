"""Each image's label, from its folder, a label file or a sequence. None is unlabelled.

A label file is read in three steps: `formats` turns it into cells, `table` finds the columns of
paths and labels, and `matching` gives each row to an image.
"""

from graphprompt.data.labels.folders import folder_labels
from graphprompt.data.labels.matching import LabelFile, read_label_file
from graphprompt.data.labels.names import ImageIndex, Labels, clean_label, warn_about
from graphprompt.data.labels.options import LabelOptions
from graphprompt.data.labels.sequences import sequence_labels
from graphprompt.data.labels.summary import describe_labels, warn_about_classes

__all__ = [
    "ImageIndex",
    "LabelFile",
    "LabelOptions",
    "Labels",
    "clean_label",
    "describe_labels",
    "folder_labels",
    "read_label_file",
    "sequence_labels",
    "warn_about",
    "warn_about_classes",
]
