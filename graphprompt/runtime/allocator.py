"""Keeps freed memory in the process when training runs on a CPU."""

import ctypes
import functools
import importlib.util
import os
import platform
import threading
import time

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # glibc's numbers for `mallopt`
_GROWTH_BYTES, _WATCH_SECONDS = 32 << 20, 0.02


@functools.cache
def keep_freed_memory() -> None:
    """Makes glibc keep freed memory for the next step.

    Call this before JAX starts its threads.

    XLA asks for a step's working memory anew each step. glibc maps fresh pages for it, and faulting
    them in can take a third of the step.
    """
    is_users_choice = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    has_accelerator = any(map(importlib.util.find_spec, ("libtpu", "jax_plugins")))
    on_cpu = os.environ.get("JAX_PLATFORMS") == "cpu" or not has_accelerator
    if is_users_choice or not on_cpu or platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    for setting in {_ARENA_MAX: 1, _MMAP_MAX: 0, _TRIM_THRESHOLD: -1}.items():
        libc.mallopt(*setting)
    threading.Thread(target=_return_holes, args=[libc], daemon=True).start()


def _return_holes(libc: ctypes.CDLL) -> None:
    """Gives the heap's free pages back whenever it grows.

    An aligned allocation needs slightly more room than the block that the previous step freed, so
    each of the first steps leaves a hole. Left alone, the holes add up to several times the working
    memory.
    """
    libc.sbrk.restype, libc.sbrk.argtypes = ctypes.c_size_t, [ctypes.c_ssize_t]
    end = libc.sbrk(0)
    while True:
        time.sleep(_WATCH_SECONDS)
        if (grown := libc.sbrk(0)) > end + _GROWTH_BYTES:
            end = grown  # measured before trimming, or a block at the top would be freed every step
            libc.malloc_trim(0)
