"""`graphprompt sort`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        required=True,
        metavar="FOLDER",
        help="a folder outside the images' folder: new, empty, or an earlier sort of these "
        "images, which is updated",
    )
    parser.add_argument(
        "--copy", action="store_true", help="copy the images, instead of making symbolic links"
    )
    parser.add_argument(
        "--confirmed",
        action="store_true",
        help="leave out the images whose class is only a suggestion, not a given or confirmed "
        "label",
    )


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
