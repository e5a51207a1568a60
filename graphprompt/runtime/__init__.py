"""Devices, hosts, files, errors and CPU settings. Importing the package imports no JAX."""
