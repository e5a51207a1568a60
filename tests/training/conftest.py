import os

import pytest
from filelock import FileLock

from graphprompt.runs.training import train
from tests.training import tiny


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """`finished(method)` is the folder of an unbroken tiny run on 4 devices. Do not change it."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def run(method):
        folder = shared / f"finished_{method}"
        with FileLock(shared / f"{method}.lock"):
            if not (folder / "results.json").exists():
                train(tiny.config(method), folder)
        return folder

    return run
