"""`graphprompt discover`."""

import argparse
import shlex


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", metavar="IMAGES", help="a folder, or embeddings as .npy")
    parser.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="key=value",
        help="config values to change, such as data.image_size=112",
    )
    parser.add_argument(
        "--labels",
        metavar="FILE",
        help="CSV, .xlsx, Parquet, JSON or `none`; by default as before, or else the sub-folders",
    )
    parser.add_argument("--label", dest="labels", help=argparse.SUPPRESS)  # short for --labels
    parser.add_argument("--path-column", metavar="NAME", help="the file's column of images")
    parser.add_argument("--label-column", metavar="NAME", help="the file's column of labels")
    parser.add_argument(
        "--label-level", type=int, metavar="N", help="the class is the Nth folder below IMAGES"
    )
    parser.add_argument(
        "--no-label",
        action="append",
        default=[],
        metavar="VALUE",
        help="a cell or folder name that means unlabelled; may be repeated",
    )
    parser.add_argument(
        "--keep-label",
        action="append",
        default=[],
        metavar="VALUE",
        help="one that is a class exactly as written, such as NA; may be repeated",
    )
    parser.add_argument(
        "--path-prefix", metavar="FOLDER", help="what the file's paths lack, or have in front"
    )
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help="only such rows give labels; commas separate values, and * is any; may be repeated",
    )
    parser.add_argument(
        "--classes",
        type=number_or_auto,
        metavar="N",
        help="known and novel together, or `auto`; DIR remembers it",
    )
    parser.add_argument("--no-train", action="store_true", help="only cluster frozen features")
    parser.add_argument(
        "--retrain", action="store_true", help="train again, on the current labels and settings"
    )
    parser.add_argument(
        "--trained-classes",
        action="store_true",
        help="let the trained model find the classes too; gains more on average, but can lose",
    )
    parser.add_argument("--out", required=True, metavar="DIR")


def number_or_auto(text: str) -> int | str:
    return text if text == "auto" else int(text)


def run(arguments: argparse.Namespace) -> None:
    from graphprompt.discovery import discover
    from graphprompt.discovery.assisting import prepare_job
    from graphprompt.runtime.devices import is_primary, say
    from graphprompt.runtime.leading import assist, leading

    if not is_primary():
        assist(prepare_job)
        return
    with leading():
        discover(
            arguments.images,
            labels=arguments.labels,
            classes=arguments.classes,
            train=not arguments.no_train,
            retrain=arguments.retrain,
            trained_classes=arguments.trained_classes,
            out=arguments.out,
            overrides=arguments.overrides,
            path_column=arguments.path_column,
            label_column=arguments.label_column,
            label_level=arguments.label_level,
            no_label=arguments.no_label,
            keep_label=arguments.keep_label,
            path_prefix=arguments.path_prefix,
            where=arguments.where,
        )
    say(f"to check and correct the result: graphprompt review {shlex.quote(arguments.out)}")
