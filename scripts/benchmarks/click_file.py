"""The synthetic clicks as a CSV file, written once to the user's cache."""

from pathlib import Path

import pyarrow.csv

from benchmarks.cache import folder
from torchlin.atomic import replacing
from torchlin.data.synthetic import clicks


def click_file(rows: int) -> Path:
    path = folder() / f"clicks-{rows}.csv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            options = pyarrow.csv.WriteOptions(quoting_style="none")
            pyarrow.csv.write_csv(clicks(rows), scratch, options)
    return path
