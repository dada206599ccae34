"""The training and test sets of the RBF benchmark."""

import gzip
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

from benchmarks.datasets import ADULT_COLUMNS, REAL, data_path

#: Accuracy and the time to predict are measured on this many test rows at most.
TEST_ROWS = 20_000


class Split(NamedTuple):
    """The inputs need no further scaling. `gamma` is None for scikit-learn's "scale"."""

    X: np.ndarray | pd.DataFrame
    y: np.ndarray
    test_X: np.ndarray | pd.DataFrame
    test_y: np.ndarray
    gamma: float | None = None


def _held_out(
    X: np.ndarray | pd.DataFrame, y: np.ndarray, test_rows: int, gamma: float | None = None
) -> Split:
    return Split(X[:-test_rows], y[:-test_rows], X[-test_rows:], y[-test_rows:], gamma)


def _shuffled(name: str) -> tuple[np.ndarray | pd.DataFrame, np.ndarray]:
    X, y = REAL[name]()
    order = np.random.default_rng(0).permutation(len(y))
    return X.iloc[order] if isinstance(X, pd.DataFrame) else X[order], np.unique(y, return_inverse=True)[1][
        order
    ]


def first(split: Split, rows: int) -> Split:
    return split._replace(X=split.X[:rows], y=split.y[:rows])


@cache
def covertype(name: str = "covertype-binary") -> Split:
    """By default class 2 against the rest. The ten measurements are standardised, and a fifth is held out."""
    frame, y = _shuffled(name)
    X, cut = np.array(frame, np.float32), len(y) * 4 // 5
    X[:, :10] = (X[:, :10] - X[:cut, :10].mean(0, np.float64)) / X[:cut, :10].std(0, np.float64)
    return _held_out(X, y, len(y) - cut, 0.3)


def faces() -> Split:
    X, y = _shuffled("faces")
    return _held_out(np.asarray(X, np.float32) / np.max(X), y, len(y) // 4)


@cache
def fashion() -> Split:
    """From $FASHION_MNIST, or where Debian's dataset-fashion-mnist puts it. Pixels run from 0 to 1."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))

    def read(part: str) -> tuple[np.ndarray, np.ndarray]:
        images, labels = (
            np.frombuffer(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
            for name in ("images-idx3", "labels-idx1")
        )
        return images[16:].reshape(-1, 784) / np.float32(255), labels[8:].astype(int)

    return Split(*read("train"), *read("t10k"))


def usps() -> Split:
    train, test = (np.loadtxt(data_path(f"usps/zip.{part}.gz")) for part in ("train", "test"))
    return Split(train[:, 1:], train[:, 0].astype(int), test[:, 1:], test[:, 0].astype(int))


def adult() -> Split:
    """Raw frames, unlike the others."""
    options = {"names": ADULT_COLUMNS, "skipinitialspace": True, "na_values": "?", "comment": "|"}
    parts = []
    for name in ("data", "test"):
        frame = pd.read_csv(data_path(f"adult/adult.{name}"), **options).drop(columns="fnlwgt")
        labels = frame.pop("income").str.startswith(">").to_numpy(int)
        parts += [frame, labels]
    return Split(*parts)


def one_hot(split: Split) -> Split:
    """As arrays, with standardised numbers, for peers that take no frame."""
    if not isinstance(split.X, pd.DataFrame):
        return split
    frame, numeric = pd.concat([split.X, split.test_X]), split.X.select_dtypes("number")
    frame[numeric.columns] = (frame[numeric.columns] - numeric.mean()) / numeric.std()
    X = pd.get_dummies(frame, dummy_na=False).to_numpy(np.float32)
    return split._replace(X=X[: len(split.y)], test_X=X[len(split.y) :])


def waves(seed: int, rows: int, width: int, classes: int, frequency: float, noise: float) -> Split:
    """Each class's score is a sum of random waves, whose `frequency` makes the boundaries smooth or fine."""
    generator = np.random.default_rng(seed)
    X = generator.standard_normal((rows + TEST_ROWS, width), np.float32)
    directions = generator.normal(0, frequency / width**0.5, (width, 60))
    scores = np.cos(X @ directions + generator.uniform(0, 2 * np.pi, 60)) @ generator.normal(
        size=(60, classes)
    )
    scores = (scores - scores.mean(0)) / scores.std(0) + noise * generator.gumbel(size=scores.shape)
    return _held_out(X, scores.argmax(1), TEST_ROWS, max(frequency**2 / 4, 1) / width)


def clusters(seed: int, rows: int, width: int, classes: int, noise: float) -> Split:
    """Several Gaussian clusters for each class, with a share `noise` of random labels."""
    informative = min(width, 14)
    options = {"n_classes": classes, "n_clusters_per_class": 2 + 8 // classes, "class_sep": 1 + classes / 26}
    X, y = make_classification(
        rows + TEST_ROWS,
        width,
        n_informative=informative,
        n_redundant=(width - informative) // 2,
        flip_y=noise,
        random_state=seed,
        **options,
    )
    return _held_out(((X - X.mean(0)) / X.std(0)).astype(np.float32), y, TEST_ROWS)


def drawn(seed: int, fewest: int, most: int) -> tuple[str, Split]:
    """A description, and a table whose kind, shape and noise the seed decides."""
    generator = np.random.default_rng([seed, 1])
    rows = int(round(fewest * (most / fewest) ** generator.random(), -2))
    width, classes = int(generator.choice([10, 10, 16, 30, 100])), int(generator.choice([2, 2, 2, 3, 7, 26]))
    kind, noise = ("smooth", "fine", "clusters")[seed % 3], float(generator.choice([0.1, 0.4, 1.0]))
    if kind == "clusters":
        return f"clusters, seed {seed}", clusters(seed, rows, width, classes, noise / 10)
    shape = (width, classes, 1.2) if kind == "smooth" else (min(width // 3, 8), classes, 4.0)
    return f"{kind}, seed {seed}", waves(seed, rows, *shape, noise)
