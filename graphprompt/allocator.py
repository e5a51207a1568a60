"""Keeps freed memory in the process when training runs on a CPU."""

import ctypes
import importlib.util
import os
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # glibc's numbers for `mallopt`


def keep_freed_memory() -> bool:
    """Call this before JAX starts its threads. Returns whether it changed anything.

    XLA asks for a step's working memory anew each step. glibc maps fresh pages for it, and faulting
    them in can take a third of the step. Reusing the heap may double that part of the peak.
    """
    is_users_choice = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    has_accelerator = any(map(importlib.util.find_spec, ("libtpu", "jax_plugins")))
    on_cpu = os.environ.get("JAX_PLATFORMS") == "cpu" or not has_accelerator
    if is_users_choice or not on_cpu or platform.libc_ver()[0] != "glibc":
        return False
    settings = {_ARENA_MAX: 1, _MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
    return all(ctypes.CDLL(None).mallopt(*setting) for setting in settings.items())
