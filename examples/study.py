"""The command line that the studies share."""

import argparse
from collections.abc import Callable
from pathlib import Path


def run(study: Callable[..., dict[str, float]], description: str, *paths: str) -> None:
    """Call `study(*data paths, folder for the plots)`, and print the figures that it returns."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    for name in paths or ("data",):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, default=Path("plots"), help="the folder to draw in")
    *data, out = vars(parser.parse_args()).values()
    out.mkdir(parents=True, exist_ok=True)
    for name, value in study(*data, out).items():
        print(f"{name}: {value:.4f}")
