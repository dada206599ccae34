"""The command line: arguments in, tables and progress out."""

from torchlin.cli.app import main

__all__ = ["main"]
