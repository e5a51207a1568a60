"""Prints where PromptCAL's second stage spends a TPU's operations and traffic. It needs no TPU.

The step is traced from shapes and lowered for a TPU, but not compiled.
"""

import argparse
import os
import warnings
from typing import Any

_CHIPS = (4, 32)
# Overrides that shrink SemiAG, and then the heads, to almost nothing. Together they leave only the
# ViT.
_NO_SEMIAG = ["promptcal.affinity=neighbours", "promptcal.memory_size=8"]
_NO_HEADS = [f"promptcal.{key}=8" for key in ("head_hidden", "head_bottleneck", "head_outputs")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["cifar100", "herbarium19", "dinov2"])
    presets = parser.parse_args().presets
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={max(_CHIPS)}"
    warnings.filterwarnings("ignore", "The jitted function .* includes a pmap")

    print("| Preset | Chips | TFLOPs a chip | Outside the ViT | Gradients | Heads | SemiAG |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for preset in presets:
        vit = _measure(preset, _CHIPS[0], _NO_SEMIAG + _NO_HEADS)[0] * _CHIPS[0]
        for chips in _CHIPS:
            flops, gradients, others = _measure(preset, chips, [])
            heads = _measure(preset, chips, _NO_SEMIAG)[2]
            traffic = " | ".join(
                f"{x / 2**20:,.1f} MiB" for x in (gradients, heads, others - heads)
            )
            share = 1 - vit / chips / flops
            print(f"| `{preset}` | {chips} | {flops / 1e12:.3g} | {share:.1%} | {traffic} |")


def _measure(preset: str, chips: int, overrides: list[str]) -> tuple[float, int, int]:
    """For one chip: the FLOPs, the gradients' bytes, and the other collectives' bytes."""
    import jax

    from graphprompt.methods import load_config
    from graphprompt.runtime.flops import count_flops
    from graphprompt.tools.planning.collectives import count_collectives
    from graphprompt.tools.planning.shapes import imagined_data
    from graphprompt.tools.planning.steps import abstract_step

    config = load_config(f"promptcal/{preset}", ["train.precision=bfloat16", *overrides])
    summary = imagined_data(config)[0]
    step, arguments = abstract_step(config, summary, "stage2", jax.devices()[:chips])
    traced: Any = jax.jit(step).trace(*arguments)
    collectives = count_collectives(traced.lower(lowering_platforms=("tpu",)).as_text("hlo"))
    traffic = sum(kind["bytes"] for kind in collectives.values())
    gradients = sum(4 * leaf.size for leaf in jax.tree.leaves(arguments[0]["params"]))
    return count_flops(traced.jaxpr.jaxpr, "tpu"), gradients, traffic - gradients


if __name__ == "__main__":
    main()
