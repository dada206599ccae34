"""Time raw text to a fitted model, beside TfidfVectorizer with LinearSVC, and fastText if it is installed."""

import argparse
import os
import secrets
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

import torchlin
from benchmarks import markdown
from benchmarks.commands.search import timed
from benchmarks.datasets import data_path
from benchmarks.texts import short_texts

type Result = tuple[str, float, float]


def ours(train: pd.DataFrame, test: pd.DataFrame, repeats: int) -> list[Result]:
    """With every default. The first fit is repeated, since it may compile."""
    results = []
    for model in (torchlin.LinearSVM(), torchlin.LogisticRegression()):
        seconds, _ = timed(partial(model.fit, train, "label"), repeats + 1)
        results.append((f"`{type(model).__name__}`", seconds, model.score(test, "label")))
    return results


def scikit_learn(train: pd.DataFrame, test: pd.DataFrame, repeats: int) -> list[Result]:
    """With the same terms as ours, and LIBLINEAR's own `tol`, which is quicker and as accurate."""
    vectoriser = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+", sublinear_tf=True)
    reading, features = timed(partial(vectoriser.fit_transform, train["text"].tolist()), repeats)
    solving, model = timed(partial(LinearSVC(dual=True, tol=0.1).fit, features, train["label"]), repeats)
    accuracy = model.score(vectoriser.transform(test["text"]), test["label"])
    return [("`TfidfVectorizer` and `LinearSVC`", reading + solving, accuracy)]


def fast_text(train: pd.DataFrame, test: pd.DataFrame, **settings: float) -> list[Result]:
    """On all cores, with bigrams. Cleaning the text and writing its file are not timed."""
    if not find_spec("fasttext"):
        return []
    import fasttext

    cleaned = [rows["text"].str.lower().str.replace(r"[,.?!]", "", regex=True) for rows in (train, test)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.txt")
        path.write_text("".join("__label__" + train["label"].astype(str) + " " + cleaned[0] + "\n"))
        fit = partial(fasttext.train_supervised, str(path), wordNgrams=2, thread=os.cpu_count(), verbose=0)
        seconds, model = timed(partial(fit, **settings))
    predicted = np.ravel(model.predict(cleaned[1].tolist())[0])
    accuracy = np.mean(predicted == "__label__" + test["label"].astype(str))
    given = ", ".join(f"{name}={value}" for name, value in settings.items())
    return [(f"fastText, `{given}`", seconds, float(accuracy))]


def show(work: str, results: list[Result]) -> None:
    for name, seconds, accuracy in results:
        markdown.row(work, name, seconds, f"{seconds / results[0][1]:.3g}x", f"{accuracy:.4f}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=1_000_000, help="how many synthetic texts; 0 for none")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="by default a fresh one")


def run(options: argparse.Namespace) -> None:
    print(f"Seed {options.seed}\n")
    markdown.header("Texts", "Model", "Seconds", "Against `LinearSVM`", "Test accuracy")
    train, test = (
        pd.read_csv(data_path(f"clinc150/{part}.csv.gz")).rename(columns={"intent": "label"})
        for part in ("train", "test")
    )
    results = ours(train, test, 3) + scikit_learn(train, test, 3)
    show("clinc150", results + fast_text(train, test, dim=50, epoch=25, lr=1.0, bucket=200_000))
    if options.rows:
        texts = short_texts(options.rows + 50_000, options.seed)
        train, test = texts[: options.rows], texts[options.rows :]
        results = ours(train, test, 1) + scikit_learn(train, test, 1)
        for epochs in (1, 2):
            results += fast_text(train, test, dim=10, epoch=epochs, lr=0.2)
        show(f"{options.rows:,} synthetic", results)
