"""Every test sees four CPU devices, a fresh compilation cache and seeded, quick Hypothesis runs."""

import atexit
import os
import shutil
import tempfile
from importlib import metadata

from hypothesis import settings

os.environ["JAX_PLATFORMS"] = "cpu"
# Tiny models spend their time compiling, not running.
flags = "--xla_force_host_platform_device_count=4 --xla_backend_optimization_level=0"
if metadata.version("jaxlib").startswith("0.10."):  # later ones abort on this flag
    flags += " --xla_cpu_use_fusion_emitters=false"
os.environ["XLA_FLAGS"] = flags
if "PYTEST_XDIST_WORKER" not in os.environ:  # workers and child processes inherit the cache
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="graphprompt-tests-")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)

settings.register_profile("quick", derandomize=True, max_examples=15, deadline=None, database=None)
settings.load_profile("quick")
