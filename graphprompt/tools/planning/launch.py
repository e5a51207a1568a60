"""Starts the compiler's process, in the environment that it needs before JAX is imported."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from graphprompt.config import with_values
from graphprompt.methods import Config
from graphprompt.runtime.errors import TrainingError, UserError
from graphprompt.tools.planning.record import Plan

# Without these libtpu asks the cloud's metadata server what it runs on. The topology to compile
# for is given apart from them.
_OFFLINE = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "JAX_PLATFORMS": "cpu",
}


def plan(config: Config, topology: str) -> Plan:
    """Compiles each stage's step for a topology such as "v5e:4x8", and returns the plan."""
    if not re.fullmatch(r"[a-z0-9]+:[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}", topology):
        raise UserError(
            f"{topology!r} is not a topology. Give the chip and its grid, such as v5e:2x2 "
            "(4 chips), v5e:4x8, v6e:4x4 or v4:2x2x4."
        )
    if importlib.util.find_spec("libtpu") is None:
        raise UserError(
            "Planning needs the TPU compiler, though no TPU. On Linux, install it with: "
            "pip install 'graphprompt-jax[tpu]'"
        )
    if config.train.precision == "auto":
        config = with_values(config, "train", precision="bfloat16")

    environment = os.environ | _OFFLINE | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "plan.json"
        done = subprocess.run(
            [sys.executable, "-P", "-m", "graphprompt.tools.planning.worker", topology, file],
            input=config.model_dump_json().encode(),
            stdout=2,  # whatever a user's model prints must stay out of `--json`
            env=environment,
        )
        if done.returncode:
            raise TrainingError(
                f"The compiler's process ended with status {done.returncode}. If it printed no "
                "cause, it may have run out of memory: a full-size model needs about 4 GB."
            )
        answer = json.loads(file.read_bytes())
    if "error" in answer:
        raise UserError(answer["error"])
    return answer
