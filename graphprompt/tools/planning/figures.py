"""Compiles each stage's step to measure its cost, and finds settings that make it fit."""

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax

from graphprompt.config import with_values
from graphprompt.methods import Config, method_class
from graphprompt.runtime.devices import is_out_of_memory
from graphprompt.runtime.errors import UserError
from graphprompt.tools.planning.collectives import count_collectives
from graphprompt.tools.planning.record import DevicePlan, StagePlan
from graphprompt.tools.planning.shapes import imagined_data
from graphprompt.tools.planning.steps import abstract_step, stage_names

_SHORTAGE = re.compile(r"(?:Used |memory required[^(]*\()([\d.]+)([KMGT])")


def plan_for(config: Config, devices: Sequence[Any], memory_limit: int) -> DevicePlan:
    """Compiles every stage that trains for these devices, which have `memory_limit` bytes each."""
    summary, assumptions = imagined_data(config)
    config = method_class(config.method).task.fit_to_data(config, summary)

    def measure(config: Config, name: str) -> StagePlan:
        step, arguments = abstract_step(config, summary, name, devices)
        remat = " with remat" if config.model.remat else ""
        print(f"compiling {name} at batch {config.train.batch_size}{remat}", file=sys.stderr)
        return plan_stage(step.lower(*arguments), len(devices), memory_limit)

    stages = {name: measure(config, name) for name in stage_names(config, summary)}
    # A stage that fits at this batch also fits at a smaller one, or with remat.
    oversized = [name for name, stage in stages.items() if not stage["fits"]]
    suggestions = []
    if oversized:
        suggestions = find_remedies(
            config,
            len(devices),
            max(stages[name]["memory_bytes"] or 0 for name in oversized) / memory_limit,
            lambda changed: all(measure(changed, name)["fits"] for name in reversed(oversized)),
        )
    return {
        "devices": len(devices),
        "device_kind": devices[0].device_kind,
        "memory_limit_bytes": memory_limit,
        "model": config.model.name,
        "batch_size": config.train.batch_size,
        "precision": config.train.precision,
        "image_size": summary.preprocessing.image_size,
        "classes": len(summary.class_names),
        "assumptions": assumptions,
        "stages": stages,
        "fits": not oversized,
        "suggestions": suggestions,
        "jax_version": jax.__version__,
    }


def plan_stage(lowered: jax.stages.Lowered, devices: int, memory_limit: int) -> StagePlan:
    """Compiles a lowered step, and reads its memory, FLOPs and collectives."""
    # Count before compiling: the TPU compiler repeats a collective in each fusion that it overlaps.
    collectives = count_collectives(lowered.as_text("hlo"))
    refused: StagePlan = {
        "fits": False,
        "memory_bytes": None,
        "flops": None,
        "flops_all_devices": None,
        "optimal_seconds": None,
        "collective_bytes": sum(kind["bytes"] for kind in collectives.values()),
        "collectives": collectives,
    }
    try:
        compiled = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return refused | {"memory_bytes": _bytes_wanted(str(error))}

    cost: Any = compiled.cost_analysis()
    memory = bytes_used(compiled.memory_analysis())
    return refused | {
        "fits": memory <= memory_limit,
        "memory_bytes": memory,
        "flops": cost["flops"],
        "flops_all_devices": cost["flops"] * devices,
        "optimal_seconds": _optimal_seconds(cost),
    }


def find_remedies(
    config: Config, devices: int, excess: float, fits: Callable[[Config], bool]
) -> list[list[str]]:
    """Finds sets of overrides with which the step fits. It now needs `excess` times the memory."""

    def fits_with(batch_size: int, remat: bool) -> bool:
        smaller = with_values(config, "train", batch_size=batch_size)
        try:
            return fits(with_values(smaller, "model", remat=remat))
        except UserError:  # a user's factory need not take `remat`
            return False

    remedies, remat = [], config.model.remat
    if not remat and fits_with(config.train.batch_size, True):
        remedies.append(["model.remat=true"])
    # Each try compiles, so start at the batch that would fit if memory were proportional to it.
    rows = config.train.batch_size // devices
    most = min(max(int(rows / max(excess, 1)), 1), rows - 1)
    for power in reversed(range(most.bit_length())):
        if fits_with(devices << power, remat):
            return [*remedies, [f"train.batch_size={devices << power}"]]
    if not (remedies or remat) and rows > 1 and fits_with(devices, True):
        return [["model.remat=true", f"train.batch_size={devices}"]]
    return remedies


def bytes_used(stats: Any) -> int:
    """A compiled step's memory. The new state reuses the old one's buffers, so it counts once."""
    held = stats.argument_size_in_bytes + stats.output_size_in_bytes - stats.alias_size_in_bytes
    return held + stats.temp_size_in_bytes + stats.generated_code_size_in_bytes


def _bytes_wanted(refusal: str) -> int | None:
    found = _SHORTAGE.search(refusal)
    return round(float(found[1]) * 1024 ** ("KMGT".index(found[2]) + 1)) if found else None


def _optimal_seconds(cost: dict[str, float]) -> float | None:
    """The compiler's lower bound on the step's time.

    The compiler adds -1 s for each operation that it cannot time. The fractional part of a negative
    total is then the time of the other operations.
    """
    seconds = cost.get("optimal_seconds")
    return seconds % 1 if seconds is not None and seconds < 0 else seconds
