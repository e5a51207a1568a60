"""`graphprompt review`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the output of `discover`")
    parser.add_argument("--images", metavar="FOLDER", help="where the images have moved to")
    parser.add_argument("--port", type=int, default=0, metavar="N", help="by default a free one")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def run(arguments: argparse.Namespace) -> None:
    from graphprompt.review.server import serve

    serve(
        arguments.folder,
        port=arguments.port,
        browser=not arguments.no_browser,
        images=arguments.images,
    )
