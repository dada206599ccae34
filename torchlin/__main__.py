"""`python -m torchlin`."""

from torchlin.cli import run

if __name__ == "__main__":
    run()
