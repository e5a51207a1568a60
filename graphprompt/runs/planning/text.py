"""A plan's figures, for reading."""

from collections.abc import Mapping
from typing import Any


def format_plan(figures: Mapping[str, Any]) -> str:
    chips, devices = figures["chips"], figures["devices"]
    each = "chip" if chips == devices else "device"
    hardware = f"{chips} × {figures['device_kind']}"
    lines = [
        f"{figures['topology']}: {hardware}{'' if chips == devices else f' as {devices} devices'}",
        f"{figures['model']} in {figures['precision']}, {figures['image_size']} px, "
        f"{figures['classes']:,} classes, batch {figures['batch_size']:,} "
        f"({figures['batch_size'] // devices:,} a {each})",
        *figures["assumptions"],
    ]
    for name, stage in figures["stages"].items():
        rows = _rows(stage, each, figures["memory_limit_bytes"])
        lines += ["", f"{name}: {'fits' if stage['fits'] else 'does not fit'}"]
        lines += [f"  {label:<24}{value}" for label, value in rows.items()]
    if figures["suggestions"]:
        lines += ["", "Each of these was compiled, and fits:"]
        lines += [f"  {' '.join(overrides)}" for overrides in figures["suggestions"]]
    elif not figures["fits"]:
        lines += [
            "",
            "No batch size fits, with or without model.remat. "
            "Use a smaller model or data.image_size, or chips with more memory.",
        ]
    return "\n".join(lines)


def _rows(stage: Mapping[str, Any], each: str, limit: int) -> dict[str, str]:
    memory, was_compiled = stage["memory_bytes"], stage["flops"] is not None
    used = "too much" if memory is None else f"{'' if was_compiled else 'at least '}{_size(memory)}"
    rows = {f"memory a {each}": f"{used} of {_size(limit)}"}
    if was_compiled:
        total = _flops(stage["flops_all_devices"])
        rows[f"FLOPs a {each}"] = f"{_flops(stage['flops'])} ({total} in all)"
    rows[f"collectives a {each}"] = _size(stage["collective_bytes"])
    for kind, found in stage["collectives"].items():
        rows[f"  {kind}"] = (
            f"{_size(found['bytes'])} in {found['calls']:,}, the largest {_size(found['largest'])}"
        )
    if stage["optimal_seconds"]:
        rows["step time"] = (
            f"{1000 * stage['optimal_seconds']:,.2f} ms at best, by the compiler's model"
        )
    return rows


def _size(count: float) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def _flops(count: float) -> str:
    return _scaled(count, 1000, ("", "k", "M", "G", "T", "P"))


def _scaled(count: float, base: int, units: tuple[str, ...]) -> str:
    power = sum(count >= base**power for power in range(1, len(units)))
    return f"{count / base**power:.{2 if power else 0}f} {units[power]}".strip()
