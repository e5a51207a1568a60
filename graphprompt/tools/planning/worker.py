"""The compiler's process: `worker TOPOLOGY FILE`, with a config as JSON on standard input.

Only `launch` may start it, since it sets the variables that keep libtpu off the network.
"""

import json
import math
import signal
import sys
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies

from graphprompt.methods import method_class
from graphprompt.runtime.errors import UserError
from graphprompt.tools.planning.figures import plan_for
from graphprompt.tools.planning.record import Plan


def describe_devices(topology: str) -> tuple[list[Any], int]:
    """Devices that can be compiled for but not run on, and the number of their chips."""
    chip, _, grid = topology.partition(":")
    sides = [int(side) for side in grid.split("x")]
    options: dict[str, Any] = {}
    if chip == "v4":  # Cloud TPU joins its two cores into one device
        options["chip_config_name"] = "megacore"
    if math.prod(sides) == 1:
        options["chips_per_host_bounds"] = (1, 1, 1)
    try:
        return topologies.get_topology_desc(topology, "tpu", **options).devices, math.prod(sides)
    except jax.errors.JaxRuntimeError as error:
        if "lockfile" in str(error) or "already in use" in str(error):
            raise UserError(
                "libtpu serves one process at a time, and cannot take /tmp/libtpu_lockfile. "
                "Wait for the other plan or TPU run on this machine to end."
            ) from None
        raise UserError(
            f"The TPU compiler cannot describe {topology}: {error}. "
            "It knows topologies such as v5e:2x2, v5e:4x8, v6e:4x4, v4:2x2x4 and v5p:2x2x1."
        ) from None


def main(topology: str, file: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for the compiler
    try:
        values = json.load(sys.stdin.buffer)
        config = method_class(values["method"]).schema.model_validate(values)
        devices, chips = describe_devices(topology)
        compiled = plan_for(config, devices, devices[0].device_memory_bytes_limit)
        plan: Plan = {"topology": topology, "chips": chips, **compiled}
        answer = json.dumps(plan)
    except UserError as error:
        answer = json.dumps({"error": str(error)})
    Path(file).write_text(answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
