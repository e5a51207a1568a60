"""Prints where PromptCAL's second stage spends a TPU's operations and traffic. It needs no TPU.

The step is traced from shapes and lowered for a TPU, but not compiled.
"""

import argparse
import os
import warnings
from typing import Any

_CHIPS = (4, 32)
# With these, next to nothing is left but the ViT.
_BARE = [f"promptcal.{key}=8" for key in ("head_hidden", "head_bottleneck", "head_outputs")]
_BARE += ["promptcal.affinity=neighbours", "promptcal.memory_size=8"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["cifar100", "herbarium19", "dinov2"])
    presets = parser.parse_args().presets
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={max(_CHIPS)}"
    warnings.filterwarnings("ignore", "The jitted function .* includes a pmap")

    print("| Preset | Chips | TFLOPs a chip | Outside the ViT | Gradients | Other traffic |")
    print("|---|--:|--:|--:|--:|--:|")
    for preset in presets:
        vit = _measure(preset, _CHIPS[0], _BARE)[0] * _CHIPS[0]
        for chips in _CHIPS:
            flops, gradients, traffic = _measure(preset, chips, [])
            print(
                f"| `{preset}` | {chips} | {flops / 1e12:.3f} | {1 - vit / chips / flops:.1%} "
                f"| {gradients / 2**20:,.0f} MiB | {(traffic - gradients) / 2**20:,.0f} MiB |",
                flush=True,
            )


def _measure(preset: str, chips: int, overrides: list[str]) -> tuple[float, int, int]:
    """For one chip: the FLOPs, the gradients' bytes, and the bytes of all collectives."""
    import jax

    from graphprompt.methods import load_config
    from graphprompt.runs.planning.collectives import count_collectives
    from graphprompt.runs.planning.shapes import imagined_data
    from graphprompt.runs.planning.steps import abstract_step
    from graphprompt.runtime.flops import count_flops

    config = load_config(f"promptcal/{preset}", ["train.precision=bfloat16", *overrides])
    summary = imagined_data(config)[0]
    step, arguments = abstract_step(config, summary, "stage2", jax.devices()[:chips])
    traced: Any = jax.jit(step).trace(*arguments)
    collectives = count_collectives(traced.lower(lowering_platforms=("tpu",)).as_text("hlo"))
    return (
        count_flops(traced.jaxpr.jaxpr, "tpu"),
        sum(4 * leaf.size for leaf in jax.tree.leaves(arguments[0]["params"])),
        sum(kind["bytes"] for kind in collectives.values()),
    )


if __name__ == "__main__":
    main()
