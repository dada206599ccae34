"""scikit-learn's LogisticRegression, LinearSVC and SGDClassifier."""

import numpy as np
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.svm import LinearSVC

from benchmarks.contestant import Fitted, Task
from benchmarks.design import Table
from benchmarks.peers.encoding import encode


def fit(
    X: Table,
    y: np.ndarray,
    task: Task,
    setting: float,
    solver: str,
    dtype: str = "float32",
    intercept_scaling: float = 1.0,
) -> Fitted:
    """`setting` is a tolerance for "liblinear" and a number of iterations for the rest."""
    shared = {"alpha": 1 / task.C, "random_state": 0}
    if solver == "liblinear" and task.loss == "logistic":
        dtype = "float64"
        model = LogisticRegression(
            solver=solver, l1_ratio=task.l1_ratio, tol=setting, max_iter=10**4, **shared
        )
        model.set_params(intercept_scaling=100 if task.l1_ratio else 10)
    elif solver == "liblinear":
        dtype = "float64"
        model = LinearSVC(loss=task.loss, tol=setting, max_iter=10**6, C=task.C, random_state=0)
        model.set_params(intercept_scaling=intercept_scaling, penalty="l1" if task.l1_ratio else "l2")
        model.set_params(dual=not task.l1_ratio)
    elif solver == "sgd":
        loss = "log_loss" if task.loss == "logistic" else task.loss
        model = SGDClassifier(loss, alpha=1 / (task.C * len(y)), max_iter=setting, tol=None, random_state=0)
        model.set_params(learning_rate="constant", eta0=0.01, average=True)
    else:
        model = LogisticRegression(
            solver=solver, max_iter=setting, tol=1e-12, l1_ratio=task.l1_ratio, **shared
        )
    encoded = encode(X, task, dtype)
    model.fit(encoded.dense() if solver == "newton-cholesky" else encoded.by_rows(), y)
    return encoded.fitted(model.coef_, model.intercept_)
