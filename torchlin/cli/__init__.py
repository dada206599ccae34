"""The command line: arguments in, tables and progress out."""

from torchlin.cli.app import main, run

__all__ = ["main", "run"]
