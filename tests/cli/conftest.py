import numpy as np
import pandas as pd
import pytest
from processes import Result

from torchlin.cli import main


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """Run a command in this process. The first argument is split at spaces; the others are not."""

    def command(words, *more):
        status = main([*words.split(), *map(str, more)])
        return Result(status, *capsys.readouterr())

    return command


@pytest.fixture(scope="session")
def customers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": [f"{number:05}" for number in range(300)],
            "age": rng.normal(40, 10, 300).round(1),
            "plan": rng.choice(["basic", "plus", "pro"], 300),
            "member": rng.random(300) < 0.5,
        }
    )
    logit = (frame.age - 40) / 5 + 2 * (frame.plan == "pro") - frame.member
    return frame.assign(label=np.where(rng.logistic(size=300) < logit, "good", "bad"))


@pytest.fixture
def train(run, customers):
    """Train on a frame, by default the customers, saved as `rows.csv`."""

    def command(words="", *more, frame=customers):
        frame.to_csv("rows.csv", index=False)
        return run(f"train --data rows.csv --target label --verbose 0 {words}", *more)

    return command


@pytest.fixture(scope="session")
def sales(table):
    """Sorted by label, with levels that come late and some rows that have no label."""
    frame, y = table(4000)
    generator = np.random.default_rng(1)
    frame = frame.assign(label=np.where(y, "yes", "no")).sort_values(
        "label", kind="stable", ignore_index=True
    )
    return frame.assign(
        id=np.arange(4000),
        day=(np.datetime64("2024-01-01") + generator.integers(400, size=4000)).astype(str),
        tags=["|".join(generator.choice(list("pqrstu"), count)) for count in generator.integers(1, 4, 4000)],
        late=np.where(np.arange(4000) > 3500, generator.choice(["x", "y", "z"], 4000), "x"),
        w=generator.integers(0, 4, 4000),
        label=frame.label.mask(generator.random(4000) < 0.01),
    )
