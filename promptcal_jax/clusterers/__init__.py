"""Clusterers, which sort partly labelled embeddings into known and novel classes."""
