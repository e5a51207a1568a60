"""The checks that our own parts pass, for a part of yours. Call them from any test framework.

Each raises `AssertionError`, or `UserError` with the contract that was broken.
"""

from graphprompt.testing.clusterers import check_clusterer
from graphprompt.testing.data import check_augmentation, check_source
from graphprompt.testing.methods import check_method

__all__ = ["check_augmentation", "check_clusterer", "check_method", "check_source"]
