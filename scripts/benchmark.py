"""Benchmarks, and checks of the optimum. Each command has its own --help. With none, `linear` runs."""

import argparse
import sys
from importlib import import_module

# Each is a module in benchmarks/commands with `add_arguments(parser)` and `run(options)`.
COMMANDS = {
    "linear": "time the linear models and their peers to the same gap",
    "rbf": "time the RBF SVM and its peers, and check its choice of method",
    "cuda": "run the GPU tests, and time fits on a GPU",
    "files": "time reading and encoding a CSV",
    "text": "time raw text to a model, beside scikit-learn and fastText",
    "vectors": "time a fit of embeddings in a Parquet file, beside scikit-learn",
    "large": "time out-of-core and distributed training",
    "interfaces": "time start-up, each type of input and each solver",
    "scoring": "time prediction and evaluation",
    "search": "time hyperparameter searches",
    "auto": "compare automatic bins, crosses and C with boosted trees and an EBM",
    "constrained": "time monotone, signed and offset fits, and check them against glum",
    "summary": "time a fit with its standard errors, beside statsmodels and glum",
    "coverage": "check by simulation that confidence intervals cover",
    "sweep": "check that fits reach the optimum on fixed tables",
    "sweep-random": "check the same on random problems",
}


def main(arguments: list[str]) -> int:
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help")):
        arguments = ["linear", *arguments]
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        # No other is imported: they need other libraries, and every worker process runs this file again.
        if name == arguments[0]:
            module = import_module(f"benchmarks.commands.{name.replace('-', '_')}")
            command.description = module.__doc__
            module.add_arguments(command)
    options = parser.parse_args(arguments)
    return module.run(options) or 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
