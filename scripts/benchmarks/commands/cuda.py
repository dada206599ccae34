"""Run the tests that use a GPU, then time torchlin and its peers on it to the same gap."""

import argparse
import logging
import os
import subprocess
import sys
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

os.environ["SCIPY_ARRAY_API"] = "1"  # Read as SciPy is imported; scikit-learn takes tensors only with it.

import numpy as np
import torch
from torch import Tensor

from benchmarks import markdown, ours
from benchmarks.cuda import data, peers
from benchmarks.cuda.design import Design
from benchmarks.cuda.timing import Outcome, earliest, median_seconds, timed, watched
from torchlin.columns import Categorical, Encoder, Numeric
from torchlin.kernels import choose_backend
from torchlin.objective.losses import LOGISTIC

# For each table: how to draw it, its rows, and each problem's loss, C and gap.
TABLES = {
    "clicks": (data.clicks, 45_000_000, [("logistic", 0.1, 1e-4), ("hinge", 0.03, 1e-3)]),
    "dense": (data.dense, 50_000_000, [("logistic", 1.0, 1e-4)]),
}
TESTS = ["tests/gpu", "tests/kernels"]
DEVICE = torch.device("cuda")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--share", type=float, default=1.0, help="of the rows; all of them need 80 GB")
    parser.add_argument("--limit", type=float, default=5, help="seconds after which a peer is given up")
    parser.add_argument("--no-tests", action="store_true")


def columns_of(X: data.Inputs) -> list[Numeric | Categorical] | None:
    if isinstance(X, Tensor):
        return None
    return [(Numeric if column.is_floating_point() else Categorical)(name) for name, column in X.items()]


def describe_pass(X: data.Inputs, y: Tensor) -> str:
    """One exact gradient, against a copy of as many bytes as it reads."""
    encoder = Encoder(columns_of(X)).fit(X)
    batch, backend = encoder.encode(X, y), choose_backend("auto", DEVICE)
    w = torch.randn(encoder.numbers + 2 + encoder.levels, 1, device=DEVICE) / 10
    seconds = median_seconds(lambda: backend.gradient(batch, w, LOGISTIC))
    rate = sum(tensor.nbytes for tensor in batch.tensors()) / seconds
    source = batch.numbers[: len(batch) // 2]
    copy = 2 * source.nbytes / median_seconds(partial(torch.empty_like(source).copy_, source))
    return (
        f"{1e3 * seconds:.1f} ms, {rate / 1e9:.0f} GB/s: {rate / copy:.0%} of a copy's {copy / 1e9:.0f} GB/s"
    )


def race(
    X: data.Inputs,
    y: Tensor,
    host: tuple[data.OnHost, np.ndarray],
    loss: str,
    C: float,
    target: float,
    limit: float,
) -> dict[str, Outcome]:
    def fit(X: data.Inputs | data.OnHost, y: Tensor | np.ndarray, **options: object) -> ours.Estimator:
        return ours.estimator(loss, C, columns=columns, **options).fit(X, y)

    columns = columns_of(X)
    runs = {
        "torchlin": [timed(fit, X, y) for _ in range(4)][1:],
        "torchlin, from host memory": [timed(partial(fit, device="cuda"), *host) for _ in range(2)],
    }
    fit(host[0][:100_000], host[1][:100_000], device="cpu")
    runs["torchlin on the CPU"] = [timed(partial(fit, device="cpu"), *host)]
    tight, design = fit(X, y, tol=target / 100), Design(X)
    optimum = design.objective(design.weights_of(tight), y, loss, C)

    def gap_of(w: Tensor) -> float:
        return design.objective(w, y, loss, C) / optimum - 1

    outcomes = {}
    for name, results in runs.items():
        seconds, model = sorted(results, key=lambda result: result[0])[(len(results) - 1) // 2]
        outcomes[name] = Outcome(seconds, gap_of(design.weights_of(model)), model.n_iter_)
    next(peers.eager_lbfgs(X, y, loss, C))  # Every peer warms up, as torchlin has.
    outcomes["eager L-BFGS"] = earliest(watched(peers.eager_lbfgs(X, y, loss, C)), gap_of, target, limit)
    restarted = {
        "scikit-learn lbfgs": isinstance(X, Tensor) and loss == "logistic" and peers.scikit_learn,
        "cuML": find_spec("cuml") is not None and loss == "logistic" and peers.cuml,
        "plain Lightning": peers.plain_lightning,
    }
    for name, peer in restarted.items():
        if peer:
            run = partial(timed, peer, X, y, loss, C)
            run(1)
            outcomes[name] = earliest(run, gap_of, target, limit)
    return outcomes


def run(options: argparse.Namespace) -> int:
    if not torch.cuda.is_available():
        print("This benchmark needs a CUDA GPU, and torch sees none.", file=sys.stderr)
        return 2
    if not options.no_tests:
        workers = str(min(8, os.cpu_count() or 1))
        command = [sys.executable, "-m", "pytest", "-q", "-n", workers, "-m", "cuda or triton", *TESTS]
        if subprocess.run(
            command, cwd=Path(__file__).parents[3], env=os.environ | {"OMP_NUM_THREADS": "2"}
        ).returncode:
            return 1
    warnings.simplefilter("ignore")  # Peers are stopped early on purpose.
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    print(
        f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} CPU threads, torch {torch.__version__}\n"
    )
    markdown.header("Case", "Contestant", "Seconds", "Against torchlin", "Gap", "Iterations")
    passes = []
    for table in options.tables:
        draw, rows, problems = TABLES[table]
        X, y = draw(int(rows * options.share), DEVICE)
        passes.append(f"One pass over {table}: {describe_pass(X, y)}")
        host = data.on_host(X), y.cpu().numpy()
        for loss, C, target in problems:
            outcomes = race(X, y, host, loss, C, target, options.limit)
            for name, (seconds, gap, iterations) in outcomes.items():
                short, ratio = "" if gap <= target else "over ", seconds / outcomes["torchlin"].seconds
                figures = f"{short}{seconds:.3g}", f"{short}{ratio:.1f}x", f"{gap:.1e}"
                markdown.row(f"{table}, {loss}", name, *figures, iterations)
        del X, y, host
    print("", *passes, sep="\n")
    return 0
