"""Train a model. The same command as `torchlin train`; run it with --help to see the options."""

import sys

from torchlin.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
