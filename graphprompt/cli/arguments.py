"""The commands and their arguments."""

import argparse

from graphprompt.cli import discover, review, sort
from graphprompt.runtime.versions import package_version

DEFAULT_PRESET = "gcr/digits"
_CONFIG = "a preset such as gcr/cifar100 (`graphprompt presets` lists them) or a YAML file"


class _Version(argparse.Action):
    """Looks the version up only when asked, so that a checkout runs without being installed."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("graphprompt", package_version("graphprompt-jax") or "(not installed)")
        parser.exit()


def _add_list(parser: argparse.ArgumentParser, flag: str, meaning: str) -> None:
    """Adds an option whose value is names between commas."""
    parser.add_argument(
        flag, metavar="A,B", type=lambda x: x.split(",") if x else [], default=[], help=meaning
    )


def parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Returns the main parser, and each command's by name."""
    parser = argparse.ArgumentParser(
        prog="graphprompt",
        description="Graph consistency regularisation (GCR) and PromptCAL category discovery.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return subparsers.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    def overrides(command: argparse.ArgumentParser, text: str, form: str = "key=value") -> None:
        command.add_argument("overrides", nargs="*", default=[], metavar=form, help=text)

    train = command("train", "train a model; the same command again resumes the run")
    train.add_argument(
        "config", nargs="?", metavar="CONFIG", help=f"{_CONFIG}; default {DEFAULT_PRESET}"
    )
    overrides(train, "config values to change, such as train.epochs=5")
    train.add_argument("--out", metavar="RUN", help="the run folder; by default one under runs/")

    evaluate = command("evaluate", "measure a run again, an export or a PyTorch checkpoint")
    evaluate.add_argument(
        "run", metavar="RUN", help="a run, an export, or a config with model.init_from=FILE"
    )
    overrides(
        evaluate, "such as data.path=DIR if the data has moved, or promptcal.num_classes=auto"
    )
    evaluate.add_argument("--json", action="store_true", help="print every figure as JSON")
    evaluate.add_argument(
        "--out", metavar="DIR", help="write the split, the predictions and the embeddings there"
    )

    predict = command("predict", "label images with a trained model")
    predict.add_argument("run", metavar="RUN", help="a run, an export or the output of `discover`")
    predict.add_argument("images", metavar="IMAGES", help="an image, or a folder to search")
    predict.add_argument("--out", required=True, metavar="FILE.csv")

    export = command("export", "write a model as Orbax, safetensors and StableHLO")
    export.add_argument("run", metavar="RUN", help="a run, or the output of discover")
    export.add_argument("--out", required=True, metavar="DIR")
    export.add_argument(
        "--format",
        choices=("orbax", "transformers"),
        default="orbax",
        help="transformers writes only the encoder, for PyTorch's AutoModel",
    )

    report = command("report", "write one self-contained page on a run, or on several side by side")
    report.add_argument("runs", nargs="+", metavar="RUN")
    report.add_argument("--out", metavar="FILE.html", help="by default RUN/report.html for one run")

    discovering = command("discover", "find the categories in a folder of partly labelled images")
    discover.add_arguments(discovering)

    reviewing = command("review", "check, correct and name a discovery in the browser")
    review.add_arguments(reviewing)
    sort.add_arguments(command("sort", "put a discovery's images into a folder for each class"))

    plan = command("plan", "compile a config's step for a TPU pod, and say whether it fits")
    plan.add_argument("config", metavar="CONFIG", help=_CONFIG)
    overrides(plan, "config values to change, such as train.batch_size=256")
    plan.add_argument("--topology", required=True, help="such as v5e:4x8")
    plan.add_argument("--json", action="store_true", help="print the figures as JSON")

    sweep = command("sweep", "train a grid of configs and seeds, and tabulate the results")
    sweep.add_argument("config", metavar="CONFIG", help=f"{_CONFIG}; by default the digits")
    overrides(sweep, "the values of each key, such as gcr.weight=0,1 seed=0,1,2", "key=a,b")
    sweep.add_argument("--out", required=True, metavar="DIR")
    _add_list(sweep, "--figures", "what to tabulate, such as accuracy,cohesion")
    sweep.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="key=value",
        help="also tabulate the gains over this swept value, paired by seed, with 95%% intervals",
    )

    table = command("table", "train a published table, and print our figures beside its own")
    table.add_argument(
        "table", nargs="?", metavar="TABLE", help="a name or a YAML file; omit it to list the names"
    )
    overrides(table, "config values to change, such as data.path=DIR, or seed=0,1 for other seeds")
    table.add_argument("--out", metavar="DIR", help="the same command again resumes it")
    _add_list(table, "--rows", "train only these models or data sets")
    _add_list(table, "--arms", "train only these of the compared settings")
    table.add_argument("--no-train", action="store_true", help="print what has finished so far")

    prepare = command("prepare", "write a config's images as a TFDS ArrayRecord data set")
    prepare.add_argument("config", metavar="CONFIG", help=_CONFIG)
    overrides(prepare, "config values to change, such as data.path=DIR")
    prepare.add_argument("--out", required=True, metavar="DIR")

    doctor = command("doctor", "check this machine's devices, kernels, storage and loader")
    doctor.add_argument(
        "config", nargs="?", metavar="CONFIG", help=f"{_CONFIG}; default {DEFAULT_PRESET}"
    )
    overrides(doctor, "config values to change, such as data.path=DIR")
    doctor.add_argument(
        "--out", default=".", metavar="DIR", help="where to try a checkpoint, which is then removed"
    )

    command("presets", "list the presets")

    for opening in (evaluate, predict, export, report, reviewing):
        opening.add_argument(
            "--trust",
            "--method",
            action="append",
            default=[],
            metavar="MODULE:NAME",
            help="your own method, clusterer, source or augmentation, if a stored config names it",
        )

    for several in (train, evaluate, sweep, table, doctor, discovering):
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
