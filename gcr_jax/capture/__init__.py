"""Captures a model's intermediate activations, without editing the model."""
