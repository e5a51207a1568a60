"""Reads each image's label from its folder, a label file or a sequence. None means unlabelled.

An input with one sensible interpretation is accepted. An ambiguous input is refused, and the error
names the option that settles it. For a label file, `formats` reads the cells, `columns` and
`label_column` find the paths and the labels, `verdicts` finds the rejected rows, and `matching`
finds each row's image. `folders` reads labels from sub-folders. For every source, `classes` decides
which labels name a class.
"""

from graphprompt.data.labels.classes import settle_classes
from graphprompt.data.labels.folders import folder_layout, split_of
from graphprompt.data.labels.matching import LabelFile, read_label_file
from graphprompt.data.labels.names import Labels, clean_label, warn_about
from graphprompt.data.labels.options import LabelOptions
from graphprompt.data.labels.paths import ImageIndex
from graphprompt.data.labels.reading import check_options, describe_labels, read_folders
from graphprompt.data.labels.sequences import sequence_labels

__all__ = [
    "ImageIndex",
    "LabelFile",
    "LabelOptions",
    "Labels",
    "check_options",
    "clean_label",
    "describe_labels",
    "folder_layout",
    "read_folders",
    "read_label_file",
    "sequence_labels",
    "settle_classes",
    "split_of",
    "warn_about",
]
