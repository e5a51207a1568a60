"""Formats a plan for the terminal."""

from graphprompt.tools.planning.record import Plan, StagePlan


def format_plan(plan: Plan) -> str:
    chips, devices = plan["chips"], plan["devices"]
    each = "chip" if chips == devices else "device"
    hardware = f"{chips} × {plan['device_kind']}"
    lines = [
        f"{plan['topology']}: {hardware}{'' if chips == devices else f' as {devices} devices'}",
        f"{plan['model']} in {plan['precision']}, {plan['image_size']} px, "
        f"{plan['classes']:,} classes, batch {plan['batch_size']:,} "
        f"({plan['batch_size'] // devices:,} a {each})",
        *plan["assumptions"],
    ]
    for name, stage in plan["stages"].items():
        rows = _rows(stage, each, plan["memory_limit_bytes"])
        lines += ["", f"{name}: {'fits' if stage['fits'] else 'does not fit'}"]
        lines += [f"  {label:<24}{value}" for label, value in rows.items()]
    if plan["suggestions"]:
        lines += ["", "Each of these was compiled, and fits:"]
        lines += [f"  {' '.join(overrides)}" for overrides in plan["suggestions"]]
    elif not plan["fits"]:
        lines += [
            "",
            "No batch size fits, with or without model.remat. "
            "Use a smaller model or data.image_size, or chips with more memory.",
        ]
    return "\n".join(lines)


def _rows(stage: StagePlan, each: str, limit: int) -> dict[str, str]:
    memory, flops, total = stage["memory_bytes"], stage["flops"], stage["flops_all_devices"]
    bound = "at least " if flops is None else ""
    used = "too much" if memory is None else bound + _size(memory)
    rows = {f"memory a {each}": f"{used} of {_size(limit)}"}
    if flops is not None and total is not None:
        rows[f"FLOPs a {each}"] = f"{_flops(flops)} ({_flops(total)} in all)"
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
