"""Time whole processes on a file of clicks that is over the memory limit, beside Vowpal Wabbit."""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from benchmarks.click_file import click_file, sorted_click_file, wabbit_file
from benchmarks.processes import Measured, python
from scipy.special import expit
from sklearn.metrics import log_loss

HELD_OUT = 500_000
# On 2M rows this was the best of seven rates of the default update and four settings of FTRL.
WABBIT = [
    "--loss_function",
    "logistic",
    "-b",
    "24",
    "--ftrl",
    "--ftrl_alpha",
    "0.1",
    "--holdout_off",
    "--quiet",
]


def train(
    rows: int, scratch: Path, *flags: object, env: dict[str, str] | None = None
) -> tuple[Measured, Any]:
    measured = python(
        *("-m", "torchlin", "train", "--data", sorted_click_file(rows), "--target", "click", "--C", 0.1),
        *("--validation", 0, "--json", "--log-dir", scratch, *flags),
        env=env,
    )
    return measured, json.loads(measured.out)


def sizes(rows: int, scratch: Path) -> None:
    print("| Rows | Train, s | µs a row | Heap, GB | Gap | Predict, s | Heap, GB |\n" + "|---" * 7 + "|")
    for count in (rows // 10, rows):
        measured, report = train(count, scratch, "--memory-limit", "1GB")
        gap = report["objective"] / train(count, scratch, "--tol", 1e-6)[1]["objective"] - 1
        data, out = sorted_click_file(count), scratch / "out.parquet"
        predicted = python("-m", "torchlin", "predict", report["model"], "--data", data, "--out", out)
        print(
            f"| {count:,} | {measured.seconds:.1f} | {1e6 * measured.seconds / count:.1f} | "
            f"{measured.heap:.2f} "
            f"| {gap:.1e} | {predicted.seconds:.1f} | {predicted.heap:.2f} |"
        )


def wabbit(rows: int, scratch: Path, passes: int = 4) -> None:
    data, held_out, test = wabbit_file(rows), click_file(HELD_OUT, True), wabbit_file(HELD_OUT, True)
    ours, report = train(rows, scratch, "--memory-limit", "1GB")
    evaluated = python("-m", "torchlin", "evaluate", report["model"], "--data", held_out, "--json")
    print("| Work | Seconds | Against torchlin | Held-out log loss |\n|---|---|---|---|")
    print(
        f"| torchlin | {ours.seconds:.1f} | 1x | "
        f"{json.loads(evaluated.out)['metrics']['test']['log_loss']:.5f} |"
    )
    model, scores, best = scratch / "vw", scratch / "scores", np.inf
    for count in range(1, passes + 1):
        again = ("--passes", count, "--cache_file", scratch / "cache", "--kill_cache") * (count > 1)
        seconds = python("-m", "vowpalwabbit", "-d", data, "-f", model, *again, *WABBIT).seconds
        python("-m", "vowpalwabbit", "-d", test, "-i", model, "-t", "-p", scores, "--quiet")
        loss = log_loss(pd.read_csv(held_out, usecols=["click"]).click, expit(np.loadtxt(scores)))
        print(
            f"| Vowpal Wabbit, {count} pass(es) | {seconds:.1f} | {seconds / ours.seconds:.2f}x | "
            f"{loss:.5f} |"
        )
        if loss >= best:
            break
        best = loss


def ranks(rows: int, scratch: Path) -> None:
    print(
        f"| Ranks of one thread | `fit` of {rows // 10:,} rows in memory, s | Of {rows:,}, s | `train` on "
        "the file, s |"
    )
    print("|---" * 4 + "|")
    process, script = psutil.Process(), Path(__file__).parent / "benchmarks" / "rank_fit.py"
    cores, env = process.cpu_affinity(), {**os.environ, "OMP_NUM_THREADS": "1"}
    for count in (1, 2):
        process.cpu_affinity(cores[:count])  # Or the threads that read and write would borrow a second core.
        launcher = ("-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node", count)
        fits = [float(python(*launcher, script, size, env=env).out) for size in (rows // 10, rows)]
        whole = train(rows, scratch, "--devices", count, "--memory-limit", "1GB", env=env)[0].seconds
        print(f"| {count} | {fits[0]:.2f} | {fits[1]:.1f} | {whole:.1f} |")
    process.cpu_affinity(cores)


def main() -> None:
    parts = {part.__name__: part for part in (sizes, wabbit, ranks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](arguments.rows, Path(scratch))
        print(flush=True)


if __name__ == "__main__":
    main()
