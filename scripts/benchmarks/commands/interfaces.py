"""Time each way into torchlin: starting a command, each type of input, each solver and a user's Trainer."""

import argparse
import logging
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import torch
from scipy import sparse
from sklearn.datasets import load_breast_cancer

import torchlin
from benchmarks import markdown
from benchmarks.processes import best_seconds, python
from torchlin.datasets.synthetic import clicks
from torchlin.kernels import choose_backend
from torchlin.objective.losses import LOGISTIC


def starting(rows: int, scratch: Path) -> None:
    data, model = scratch / "small.csv", scratch / "model.safetensors"
    load_breast_cancer(as_frame=True).frame.to_csv(data, index=False)
    train, predict = ("-m", "torchlin", "train", "--log-dir", scratch), ("-m", "torchlin", "predict", model)
    commands = {
        "`import lightning`": ("-c", "import lightning"),
        "`--help`": ("-m", "torchlin", "--help"),
        "`train`, with no options": train,
        "`train` on 569 rows": (*train, "--data", data, "--target", "target", "--out", model),
        "`predict` on them": (*predict, "--data", data, "--out", scratch / "out.csv"),
    }

    def turn(number: int) -> list[float]:
        cold = os.environ | {"NUMBA_CACHE_DIR": str(scratch / f"empty-{number}")}
        return [python(*command, env=cold).seconds for command in commands.values()]

    turns = np.min(list(map(turn, range(2))), 0)
    markdown.header("Process", "Seconds", "Against `import lightning`")
    for name, seconds in zip(commands, turns, strict=True):
        markdown.row(name, seconds, f"{seconds / turns[0]:.2f}x")


def _numbers(rows: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    X = generator.standard_normal((rows, 40), np.float32)
    return X, generator.logistic(size=rows) < X[:, :8].sum(1)


def inputs(rows: int, scratch: Path) -> None:
    table, (X, y) = clicks(rows), _numbers(rows)
    labels, table = table["click"].to_numpy(), table.drop_columns("click")
    text = table.cast(pa.schema((f.name, getattr(f.type, "value_type", f.type)) for f in table.schema))
    kinds = {
        "Clicks, pandas categories": (table.to_pandas(), labels),
        "Clicks, pandas text": (text.to_pandas(), labels),
        "Clicks, pandas objects": (
            text.to_pandas().astype({name: object for name in text.column_names if "C" in name}),
            labels,
        ),
        "Clicks, Arrow text": (text, labels),
        "Clicks, Polars text": (pl.from_arrow(text), labels),
        "40 numbers, float32 array": (X, y),
        "40 numbers, float64 array": (X.astype(np.float64), y),
        "40 numbers, by columns": (np.asfortranarray(X), y),
        "40 numbers, tensor": (torch.from_numpy(X), y),
        "40 numbers, pandas": (pd.DataFrame(X), y),
        "40 numbers, CSR": (sparse.csr_array(X), y),
    }
    markdown.header(f"{rows:,} rows", "`fit`, s", "`predict_proba`, s", "`save` and `load`, s")
    model, path = torchlin.LogisticRegression(C=0.1), scratch / "model.safetensors"

    def saving() -> None:
        model.save(path)
        torchlin.load(path)

    for name, (X, y) in kinds.items():
        markdown.row(
            name,
            best_seconds(partial(model.fit, X, y)),
            best_seconds(partial(model.predict_proba, X)),
            best_seconds(saving),
        )


def solvers(rows: int, scratch: Path) -> None:
    table = clicks(rows)
    X, y, model = table.drop_columns("click"), table["click"], torchlin.LogisticRegression(C=0.1)
    optimum = model.set_params(tol=1e-6).fit(X, y).objective_
    markdown.header(f"{rows:,} rows of clicks", "Seconds", "Epochs", "Gap")
    for solver in ("auto", "sgd", "adagrad", "pegasos"):
        model.set_params(solver=solver, tol=None, max_epochs=None if solver == "auto" else 5)
        seconds = best_seconds(partial(model.fit, X, y))
        markdown.row(f"`{solver}`", seconds, model.n_iter_, f"{model.objective_ / optimum - 1:.0e}")

    def users_trainer() -> float:
        data = torchlin.TableDataModule(X, y, batch_size=8192)
        module = torchlin.ClassifierModule.for_data(data, C=0.1)
        lightning.Trainer(accelerator="cpu", max_epochs=5, barebones=True, limit_val_batches=0).fit(
            module, data
        )
        return module.objective(module.model, data.train).item() * rows

    gap = users_trainer() / optimum - 1
    markdown.row("Your own `Trainer`, Adagrad on 8,192 rows", best_seconds(users_trainer, 1), 5, f"{gap:.0e}")


def bandwidth(rows: int, scratch: Path) -> None:
    table, (X, y) = clicks(4 * rows), _numbers(4 * rows)
    tables = {"40 numbers": (X, y), "clicks": (table.drop_columns("click"), table["click"])}
    markdown.header("Work", "GB/s", "Of a sum's")
    markdown.row(
        "Summing an array", limit := X.nbytes / best_seconds(torch.from_numpy(X).sum, 10) / 1e9, "100%"
    )
    for name, (features, labels) in tables.items():
        encoder = torchlin.columns.Encoder().fit(features)
        batch, w = encoder.encode(features, labels), torch.zeros(encoder.numbers + 2 + encoder.levels, 1)
        work = partial(choose_backend("numba", torch.device("cpu")).gradient, batch, w, LOGISTIC)
        speed = 4 * (batch.cells + len(batch)) / best_seconds(work, 10) / 1e9
        markdown.row(f"A gradient over {name}", speed, f"{speed / limit:.0%}")


PARTS = {part.__name__: part for part in (starting, inputs, solvers, bandwidth)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))


def run(options: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")  # SGD and its variants are stopped early.
    logging.disable(logging.INFO)
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](options.rows, Path(scratch))
        print()
