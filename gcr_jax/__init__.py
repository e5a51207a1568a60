"""Graph consistency regularisation."""
