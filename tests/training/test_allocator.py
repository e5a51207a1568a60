import os
import platform
import subprocess
import sys

import pytest

# Prints how many pages a thread faults in when it asks for 128 MB a second time.
SCRIPT = """
import resource, threading
from graphprompt.allocator import keep_freed_memory
keep_freed_memory()
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 2**27
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
threading.Thread(target=lambda: (faults(), faults())).start()
"""


def second_faults(**environment):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "GLIBC_"))}
    environment = inherited | {"JAX_PLATFORMS": "cpu"} | environment
    return int(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment).split()[1])


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_freed_memory_is_reused_unless_the_user_has_chosen():
    assert second_faults() < 20 < second_faults(MALLOC_ARENA_MAX="8")
