"""Joins a method to the loop: start, resume, evaluate, predict, export, sweep and plan."""
