"""`python -m torchlin`."""

import sys

from torchlin.cli import main

if __name__ == "__main__":
    sys.exit(main())
