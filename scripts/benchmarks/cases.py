"""The problems that are timed."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, lru_cache, partial

import numpy as np
import pandas as pd
from lightning.pytorch.callbacks import Timer
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks import cache, kernel_data, ours
from benchmarks.click_file import click_frame
from benchmarks.datasets import REAL, Dataset, data_path
from benchmarks.design import LinearModel
from benchmarks.reference import Reference

_ROWS = 2_000_000
_LONGEST_REFERENCE = timedelta(seconds=45)


@dataclass(frozen=True)
class Case:
    """A data set, a loss, its C and the gap to reach."""

    load: Callable[[], Dataset]
    loss: str
    C: float
    target: float
    l1_ratio: float = 0.0
    #: Whether the reference can solve it in minutes. If not, the optimum is that of a far tighter torchlin
    #: fit.
    provable: bool = True
    scale: str | None = "standard"
    #: Parts of the names of the only peers that come near, where the others would take an hour to search.
    peers: tuple[str, ...] = ("",)

    @property
    def data(self) -> Dataset:
        return _loaded(self.load)

    @property
    def reference(self) -> Reference:
        return _expanded(self.load, self.scale)

    @cached_property
    def optimum(self) -> float:
        """Right to a twentieth of the target gap or better."""
        tol = self.target / 20
        if not self.provable:
            key = "tight-" + cache.digest(
                self.reference.design.digest, self.data[1], self.loss, self.C, self.l1_ratio
            )
            if cache.read(key) is None:
                model = ours.estimator(self.loss, self.C, l1_ratio=self.l1_ratio, scale=self.scale, tol=tol)
                model.fit(*self.data, callbacks=[Timer(_LONGEST_REFERENCE)])
                cache.write(key, self.reference.objective(model, self.loss, self.C, self.l1_ratio))
            return float(cache.read(key))
        return self.reference.optimum(self.loss, self.C, self.l1_ratio, tol=tol)

    def gap(self, model: LinearModel) -> float:
        return self.reference.objective(model, self.loss, self.C, self.l1_ratio) / self.optimum - 1


# The large sets take gigabytes, so only the latest is kept.
@lru_cache(1)
def _loaded(load: Callable[[], Dataset]) -> Dataset:
    return load()


@lru_cache(1)
def _expanded(load: Callable[[], Dataset], scale: str | None) -> Reference:
    return Reference(*_loaded(load), scale)


def _dense() -> Dataset:
    """100 columns that share ten factors, each with its own mean and spread."""
    rng = np.random.default_rng(0)
    loadings, truth = rng.normal(0, 0.6, (10, 100)).astype(np.float32), rng.normal(0, 0.1, 100)
    X = rng.standard_normal((_ROWS, 100), np.float32)
    # Term by term, because a matrix product rounds differently from one BLAS to the next, and the cache
    # of optima is keyed by content.
    for block in np.array_split(X, _ROWS // 1_000):
        for loading in loadings:
            block += rng.standard_normal((len(block), 1), np.float32) * loading
    labels = rng.logistic(size=_ROWS) < np.einsum("ij,j", X, truth) - 0.5
    X += rng.normal(size=100).astype(np.float32)
    X *= rng.uniform(0.2, 5, 100).astype(np.float32)
    return X, labels.astype(np.int8)


def _numbers(rows: int, columns: int, classes: int = 2) -> Dataset:
    """Each column is correlated with the one before it."""
    rng = np.random.default_rng([rows, columns])
    X = rng.standard_normal((rows, columns), np.float32)
    X[:, 1:] += 0.7 * X[:, :-1]
    truth = rng.normal(0, 1.5 / np.sqrt(columns), (classes, columns)).astype(np.float32)
    return X, (np.einsum("ij,kj->ik", X, truth) + rng.gumbel(size=(rows, classes))).argmax(1)


def _words() -> Dataset:
    """300,000 documents of 50 words, from a million that follow Zipf's law, each of unit length."""
    rng, rows, width = np.random.default_rng(3), 300_000, 1_000_000
    words = rng.permutation(width)[(width ** rng.random(rows * 50)).astype(int) - 1].astype(np.int32)
    X = sparse.csr_matrix(
        (np.full(len(words), 50**-0.5, np.float32), words, np.arange(rows + 1, dtype=np.int32) * 50),
        (rows, width),
    )
    X.sum_duplicates()
    scores = X @ rng.normal(0, 2, width)
    return X, (rng.logistic(size=rows) < scores - scores.mean()).astype(np.int8)


def _fashion() -> Dataset:
    return kernel_data.fashion()[:2]


def _clinc() -> Dataset:
    frame = pd.read_csv(data_path("clinc150/train.csv.gz"))
    return TfidfVectorizer(ngram_range=(1, 2)).fit_transform(frame["text"]), frame["intent"].to_numpy()


_clicks = partial(click_frame, _ROWS)
_NEWTON = ("newton-cholesky", "lbfgs", "LIBLINEAR primal")
CASES = {
    "clicks-logistic": Case(_clicks, "logistic", 0.1, 1e-4, provable=False, peers=("Snap ML dual",)),
    "clicks-hinge": Case(_clicks, "hinge", 0.03, 1e-3, provable=False, peers=("Snap ML dual",)),
    "dense": Case(_dense, "logistic", 1.0, 1e-4, provable=False, peers=_NEWTON),
    "adult-logistic": Case(REAL["adult"], "logistic", 1.0, 1e-4),
    "adult-hinge": Case(REAL["adult"], "hinge", 1.0, 1e-3),
    "covertype-logistic": Case(REAL["covertype-binary"], "logistic", 1.0, 1e-4),
    "covertype-hinge": Case(REAL["covertype-binary"], "hinge", 1.0, 1e-3),
    "covertype-softmax": Case(REAL["covertype"], "logistic", 1.0, 1e-4),
    "flights": Case(REAL["flights"], "logistic", 1.0, 1e-4),
    "fashion": Case(_fashion, "logistic", 0.01, 1e-4, provable=False),
    "amazon-logistic": Case(REAL["amazon"], "logistic", 1.0, 1e-4),
    "amazon-hinge": Case(REAL["amazon"], "hinge", 1.0, 1e-3),
    "a9a-logistic": Case(REAL["a9a"], "logistic", 1.0, 1e-4),
    "a9a-squared-hinge": Case(REAL["a9a"], "squared_hinge", 1.0, 1e-4),
    "clinc150-logistic": Case(_clinc, "logistic", 10.0, 1e-4, provable=False),
    "clinc150-svm": Case(_clinc, "squared_hinge", 1.0, 1e-4, provable=False),
    "dense-20": Case(partial(_numbers, _ROWS, 20), "logistic", 1.0, 1e-4, provable=False, peers=_NEWTON),
    "20M-by-5": Case(partial(_numbers, 20_000_000, 5), "logistic", 1.0, 1e-4),
    "30k-by-5000": Case(partial(_numbers, 30_000, 5000), "logistic", 0.001, 1e-4, provable=False),
    "million-sparse": Case(_words, "logistic", 1.0, 1e-4, provable=False),
    "100-classes": Case(partial(_numbers, 50_000, 50, 100), "logistic", 1.0, 1e-4, provable=False),
    "credit-C-0.001": Case(REAL["credit"], "logistic", 0.001, 1e-4),
    "bank-C-1000": Case(REAL["bank"], "logistic", 1000.0, 1e-4),
    "adult-l1": Case(REAL["adult"], "logistic", 0.1, 1e-4, l1_ratio=1.0),
    "amazon-l1": Case(REAL["amazon"], "logistic", 1.0, 1e-4, l1_ratio=1.0, provable=False),
    "saheart": Case(REAL["saheart"], "logistic", 1.0, 1e-4),
}
