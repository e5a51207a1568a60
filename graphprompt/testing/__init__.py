"""Conformance checks for your own method, clusterer, data source or augmentation.

The built-in parts pass the same checks. Call them from any test framework. A failed check raises
`AssertionError`, or a `UserError` that names the broken contract.
"""

from graphprompt.testing.clusterers import check_clusterer
from graphprompt.testing.data import check_augmentation, check_source
from graphprompt.testing.methods import check_method

__all__ = ["check_augmentation", "check_clusterer", "check_method", "check_source"]
