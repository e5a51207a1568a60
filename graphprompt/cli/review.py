"""`graphprompt review`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port",
        type=int,
        default=0,
        metavar="N",
        help="the port to listen on; by default any free port",
    )
    parser.add_argument(
        "--no-browser",
        action="store_true",
        help="print the page's address without opening a browser, for example to use an SSH tunnel",
    )


def run(arguments: argparse.Namespace) -> None:
    from graphprompt.review.server import serve

    serve(
        arguments.folder,
        port=arguments.port,
        browser=not arguments.no_browser,
        images=arguments.images,
    )
