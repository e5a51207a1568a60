"""What each command does. JAX is imported as late as possible, so that mistakes show fast."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphprompt.cli import discover as discover_command
from graphprompt.cli import review as review_command
from graphprompt.cli import sort as sort_command
from graphprompt.cli.logs import shorten_library_logs
from graphprompt.config import list_presets, names_a_run
from graphprompt.config.tables import list_tables, load_table
from graphprompt.methods import Config, load_config
from graphprompt.methods.idle import check_keys_are_read, given_keys
from graphprompt.methods.registry import offline_preset
from graphprompt.runtime.allocator import keep_freed_memory
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import markdown, markdown_row


def train(arguments: Namespace) -> None:
    source, overrides = _config_source(arguments)
    keep_freed_memory()
    config = load_config(source, overrides)
    out = arguments.out or _default_run(config, source, overrides)
    _start_jax(arguments)
    from graphprompt.runs import tasks, training
    from graphprompt.runtime.devices import say
    from graphprompt.training import results
    from graphprompt.training.run_folder import RunFolder

    check_keys_are_read([config], given_keys(source, overrides), tasks.has_begun(RunFolder(out)))
    say(f"run folder: {out}")
    say(results.summarise(training.train(config, out)))


def evaluate(arguments: Namespace) -> None:
    _start_jax(arguments)
    from graphprompt.runs import exporting, training
    from graphprompt.runtime.devices import say
    from graphprompt.training import results

    measure: Callable[..., dict[str, Any]] = training.evaluate
    if exporting.is_export(arguments.run):
        measure = exporting.evaluate_export
    elif _is_config(arguments.run):
        measure = training.evaluate_weights
    figures = measure(arguments.run, arguments.overrides, arguments.out)
    say(json.dumps(figures, indent=2) if arguments.json else results.summarise(figures))


def predict(arguments: Namespace) -> None:
    _start_jax()
    from graphprompt.cli.predict import predict_to_csv

    count = predict_to_csv(arguments.run, arguments.images, arguments.out)
    print(f"wrote {count:,} predictions to {arguments.out}")


def export(arguments: Namespace) -> None:
    _start_jax()
    from graphprompt.cli.predict import open_model
    from graphprompt.runs.exporting import export, export_for_transformers

    write = export_for_transformers if arguments.format == "transformers" else export
    write(arguments.run, arguments.out, open_model)
    print(f"exported {arguments.run} to {arguments.out}")


def report(arguments: Namespace) -> None:
    _start_jax()
    from graphprompt.runs.report import write_report

    print(f"wrote {write_report(arguments.runs, arguments.out)}")


def discover(arguments: Namespace) -> None:
    _start_jax(arguments)
    discover_command.run(arguments)


def review(arguments: Namespace) -> None:
    # A server may stay open for days, and must not keep an accelerator from `discover`.
    os.environ["JAX_PLATFORMS"] = "cpu"
    _start_jax()
    review_command.run(arguments)


def sort(arguments: Namespace) -> None:
    sort_command.run(arguments)


def plan(arguments: Namespace) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"  # importing a user's method must not take the TPU
    config = load_config(arguments.config, arguments.overrides)
    from graphprompt.tools.planning import format_plan, plan

    figures = plan(config, arguments.topology)
    print(json.dumps(figures, indent=2) if arguments.json else format_plan(figures))


def sweep(arguments: Namespace) -> None:
    keep_freed_memory()
    _start_jax(arguments)
    from graphprompt.runtime.devices import say
    from graphprompt.tools import sweep

    config, overrides = _given_source(arguments)
    say(sweep.sweep(config, overrides, arguments.out, arguments.figures, arguments.baseline))


def table(arguments: Namespace) -> None:
    if arguments.table is None:
        print("\n".join(f"{name:28}{load_table(name).title}" for name in list_tables()))
        return
    loaded = load_table(arguments.table)
    if arguments.out is None and not arguments.no_train:
        raise UserError("Give --out a folder for the table's runs.")
    if arguments.no_train:
        os.environ["JAX_PLATFORMS"] = "cpu"  # the command that is training holds the accelerator
    else:
        keep_freed_memory()
        _start_jax(arguments)
    from graphprompt.runtime.devices import say
    from graphprompt.tools.table import TableRuns

    # Without --out, an empty folder shows the table with no finished runs.
    folder = (
        contextlib.nullcontext(arguments.out) if arguments.out else tempfile.TemporaryDirectory()
    )
    with folder as out:
        runs = TableRuns(loaded, arguments.overrides, out, arguments.rows, arguments.arms)
        say(runs.text() if arguments.no_train else runs.train())


def prepare(arguments: Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    from graphprompt import data

    source = data.prepare(config.data, arguments.out)
    print("train on it with:", shlex.join([f"data.source={source}", f"data.path={arguments.out}"]))


def doctor(arguments: Namespace) -> None:
    keep_freed_memory()
    config = load_config(*_config_source(arguments))
    _start_jax(arguments)
    from graphprompt.runtime.devices import say
    from graphprompt.runtime.hosts import start_devices, wait_for_hosts
    from graphprompt.tools.doctor import examine

    start_devices()
    findings, failed = examine(config, arguments.out), []
    say(markdown(("Check", "Result", "Details"), ()).rstrip())
    for name, finding in findings:
        say(markdown_row((name, *finding)).rstrip())
        sys.stdout.flush()  # if the next check hangs, the table shows which
        if finding.verdict == "FAILED":
            failed.append(name)
    wait_for_hosts()
    if failed:  # every host knows of the failure, so they can all exit normally
        sys.exit(f"error: these checks failed: {'; '.join(failed)}.")


def presets(_: Namespace) -> None:
    print("\n".join(list_presets()))


def _start_jax(hosts: Namespace | None = None) -> None:
    """Prepares JAX for a command.

    `hosts` holds the flags for several hosts. Without it, the command runs on this host alone.
    """
    from graphprompt.runtime.devices import enable_compilation_cache, use_most_gpu_memory
    from graphprompt.runtime.hosts import join_hosts, keep_to_one_tpu_chip

    shorten_library_logs()
    use_most_gpu_memory()
    if hosts:
        join_hosts(hosts.coordinator, hosts.num_processes, hosts.process_id, hosts.detect_cluster)
    else:
        keep_to_one_tpu_chip()
    enable_compilation_cache()


def _config_source(arguments: Namespace) -> tuple[str, list[str]]:
    """Returns the preset or file, and the overrides. Without a CONFIG it is a digits preset."""
    source, overrides = _given_source(arguments)
    return source or offline_preset(overrides), overrides


def _given_source(arguments: Namespace) -> tuple[str | None, list[str]]:
    """Returns CONFIG and the overrides. If CONFIG is omitted, argparse gives it an override."""
    source, overrides = arguments.config, arguments.overrides
    if source and "=" in source and not os.path.isfile(source):
        return None, [source, *overrides]
    return source, overrides


def _is_config(name: str) -> bool:
    path = Path(name)
    is_file = path.suffix in (".yaml", ".yml") and path.is_file()
    return is_file or (name in list_presets() and not path.is_dir())


def _default_run(config: Config, source: str, overrides: list[str]) -> str:
    """Names a run folder after the config and a hash of the overrides that affect the result."""
    overrides = [text for text in overrides if names_a_run(config, text.partition("=")[0])]
    name = source if source in list_presets() else Path(source).stem
    folder = "runs/" + re.sub(r"[^\w-]", "-", name)
    digest = hashlib.sha256(json.dumps(sorted(overrides)).encode()).hexdigest()[:6]
    return f"{folder}-{digest}" if overrides else folder
