"""The command line's arguments and exit statuses. Heavy imports wait until a command runs."""

import argparse
import errno
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from graphprompt.errors import Interrupted, TrainingError, UserError, unknown

_CONFIG = "a preset such as gcr/cifar100 (`graphprompt presets` lists them) or a YAML file"


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 2 for a mistake, 1 for a failed run, and 128 + the signal for a stopped one."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _run(list(sys.argv[1:] if argv is None else argv))
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130
    except (UserError, TrainingError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            print("Free some space, and run the same command again.", file=sys.stderr)
        status = 2 if isinstance(error, UserError) else 1
        if (jax := sys.modules.get("jax")) and jax.distributed.is_initialized():
            # An orderly exit would wait for the other hosts, which may be waiting for this one.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
        return status
    return 0


def _run(argv: list[str]) -> None:
    parser, commands = _parsers()
    if not argv or argv[0].startswith("-"):
        parser.parse_args(argv)  # prints the help or the usage, and exits
    if argv[0] not in commands:
        raise unknown("command", argv[0], commands)
    arguments = commands[argv[0]].parse_intermixed_args(argv[1:])

    from graphprompt import commands as actions

    getattr(actions, argv[0])(arguments)


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(
        prog="graphprompt",
        description="Graph consistency regularisation (GCR) and PromptCAL category discovery.",
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return subparsers.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    def overrides(command: argparse.ArgumentParser, text: str, form: str = "key=value") -> None:
        command.add_argument("overrides", nargs="*", default=[], metavar=form, help=text)

    train = command("train", "train a model; the same command again resumes the run")
    train.add_argument("config", nargs="?", metavar="CONFIG", help=f"{_CONFIG}; default gcr/digits")
    overrides(train, "config values to change, such as train.epochs=5")
    train.add_argument("--out", metavar="RUN", help="the run folder; by default one under runs/")

    evaluate = command("evaluate", "measure a run's checkpoint again")
    evaluate.add_argument("run", metavar="RUN")
    overrides(
        evaluate, "such as data.path=DIR if the data has moved, or promptcal.num_classes=auto"
    )
    evaluate.add_argument("--json", action="store_true", help="print every figure as JSON")

    predict = command("predict", "label images with a trained model")
    predict.add_argument("run", metavar="RUN", help="a run, an export or the output of `discover`")
    predict.add_argument("images", metavar="IMAGES", help="an image, or a folder to search")
    predict.add_argument("--out", required=True, metavar="FILE.csv")

    export = command("export", "write a model as Orbax, safetensors and StableHLO")
    export.add_argument("run", metavar="RUN", help="a run, or the output of discover")
    export.add_argument("--out", required=True, metavar="DIR")

    report = command("report", "write one self-contained page on a run, or on several side by side")
    report.add_argument("runs", nargs="+", metavar="RUN")
    report.add_argument("--out", metavar="FILE.html", help="by default RUN/report.html for one run")

    discover = command("discover", "find the categories in a folder of partly labelled images")
    discover.add_argument("images", metavar="IMAGES")
    overrides(discover, "config values to change, such as data.image_size=112")
    discover.add_argument(
        "--labels", metavar="FILE.csv", help="or `none`; by default, the sub-folders' names"
    )
    discover.add_argument("--classes", type=int, metavar="N", help="known and novel together")
    discover.add_argument("--no-train", action="store_true", help="only cluster frozen features")
    discover.add_argument("--out", required=True, metavar="DIR")

    plan = command("plan", "compile a config's step for a TPU pod, and say whether it fits")
    plan.add_argument("config", metavar="CONFIG", help=_CONFIG)
    overrides(plan, "config values to change, such as train.batch_size=256")
    plan.add_argument("--topology", required=True, help="such as v5e:4x8")
    plan.add_argument("--json", action="store_true", help="print the figures as JSON")

    sweep = command("sweep", "train a grid of configs and seeds, and tabulate the results")
    sweep.add_argument("config", metavar="CONFIG", help=_CONFIG)
    overrides(sweep, "the values of each key, such as gcr.weight=0,1 seed=0,1,2", "key=a,b")
    sweep.add_argument("--out", required=True, metavar="DIR")
    sweep.add_argument(
        "--figures", metavar="A,B", help="what to tabulate, such as accuracy,cohesion"
    )

    prepare = command("prepare", "write a config's images as a TFDS ArrayRecord data set")
    prepare.add_argument("config", metavar="CONFIG", help=_CONFIG)
    overrides(prepare, "config values to change, such as data.path=DIR")
    prepare.add_argument("--out", required=True, metavar="DIR")

    command("presets", "list the presets")

    for several in (train, evaluate, sweep):
        hosts = several.add_argument_group("several hosts, each running the same command")
        hosts.add_argument("--coordinator", metavar="HOST:PORT", help="an address of process 0")
        hosts.add_argument("--num-processes", type=int, metavar="N")
        hosts.add_argument("--process-id", type=int, metavar="I", help="from 0 to N - 1")
        hosts.add_argument(
            "--detect-cluster",
            action="store_true",
            help="let JAX find these three on Cloud TPU or Slurm",
        )
    return parser, dict(subparsers.choices)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    from tqdm import tqdm

    tqdm.write(f"warning: {message}", file=sys.stderr)
