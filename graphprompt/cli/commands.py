"""What each command does. JAX is imported as late as possible, so that mistakes show fast."""

import hashlib
import json
import logging
import re
import shlex
import sys
from argparse import Namespace
from pathlib import Path

from graphprompt.cli import discover as discover_command
from graphprompt.config import list_presets, load_config, warn_of_idle_keys
from graphprompt.runtime.allocator import keep_freed_memory


def train(arguments: Namespace) -> None:
    source, overrides = arguments.config, arguments.overrides
    if source is None or ("=" in source and not Path(source).is_file()):
        overrides = [source, *overrides] if source else overrides
        source = "promptcal/digits" if "method=promptcal" in overrides else "gcr/digits"
    config = load_config(source, overrides)
    warn_of_idle_keys([config], [text.partition("=")[0] for text in overrides])
    out = arguments.out or _default_run(source, overrides)
    keep_freed_memory()
    _start_jax(arguments)
    from graphprompt.runs import training
    from graphprompt.runtime.devices import say
    from graphprompt.training import results

    say(f"run folder: {out}")
    say(results.summarise(training.train(config, out)))


def evaluate(arguments: Namespace) -> None:
    _start_jax(arguments)
    from graphprompt.runs import training
    from graphprompt.runtime.devices import say
    from graphprompt.training import results

    figures = training.evaluate(arguments.run, arguments.overrides)
    say(json.dumps(figures, indent=2) if arguments.json else results.summarise(figures))


def predict(arguments: Namespace) -> None:
    _start_jax()
    from graphprompt.cli.predict import predict_to_csv

    count = predict_to_csv(arguments.run, arguments.images, arguments.out)
    print(f"wrote {count:,} predictions to {arguments.out}")


def export(arguments: Namespace) -> None:
    _start_jax()
    from graphprompt.runs.exporting import export

    export(arguments.run, arguments.out)
    print(f"exported {arguments.run} to {arguments.out}")


def report(arguments: Namespace) -> None:
    _start_jax()
    from graphprompt.runs.report import write_report

    print(f"wrote {write_report(arguments.runs, arguments.out)}")


def discover(arguments: Namespace) -> None:
    _start_jax()
    discover_command.run(arguments)


def plan(arguments: Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    from graphprompt.runs.planning import format_plan, plan

    figures = plan(config, arguments.topology)
    print(json.dumps(figures, indent=2) if arguments.json else format_plan(figures))


def sweep(arguments: Namespace) -> None:
    keep_freed_memory()
    _start_jax(arguments)
    from graphprompt.runs import sweep
    from graphprompt.runtime.devices import say

    figures = arguments.figures.split(",") if arguments.figures else []
    say(sweep.sweep(arguments.config, arguments.overrides, arguments.out, figures))


def prepare(arguments: Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    from graphprompt import data

    source = data.prepare(config.data, arguments.out)
    print("train on it with:", shlex.join([f"data.source={source}", f"data.path={arguments.out}"]))


def presets(_: Namespace) -> None:
    print("\n".join(list_presets()))


def _start_jax(hosts: Namespace | None = None) -> None:
    from graphprompt.runtime.devices import enable_compilation_cache
    from graphprompt.runtime.hosts import join_hosts

    enable_compilation_cache()
    _quiet_failed_saves()
    if hosts:
        join_hosts(hosts.coordinator, hosts.num_processes, hosts.process_id, hosts.detect_cluster)


def _quiet_failed_saves() -> None:
    """Orbax prints a traceback from each thread and write of a failed save. We report it once."""

    def unless_abandoned_write(error: "sys.UnraisableHookArgs") -> None:
        if str(error.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(error)

    # Orbax closes its event loop at the first failed write, and asyncio logs those that follow.
    for library in ("absl", "asyncio"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    sys.unraisablehook = unless_abandoned_write


def _default_run(source: str, overrides: list[str]) -> str:
    """The same command gives the same folder, and other overrides another."""
    from graphprompt.training.run_folder import names_a_run

    overrides = [text for text in overrides if names_a_run(text.partition("=")[0])]
    name = source if source in list_presets() else Path(source).stem
    folder = "runs/" + re.sub(r"[^\w-]", "-", name)
    digest = hashlib.sha256(json.dumps(sorted(overrides)).encode()).hexdigest()[:6]
    return f"{folder}-{digest}" if overrides else folder
