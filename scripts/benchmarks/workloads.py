"""Workloads that a seed draws from the families that users bring, so that nothing can be tuned to them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.cases import Case
from benchmarks.datasets import Dataset

_FEWEST_ROWS, _MOST_ROWS, _MOST_CLASSES = 1000, 10_000_000, 1000
_ROWS_EACH_CLASS = 20
# Limits that keep a run within an hour at a `size` of 1: on entries times (1 + outputs / 8), where a number
# counts a quarter; on rows times outputs; and on weights.
_MOST_WORK, _MOST_SCORES, _MOST_WEIGHTS = 1.2e7, 4e6, 2e6


def _between(rng: Generator, low: float, high: float, skew: float = 1.0) -> int:
    """Log-uniform. A `skew` above 1 favours small values."""
    return round(low * (high / low) ** rng.random() ** skew)


def _rows(rng: Generator, entries: float, classes: int, size: float) -> int:
    fewest, outputs = max(_FEWEST_ROWS, _ROWS_EACH_CLASS * classes), classes if classes > 2 else 1
    most = min(size * _MOST_WORK / entries / (1 + outputs / 8), size * _MOST_SCORES / outputs, _MOST_ROWS)
    return _between(rng, fewest, max(most, fewest), 0.5)


def _zipf(rng: Generator, levels: int, shape: int | tuple[int, ...]) -> np.ndarray:
    return ((levels + 1) ** rng.random(shape)).astype(np.int32) - 1


def _labels(rng: Generator, scores: np.ndarray, imbalance: float) -> np.ndarray:
    """Drawn from a softmax of the scores, which range from mostly noise to nearly separable."""
    scores = (scores - scores.mean(0)) * (rng.choice([0.7, 1.5, 3.0]) / scores.std())
    scores += rng.gumbel(size=scores.shape) - imbalance * np.linspace(0, 1, scores.shape[1])
    return scores.argmax(1)


def _correlated(rng: Generator, rows: int, width: int) -> np.ndarray:
    """Columns of unit variance that share a few factors."""
    loadings = rng.normal(0, rng.choice([0.1, 0.5, 1.5]), (_between(rng, 1, max(width / 2, 1)), width))
    X = rng.standard_normal((rows, len(loadings)), np.float32) @ loadings.astype(np.float32)
    X += rng.standard_normal((rows, width), np.float32)
    return X / np.sqrt(1 + np.square(loadings).sum(0), dtype=np.float32)


def _frame(rng: Generator, rows: int, classes: int, width: int, sizes: list[int], rare: float) -> Dataset:
    """Numbers, half of them skewed; and categories, some of which follow the one before."""
    numbers = _correlated(rng, rows, width)
    scores = numbers @ rng.normal(size=(width, classes)).astype(np.float32)
    numbers[:, ::2] = np.exp(numbers[:, ::2]) * 100
    frame, codes = pd.DataFrame(numbers).add_prefix("x"), np.zeros(rows, np.int32)
    for place, size in enumerate(sizes):
        follows = rng.random(rows) < rng.choice([0, 0, 0.7])
        codes = np.where(follows, codes % size, _zipf(rng, size, rows))
        scores += rng.normal(0, rng.random(), (size, classes)).astype(np.float32)[codes]
        frame[f"c{place}"] = pd.Categorical(rng.permutation(size)[codes])
    return frame, _labels(rng, scores, rare)


class Shape(NamedTuple):
    rows: int
    columns: int
    #: Takes a generator.
    make: Callable[[Generator], Dataset]
    scale: str | None = "standard"


def mixed(rng: Generator, classes: int, size: float) -> Shape:
    width, most = _between(rng, 3, 30), min(5000, _MOST_WEIGHTS / classes / 10)
    sizes = [_between(rng, 2, most, 2) for _ in range(_between(rng, 2, 15))]
    rows = _rows(rng, width / 4 + len(sizes), classes, size)
    make = partial(_frame, rows=rows, classes=classes, width=width, sizes=sizes, rare=3 * rng.random())
    return Shape(rows, width + len(sizes), make)


def clicks(rng: Generator, classes: int, size: float) -> Shape:
    width = int(rng.choice([0, 2, 6, 13]))
    sizes = [_between(rng, 3, 1e6) for _ in range(_between(rng, 6, 40))]
    rows = _rows(rng, width / 4 + len(sizes), classes, size)
    make = partial(_frame, rows=rows, classes=classes, width=width, sizes=sizes, rare=rng.uniform(2, 5))
    return Shape(rows, width + len(sizes), make)


def dense(rng: Generator, classes: int, size: float) -> Shape:
    width = _between(rng, 5, 300)
    rows = _rows(rng, 1 + width / 4, classes, size)

    def make(rng: Generator) -> Dataset:
        X = _correlated(rng, rows, width)
        y = _labels(rng, X @ rng.normal(size=(width, classes)).astype(np.float32), 3 * rng.random())
        X += rng.normal(size=width).astype(np.float32)
        X *= rng.lognormal(size=width).astype(np.float32)
        return X.astype(rng.choice(["float32", "float64"]), copy=False), y

    return Shape(rows, width, make)


def unit_vectors(rng: Generator, rows: int, width: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """With a common direction and a spectrum that falls by a power law; and their labels."""
    rank = 192
    y, centres = rng.integers(classes, size=rows), rng.normal(0, rng.uniform(0.1, 0.5), (classes, rank))
    spectrum = np.arange(1, rank + 1) ** -rng.uniform(0.3, 0.7)
    basis = rng.normal(size=(rank, width)) * (spectrum / np.linalg.norm(spectrum))[:, None]
    latent = rng.standard_normal((rows, rank), np.float32) + centres.astype(np.float32)[y]
    X = latent @ basis.astype(np.float32) + rng.normal(0, rng.uniform(0.2, 1.5), width).astype(np.float32)
    X += rng.standard_normal((rows, width), np.float32) * np.float32(rng.uniform(0.2, 0.7))
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


def embeddings(rng: Generator, classes: int, size: float) -> Shape:
    width = int(rng.choice([384, 384, 512, 768, 768, 1024, 1536, 3072]))
    rows = _rows(rng, width / 4, classes, size)
    scale = "standard" if rng.random() < 1 / 3 else None
    return Shape(rows, width, lambda rng: unit_vectors(rng, rows, width, classes), scale)


def text(rng: Generator, classes: int, size: float) -> Shape:
    """TF-IDF of words by Zipf's law, some of them from the class's own ranking."""
    words, length = _between(rng, 2000, min(500_000, _MOST_WEIGHTS / classes)), _between(rng, 8, 150)
    rows = _rows(rng, length, classes, size)

    def make(rng: Generator) -> Dataset:
        y = _zipf(rng, classes, rows) if rng.random() < 0.5 else rng.integers(classes, size=rows)
        owners = np.repeat(np.arange(rows, dtype=np.int32), 1 + rng.poisson(length - 1, rows))
        topical = rng.random(len(owners)) < rng.uniform(0.3, 1.5) / length**0.7
        tokens = (
            _zipf(rng, words, len(owners)) + topical * rng.integers(words, size=classes)[y][owners]
        ) % words
        entries = np.ones(len(owners)), (owners, rng.permutation(words).astype(np.int32)[tokens])
        counts = sparse.csr_array(entries, (rows, words))
        return sparse.csr_array(TfidfTransformer().fit_transform(counts[:, counts.sum(0) > 0])), y

    return Shape(rows, words, make)


FAMILIES = (mixed, clicks, dense, embeddings, text)


def drawn(seed: int, size: float = 1) -> tuple[str, Case]:
    """A name that describes it, and the case. The families take turns."""
    rng, family = np.random.default_rng([seed, 0]), FAMILIES[seed % len(FAMILIES)]
    classes = 2 if family is clicks or rng.random() < 0.4 else _between(rng, 3, _MOST_CLASSES, 1.7)
    loss = str(rng.choice(["logistic", "logistic", "squared_hinge", "hinge"]))
    l1_ratio = float(loss != "hinge" and rng.random() < 0.2)  # No peer has the hinge under L1.
    C = float(f"{10 ** rng.triangular(-3, 0, 3):.1g}")
    rows, columns, make, scale = family(rng, classes, size)
    options = [loss, *["L1"] * int(l1_ratio), f"C={C:g}", *["unscaled"] * (scale is None)]
    return f"{family.__name__} {seed}: {rows:,} x {columns:,}, {classes} classes, {', '.join(options)}", Case(
        lambda: make(np.random.default_rng([seed, 1])),
        loss,
        C,
        1e-3 if loss == "hinge" else 1e-4,
        l1_ratio=l1_ratio,
        provable=False,
        scale=scale,
    )
