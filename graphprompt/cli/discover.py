"""`graphprompt discover`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", metavar="IMAGES")
    parser.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="key=value",
        help="config values to change, such as data.image_size=112",
    )
    parser.add_argument(
        "--labels", metavar="FILE.csv", help="or `none`; by default, the sub-folders' names"
    )
    parser.add_argument("--classes", type=int, metavar="N", help="known and novel together")
    parser.add_argument("--no-train", action="store_true", help="only cluster frozen features")
    parser.add_argument("--out", required=True, metavar="DIR")


def run(arguments: argparse.Namespace) -> None:
    from graphprompt.discovery import discover

    discover(
        arguments.images,
        labels=arguments.labels,
        classes=arguments.classes,
        train=not arguments.no_train,
        out=arguments.out,
        overrides=arguments.overrides,
    )
