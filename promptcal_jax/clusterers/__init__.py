"""Clusterers: from embeddings and some labels to known and novel classes."""
