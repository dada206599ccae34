"""Train a model. The same command as `torchlin train`; run it with --help to see the options."""

import sys

from torchlin.cli import run

if __name__ == "__main__":
    run(["train", *sys.argv[1:]])
