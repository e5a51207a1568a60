"""`python train.py ARGS` is `graphprompt train ARGS`."""

import sys

from graphprompt.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
