"""`graphprompt discover`."""

import argparse
import shlex


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "images",
        metavar="IMAGES",
        help="a folder of images, which is never written to, or a .npy file of [n, d] embeddings, "
        "which are clustered without training",
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="key=value",
        help="config values to change in the preset promptcal/dinov2, such as data.image_size=112 "
        "or model.name=facebook/dinov2-base; once training has begun, repeat them in later runs",
    )
    parser.add_argument(
        "--out",
        required=True,
        metavar="DIR",
        help="the folder for the result, the report and the cache; it must lie outside IMAGES",
    )
    parser.add_argument(
        "--classes",
        type=number_or_auto,
        metavar="N",
        help="the number of known and novel classes together, or `auto` to estimate it; by "
        "default as in the last run with this DIR, or else `auto`",
    )
    parser.add_argument(
        "--no-train", action="store_true", help="only cluster the pretrained model's embeddings"
    )
    parser.add_argument(
        "--retrain",
        action="store_true",
        help="train again if the labels, images or settings have changed; by default the trained "
        "model in DIR is reused",
    )
    parser.add_argument(
        "--trained-classes",
        action="store_true",
        help="let the trained model find the classes, instead of only moving the borders between "
        "the pretrained model's classes; this gains more on average, but can lower accuracy",
    )

    labels = parser.add_argument_group(
        "labels",
        "By default an image's label is the name of its sub-folder; loose images and those in "
        "unlabelled/ have none. DIR remembers these options for the next run, and an empty value, "
        "as in --labels '', forgets one.",
    )
    labels.add_argument(
        "--labels",
        metavar="FILE",
        help="read the labels from this CSV, .xlsx, Parquet, JSON or JSON Lines file instead; "
        "`none` leaves all images unlabelled",
    )
    labels.add_argument(
        "--path-column",
        metavar="NAME",
        help="the label file's column of image paths, by name or by number from 1; "
        "site,camera,file joins several columns into a path",
    )
    labels.add_argument(
        "--label-column",
        metavar="NAME",
        help="the label file's column of labels, by name or by number from 1; fox,deer names "
        "one-hot columns, and genus,species joins several columns into a label",
    )
    labels.add_argument(
        "--path-prefix",
        metavar="FOLDER",
        help="the folders that the label file's paths lack, such as train, or have in front of "
        "the images' paths, such as /old/siteA",
    )
    labels.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help="take labels only from the rows with this value; commas separate several values, and "
        "* accepts any; may be repeated",
    )
    labels.add_argument(
        "--label-level",
        type=int,
        metavar="N",
        help="take the class from the Nth folder below IMAGES; images in fewer folders have no "
        "label",
    )
    labels.add_argument(
        "--no-label",
        action="append",
        default=[],
        metavar="VALUE",
        help="a cell or folder name that means unlabelled, ignoring case; may be repeated",
    )
    labels.add_argument(
        "--keep-label",
        action="append",
        default=[],
        metavar="VALUE",
        help="a cell or folder name that is a class exactly as written, such as NA; * keeps "
        "similar spellings apart and accepts labels that look like lists; may be repeated",
    )


def number_or_auto(text: str) -> int | str:
    return text if text == "auto" else int(text)


def run(arguments: argparse.Namespace) -> None:
    from graphprompt.discovery import discover
    from graphprompt.discovery.features.other_hosts import prepare_job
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
