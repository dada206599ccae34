"""glum, on tabmat's categorical matrices. It has no softmax or hinge, and forms the whole Hessian."""

import numpy as np
import tabmat
from glum import GeneralizedLinearRegressor

from benchmarks.contestant import Fitted, Task
from benchmarks.design import Table
from benchmarks.peers.encoding import Encoded, encode


def fit(X: Table, y: np.ndarray, task: Task, iterations: int) -> Fitted:
    encoded = encode(X, task)
    matrix = tabmat.DenseMatrix(encoded.numbers) if isinstance(encoded, Encoded) else encoded.csr().tocsc()
    if isinstance(encoded, Encoded) and encoded.sizes:
        categories = (
            tabmat.CategoricalMatrix(codes, categories=np.arange(size), dtype=np.float32)
            for codes, size in zip(encoded.codes, encoded.sizes, strict=True)
        )
        matrix = tabmat.SplitMatrix([matrix, *categories])
    model = GeneralizedLinearRegressor(
        family="binomial",
        alpha=1 / (task.C * len(y)),
        l1_ratio=task.l1_ratio,
        max_iter=iterations,
        gradient_tol=1e-12,
    ).fit(matrix, y)
    return encoded.fitted(model.coef_, model.intercept_)
