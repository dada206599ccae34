"""Time scoring and evaluating clicks, beside a scikit-learn pipeline."""

import argparse
from functools import partial

import pandas as pd
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline

import torchlin
from benchmarks import markdown
from benchmarks.click_file import click_frame
from benchmarks.peers.pipeline import scaler_and_one_hot
from benchmarks.processes import best_seconds

_RECORDS = 10_000


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype(dict.fromkeys(frame.select_dtypes("category"), "str"))


def compare(trained: int, scored: pd.DataFrame) -> None:
    X, y = click_frame(trained, 0)
    model = torchlin.LogisticRegression(C=0.1).fit(X, y)
    levels = [sorted(X[name].cat.categories) for name in X.select_dtypes("category")]
    encoder = scaler_and_one_hot(categories=levels, handle_unknown="ignore")
    # Scoring takes as long whatever the weights are, so a few rows fit them.
    pipeline = make_pipeline(encoder, SGDClassifier("log_loss")).fit(as_text(X[:1000]), y[:1000])
    text, levels_shown = as_text(scored), f"{model.encoder_.levels:,}"
    frames = {
        f"{len(text):,} rows of text": text,
        f"{len(text):,} rows of categories": scored,
        "One row": text[:1],
    }
    for name, frame in frames.items():
        ours = best_seconds(partial(model.predict_proba, frame), 5)
        theirs = best_seconds(partial(pipeline.predict_proba, frame), 1 if len(frame) > 1 else 5)
        markdown.row(name, levels_shown, ours, theirs, f"{theirs / ours:.3g}x")
    # Each call has another record, so that its levels are not in cache. The pipeline takes it as one row.
    records = text[:_RECORDS].to_dict("records")
    first = best_seconds(partial(model.predict_proba, records[0]), 1)
    ours = best_seconds(lambda: [model.predict_proba(record) for record in records], 3) / len(records)
    markdown.row("One record", levels_shown, ours, theirs, f"{theirs / ours:.3g}x")
    markdown.row("The first record", levels_shown, first, theirs, f"{theirs / first:.3g}x")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=2_000_000)


def run(options: argparse.Namespace) -> None:
    count = options.rows
    markdown.header("`predict_proba` of", "Levels", "torchlin, s", "Pipeline, s", "Lead")
    for trained in (count, 2000):
        compare(trained, click_frame(count // 4, 1)[0])
    model, (X, y), held_out = torchlin.LogisticRegression(C=0.1), click_frame(count, 0), click_frame(count, 1)
    fit = best_seconds(lambda: model.fit(X, y), 3)
    evaluation = best_seconds(lambda: torchlin.reporting.evaluate(model, *held_out), 3)
    print(
        f"\nEvaluating {count:,} rows with intervals: {evaluation:.2f} s, or {evaluation / fit:.1f} fits of "
        f"{fit:.2f} s."
    )
