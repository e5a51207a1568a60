"""The commands and their arguments."""

import argparse

from graphprompt.cli import discover, review, sort
from graphprompt.runtime.versions import package_version

_CONFIG = "a preset such as gcr/cifar100 (`graphprompt presets` lists them) or a YAML file"
_OPTIONAL_CONFIG = f"{_CONFIG}; by default gcr/digits, or the digits preset of method=NAME"
_RUNS_AND_TABLE = "the folder for the runs, table.md and table.csv"


class _Version(argparse.Action):
    """Looks the version up only when asked, so that a checkout runs without being installed."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("graphprompt", package_version("graphprompt-jax") or "(not installed)")
        parser.exit()


def _add_list(parser: argparse.ArgumentParser, flag: str, meaning: str) -> None:
    """Adds an option whose value is a comma-separated list of names."""
    parser.add_argument(
        flag, metavar="A,B", type=lambda x: x.split(",") if x else [], default=[], help=meaning
    )


def parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Returns the main parser, and each command's parser by name."""
    parser = argparse.ArgumentParser(
        prog="graphprompt",
        description="Graph consistency regularisation (GCR) and PromptCAL category discovery.",
        epilog="`graphprompt COMMAND --help` describes a command. The exit status is 0 for "
        "success, 1 for a failure, 2 for a mistake in the command, config or data, and 130 or 143 "
        "after Ctrl-C or SIGTERM. Data sets and compiled programs are cached in "
        "~/.cache/graphprompt, or in $GRAPHPROMPT_CACHE.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, purpose: str, details: str = "") -> argparse.ArgumentParser:
        description = f"{purpose[0].upper()}{purpose[1:]}. {details}"
        return subparsers.add_parser(
            name, help=purpose, description=description, allow_abbrev=False
        )

    def overrides(command: argparse.ArgumentParser, text: str, form: str = "key=value") -> None:
        command.add_argument("overrides", nargs="*", default=[], metavar=form, help=text)

    train = command(
        "train",
        "train a model, or resume its run",
        "Ctrl-C saves a checkpoint, and the same command resumes from it.",
    )
    train.add_argument("config", nargs="?", metavar="CONFIG", help=_OPTIONAL_CONFIG)
    overrides(
        train,
        "config values to change, such as train.epochs=5; key=null clears an optional key, and a "
        "list is written [a,b]",
    )
    train.add_argument(
        "--out",
        metavar="RUN",
        help="the run folder; by default a folder under runs/ that is named after the config and "
        "its overrides",
    )

    evaluate = command(
        "evaluate", "compute the metrics of a run, an export or a PyTorch checkpoint"
    )
    evaluate.add_argument(
        "run",
        metavar="RUN",
        help="a run folder or an export; for a PyTorch checkpoint, give a preset or YAML file "
        "here and add model.init_from=FILE",
    )
    overrides(
        evaluate,
        "config values to change. A run or an export takes data.path, data.test_limit and the "
        "keys for labels, such as data.labels. A run also takes train.batch_size, "
        "train.precision, promptcal.num_classes, promptcal.clusterer and "
        "promptcal.kmeans_restarts. An export also takes data.source, and does not remember its "
        "data.path",
    )
    evaluate.add_argument("--json", action="store_true", help="print all metrics as JSON")
    evaluate.add_argument(
        "--out",
        metavar="DIR",
        help="also write DIR/images.csv, with each image's part of the split, class and "
        "prediction, and DIR/embeddings.npy, with an embedding for each of its rows",
    )

    predict = command(
        "predict",
        "label images with a trained model",
        "It needs no training data. Unreadable files are skipped and listed.",
    )
    predict.add_argument(
        "run", metavar="RUN", help="a run folder, an export or the output folder of `discover`"
    )
    predict.add_argument(
        "images",
        metavar="IMAGES",
        help="an image, or a folder, which is searched with its sub-folders",
    )
    predict.add_argument(
        "--out",
        required=True,
        metavar="FILE.csv",
        help="a new file or an earlier prediction. It gets the columns path, label and "
        "confidence; a category-discovery model adds unfamiliar and novelty, which mark the "
        "images that are far from every class",
    )

    export = command(
        "export",
        "write a trained model as a self-contained folder",
        "The export needs neither the run folder nor the data. Load it with "
        "graphprompt.load_export, or give it to `predict` or `evaluate`.",
    )
    export.add_argument(
        "run", metavar="RUN", help="a run folder or the output folder of `discover`"
    )
    export.add_argument(
        "--out",
        required=True,
        metavar="DIR",
        help="a new or empty folder; the orbax format can also replace an earlier export",
    )
    export.add_argument(
        "--format",
        choices=("orbax", "transformers"),
        default="orbax",
        help="orbax (the default) writes the whole model, with weights as Orbax and safetensors "
        "and the program as StableHLO; transformers writes only the encoder, for PyTorch's "
        "AutoModel",
    )

    report = command(
        "report", "write a self-contained HTML report on a run, or compare several runs"
    )
    report.add_argument("runs", nargs="+", metavar="RUN", help="a run folder, finished or not")
    report.add_argument(
        "--out",
        metavar="FILE.html",
        help="a new file or an earlier report; by default RUN/report.html, or for several runs "
        "report.html in the working folder",
    )

    discovering = command(
        "discover",
        "find the categories in a folder of partly labelled images",
        "It first clusters a pretrained model's embeddings and writes a complete result. It then "
        "trains PromptCAL, and keeps the trained or the pretrained model. Run the same command "
        "again to resume, or to take in new images and your corrections.",
    )
    discover.add_arguments(discovering)

    reviewing = command(
        "review",
        "check, correct and name the result of `discover` in the browser",
        "The server listens on this machine only, and saves each edit at once. Stop it with "
        "Ctrl-C.",
    )

    sorting = command(
        "sort",
        "put the images of a `discover` result into a folder for each class",
        "The original images are only read. FOLDER/sorted.csv lists what was written.",
    )
    for opening in (reviewing, sorting):
        opening.add_argument("folder", metavar="DIR", help="the output folder of `discover`")
        opening.add_argument(
            "--images",
            metavar="FOLDER",
            help="the images' new folder, if they have moved since `discover` ran",
        )
    review.add_arguments(reviewing)
    sort.add_arguments(sorting)

    plan = command(
        "plan",
        "compile a config's training step for a TPU pod, and say whether it fits in memory",
        "It needs Linux and the `tpu` extra, but no TPU, data or weights. If the step does not "
        "fit, it lists overrides that do, and still exits with status 0.",
    )
    plan.add_argument("config", metavar="CONFIG", help=_CONFIG)
    overrides(plan, "config values to change, such as train.batch_size=256")
    plan.add_argument(
        "--topology",
        required=True,
        metavar="CHIP:GRID",
        help="the kind of chip and its grid, such as v5e:4x8, v6e:4x4 or v4:2x2x4",
    )
    plan.add_argument("--json", action="store_true", help="print the plan as JSON")

    sweep = command(
        "sweep",
        "train a grid of configs and seeds, and tabulate the results",
        "The same command again skips the finished runs and resumes the rest.",
    )
    sweep.add_argument("config", metavar="CONFIG", help=_OPTIONAL_CONFIG)
    overrides(
        sweep,
        "the values to try for each key, such as gcr.weight=0,1 seed=0,1,2; a list in brackets is "
        "one value. The grid may have up to 5,000 runs",
        "key=a,b",
    )
    sweep.add_argument("--out", required=True, metavar="DIR", help=_RUNS_AND_TABLE)
    _add_list(
        sweep,
        "--figures",
        "the metrics to tabulate; by default the method's main ones. GCR has accuracy, cohesion "
        "and separation. Category discovery has all, known, new, known_star, new_star, "
        "labelled_accuracy and validation_silhouette. Both have validation_accuracy. The prefix "
        "`last.` reads the last epoch instead of the selected checkpoint, and `frozen.` a "
        "discovery method's untrained encoder",
    )
    sweep.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="key=value",
        help="also tabulate each run's gain over the run that has this swept value and is "
        "otherwise the same, with 95%% intervals over the seeds; may be repeated",
    )

    table = command(
        "table",
        "train the runs of a published table, and print our results beside the published ones",
        "A table's rows are models or data sets, and its arms are the settings that it compares. "
        "The same command again resumes it.",
    )
    table.add_argument(
        "table",
        nargs="?",
        metavar="TABLE",
        help="a built-in table such as gcr/cifar100, or a YAML file; omit it to list the built-in "
        "tables",
    )
    overrides(table, "config values to change, such as data.path=DIR, or seed=0,1 for other seeds")
    table.add_argument("--out", metavar="DIR", help=f"{_RUNS_AND_TABLE}; required to train")
    _add_list(table, "--rows", "train only these rows")
    _add_list(table, "--arms", "train only these arms, and the arms that they start from")
    table.add_argument(
        "--no-train",
        action="store_true",
        help="only print the table, with the results of the runs that have finished",
    )

    prepare = command(
        "prepare",
        "write a config's images as a TFDS ArrayRecord data set",
        "Runs can read prepared data from a bucket. The order, names and pixels are kept, so "
        "splits stay the same. The command prints the overrides that train on the result.",
    )
    prepare.add_argument("config", metavar="CONFIG", help=_CONFIG)
    overrides(prepare, "config values to change, such as data.path=DIR")
    prepare.add_argument(
        "--out",
        required=True,
        metavar="DIR",
        help="the TFDS data folder to write into, local or in a bucket; prepared data is never "
        "overwritten",
    )

    doctor = command(
        "doctor",
        "check this machine's devices, kernels, storage and data loader",
        "It prints a Markdown table, and exits with status 1 if a check fails.",
    )
    doctor.add_argument("config", nargs="?", metavar="CONFIG", help=_OPTIONAL_CONFIG)
    overrides(doctor, "config values to change, such as data.path=DIR")
    doctor.add_argument(
        "--out",
        default=".",
        metavar="DIR",
        help="the folder or bucket in which a test checkpoint is written and then removed; by "
        "default the working folder",
    )

    command("presets", "list the built-in configs, which other commands take as CONFIG")

    for opening in (evaluate, predict, export, report, reviewing):
        opening.add_argument(
            "--trust",
            "--method",
            action="append",
            default=[],
            metavar="MODULE:NAME",
            help="allow importing this method, clusterer, data source or augmentation of your "
            "own. A stored config that names such code is refused without it; may be repeated",
        )

    for several in (train, evaluate, sweep, table, doctor, discovering):
        hosts = several.add_argument_group(
            "several hosts",
            "Run the same command on every host, with the first three options or with "
            "--detect-cluster.",
        )
        hosts.add_argument(
            "--coordinator",
            metavar="HOST:PORT",
            help="the address of process 0's host, and a free port on it",
        )
        hosts.add_argument(
            "--num-processes", type=int, metavar="N", help="the number of processes on all hosts"
        )
        hosts.add_argument(
            "--process-id", type=int, metavar="I", help="this process's number, from 0 to N - 1"
        )
        hosts.add_argument(
            "--detect-cluster",
            action="store_true",
            help="let JAX find the three values above, on Cloud TPU or Slurm",
        )
    return parser, dict(subparsers.choices)
