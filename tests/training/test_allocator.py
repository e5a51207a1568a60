import os
import platform
import subprocess
import sys

import pytest

# Prints how many pages a thread faults in when it asks for 128 MB for the third time.
SCRIPT = """
import resource, threading, time
from graphprompt.runtime.allocator import keep_freed_memory
keep_freed_memory()
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 2**27
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
threading.Thread(target=lambda: [(faults(), time.sleep(0.5)) for _ in range(3)]).start()
"""


def later_faults(**environment):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "GLIBC_"))}
    environment = inherited | {"JAX_PLATFORMS": "cpu"} | environment
    return int(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment).split()[2])


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_freed_memory_is_reused_unless_the_user_has_chosen():
    assert later_faults() < 20 < later_faults(MALLOC_ARENA_MAX="8")
