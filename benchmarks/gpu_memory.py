"""Compiles presets' steps for a 16 GB GPU, and prints their memory.

It needs the `cuda` extra but no GPU, since XLA's compiler accepts a description of the card.
Without a real card it cannot time kernels, so the result leaves out the scratch space that cuDNN
may choose for a convolution.
"""

import argparse
import os
import shlex
from typing import Any
from unittest import mock

import jax
from jax.experimental import topologies

from graphprompt.config import with_values
from graphprompt.methods import Config, load_config
from graphprompt.runtime.tables import markdown, markdown_row
from graphprompt.tools.planning.figures import bytes_used
from graphprompt.tools.planning.shapes import imagined_data
from graphprompt.tools.planning.steps import abstract_step, stage_names

# Each card's compute capability (major, minor), its shared memory for each block, and the precision
# that `auto` gives.
_CARDS = {"t4": (7, 5, 65536, "float32"), "a4000": (8, 6, 101376, "bfloat16")}
_USABLE_BYTES = int(0.9 * 15 * 2**30)  # a T4 shows 15 GiB
_DESCRIPTION = """
platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 10 }} device_description_str: "card"
gpu_device_info {{
  cuda_compute_capability {{ major: {0} minor: {1} }} device_memory_size: 16106127360
  shared_memory_per_block: 49152 shared_memory_per_block_optin: {2} shared_memory_per_core: {2}
  core_count: 40 fpus_per_core: 64 clock_rate_ghz: 1.59 threads_per_warp: 32
  threads_per_block_limit: 1024 threads_per_core_limit: 1024
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 320000000000 l2_cache_size: 4194304
}}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("card", choices=_CARDS)
    parser.add_argument("configs", nargs="+", help="a preset, in quotes with any overrides")
    arguments = parser.parse_args()
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"  # that check needs a driver
    jax.config.update("jax_platforms", "cpu")
    *sizes, precision = _CARDS[arguments.card]
    devices = topologies.get_topology_desc(
        arguments.card, "cuda", target_config=_DESCRIPTION.format(*sizes), topology="1x1x1"
    ).devices
    print(markdown(("Config", "Stage", "Batch", "GiB", "With remat"), ()).rstrip())
    for text in arguments.configs:
        preset, *overrides = shlex.split(text)
        config = load_config(preset, [f"train.precision={precision}", *overrides])
        name = stage_names(config, imagined_data(config)[0])[-1]
        with mock.patch(
            "gcr_jax._internal.fused_attention.nvidia_generation", return_value=sizes[0]
        ):
            cells = [_memory(config, name, devices), ""]
            if "too large" in cells[0]:
                cells[1] = _memory(with_values(config, "model", remat=True), name, devices)
        print(markdown_row((text, name, str(config.train.batch_size), *cells)).rstrip(), flush=True)


def _memory(config: Config, name: str, devices: Any) -> str:
    step, shapes = abstract_step(config, imagined_data(config)[0], name, devices)
    options = {"xla_gpu_enable_triton_gemm": False}  # Triton's tile sizes are chosen by timing
    used = bytes_used(step.lower(*shapes).compile(options).memory_analysis())
    return f"{used / 2**30:.1f}" if used <= _USABLE_BYTES else f"{used / 2**30:.1f}, too large"


if __name__ == "__main__":
    main()
