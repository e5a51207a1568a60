"""Graph consistency regularisation of a classifier."""
