"""Runs a method with the training loop: train, resume, evaluate, predict and export."""
