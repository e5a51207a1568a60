"""`graphprompt sort`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the output of `discover`")
    parser.add_argument("--images", metavar="FOLDER", help="where the images have moved to")
    parser.add_argument(
        "--out", required=True, metavar="FOLDER", help="a new folder, or an earlier sort"
    )
    parser.add_argument("--copy", action="store_true", help="copy the images; by default, link")
    parser.add_argument("--confirmed", action="store_true", help="leave out mere suggestions")


def run(arguments: argparse.Namespace) -> None:
    from tqdm import tqdm

    from graphprompt.review.folder import DiscoveryFolder
    from graphprompt.review.sorting import sort_images

    with tqdm(unit="image", delay=2, leave=False, disable=None) as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        written = sort_images(
            DiscoveryFolder(arguments.folder, arguments.images),
            arguments.out,
            copy=arguments.copy,
            only_confirmed=arguments.confirmed,
            progress=advance,
        )
    print(written)
