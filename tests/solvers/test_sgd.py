"""The textbook solvers, step for step against plain versions that know nothing of torchlin."""

import numpy as np
import pandas as pd
import pytest
import torch
from combinations import each_pair
from scipy import sparse
from torch.nn import functional as F

from torchlin import LinearSVM, LogisticRegression, TrainingError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ROWS, BATCH, ALPHA, CLIP = 50, 8, 0.05, 0.3


@pytest.fixture(params=["numba", "torch"])
def backend(request):
    return request.param


def inputs(classes, kind):
    generator = np.random.default_rng(classes)
    frame = pd.DataFrame(generator.normal(size=(ROWS, 2)), columns=["a", "b"])
    frame["c"] = generator.choice(list("pqrstuvwxyz"), ROWS)
    one_hot = pd.get_dummies(frame, prefix_sep="=", dtype=float)
    y, weights = np.arange(ROWS) % classes, generator.uniform(0.5, 6, ROWS)
    if kind == "sparse":
        return (
            sparse.csr_array(one_hot),
            one_hot.set_axis(list(map(str, range(one_hot.shape[1]))), axis=1),
            y,
            weights,
        )
    return frame, one_hot, y, weights


def assert_same_weights(model, names, w, b):
    coef = pd.DataFrame(model.coef_, columns=model.get_feature_names_out())[names]
    np.testing.assert_allclose(coef.to_numpy(), w.T, rtol=1e-4, atol=2e-5)
    np.testing.assert_allclose(model.intercept_, b, rtol=1e-4, atol=2e-5)


@each_pair(
    {
        "kind": ["frame", "sparse"],
        "solver": ["sgd", "adagrad"],
        "loss, classes": [("logistic", 2), ("logistic", 3), ("hinge", 2), ("squared_hinge", 3)],
    }
)
def test_sgd_and_adagrad_are_torchs(backend, kind, solver, loss, classes):
    X, one_hot, y, weights = inputs(classes, kind)
    outputs = 1 if classes == 2 else classes
    matrix, targets, shares = (
        torch.tensor(one_hot.to_numpy()),
        torch.tensor(y),
        torch.tensor(weights / weights.mean()),
    )
    signs = F.one_hot(targets)[:, -outputs:] * 2 - 1
    w = torch.zeros(matrix.shape[1], outputs, dtype=torch.float64, requires_grad=True)
    b = torch.zeros(outputs, dtype=torch.float64, requires_grad=True)
    rule = torch.optim.SGD if solver == "sgd" else torch.optim.Adagrad
    optimizer = rule([{"params": [w], "weight_decay": ALPHA}, {"params": [b]}], lr=0.3)
    norms = []
    for epochs in (1, 2, 3):
        for rows in torch.arange(ROWS).split(BATCH):
            scores = matrix[rows] @ w + b
            if loss == "logistic":
                logits = F.pad(scores, (1, 0)) if classes == 2 else scores
                losses = F.cross_entropy(logits, targets[rows], reduction="none")
            else:
                losses = (F.relu(1 - signs[rows] * scores) ** (1 if loss == "hinge" else 2)).sum(1)
            optimizer.zero_grad()
            (losses * shares[rows]).mean().backward()
            norms.append(torch.nn.utils.clip_grad_norm_([w, b], CLIP))
            optimizer.step()
        model = LogisticRegression() if loss == "logistic" else LinearSVM(loss=loss)
        model.set_params(solver=solver, alpha=ALPHA, learning_rate=0.3, batch_size=BATCH, clip_norm=CLIP)
        model.set_params(scale=None, shuffle=False, max_epochs=epochs, backend=backend).fit(X, y, weights)
        assert_same_weights(model, one_hot.columns, w.detach().numpy(), b.detach().numpy())
    assert max(norms) > CLIP


@each_pair(
    {
        "kind": ["frame", "sparse"],
        "project": [False, True],
        "clip_norm": [None, CLIP],
        "batch_size": [1, BATCH],
    }
)
def test_pegasos_is_the_papers(backend, kind, project, clip_norm, batch_size):
    X, one_hot, y, _ = inputs(2, kind)
    matrix, signs, alpha = one_hot.to_numpy(), 2.0 * y - 1, 0.0137
    w, b, t, projections = np.zeros(matrix.shape[1]), 0.0, 0, 0
    for epochs in (1, 2, 3):
        for start in range(0, ROWS, batch_size):
            x, sign, t = matrix[start : start + batch_size], signs[start : start + batch_size], t + 1
            duals = sign * (sign * (x @ w + b) < 1) / len(x)
            if clip_norm:
                duals *= clip_norm / max(clip_norm, np.linalg.norm(np.append(duals @ x, duals.sum())))
            rate = 1 / (alpha * t)
            w, b = (1 - rate * alpha) * w + rate * duals @ x, b + rate * duals.sum()
            if project and np.linalg.norm(w) > alpha**-0.5:
                w, projections = w * alpha**-0.5 / np.linalg.norm(w), projections + 1
        model = LinearSVM(loss="hinge", solver="pegasos", alpha=alpha, batch_size=batch_size, project=project)
        model.set_params(scale=None, shuffle=False, max_epochs=epochs, clip_norm=clip_norm, backend=backend)
        assert_same_weights(model.fit(X, y), one_hot.columns, w[:, None], b)
    assert bool(projections) == project


@pytest.mark.parametrize("solver", ["sgd", "adagrad", "pegasos"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_each_comes_near_the_optimum_on_sorted_rows(table, solver, l1_ratio):
    X, y = table(20_000)
    X, y = X.iloc[np.argsort(y)], np.sort(y)
    model = LogisticRegression(alpha=0.01, l1_ratio=l1_ratio)
    optimum = model.fit(X, y).objective_
    assert model.set_params(solver=solver, max_epochs=10).fit(X, y).objective_ == pytest.approx(
        optimum, rel=0.01
    )


def test_weights_count_in_batches_of_one():
    model = LogisticRegression(solver="sgd", batch_size=1, learning_rate=0.01, tol=0, max_epochs=100)
    model.fit([[0.0], [0.0]] * 50, [1, 0] * 50, sample_weight=[3, 1] * 50)
    assert model.predict_proba([[0.0]])[0, 1] == pytest.approx(0.75, abs=0.01)


def test_divergence_is_an_error_and_leaves_no_model(table, backend):
    model = LinearSVM(solver="sgd", learning_rate=1e6, clip_norm=None, backend=backend)
    with pytest.raises(TrainingError, match="diverged.*learning_rate"):
        model.fit(*table(500))
    assert not hasattr(model, "module_")


def test_a_run_that_still_swings_has_not_converged():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(200, 4))
    y = X[:, 0] + generator.normal(size=200) > 0
    model = LogisticRegression(solver="pegasos").fit(X, y)
    assert model.objective_ == pytest.approx(LogisticRegression().fit(X, y).objective_, rel=0.02)


@pytest.mark.parametrize("solver", ["sgd", "adagrad"])
def test_steps_that_settle_have_converged_only_within_tol(table, solver):
    X, y = table(600)
    optimum = LogisticRegression(alpha=0.05).fit(X, y).objective_
    for tol, wanted in ((1e-2, True), (1e-7, False)):
        model = LogisticRegression(alpha=0.05, solver=solver, tol=tol, batch_size=32).fit(X, y)
        assert model.converged_ == wanted == (model.objective_ <= optimum * (1 + tol))


def test_steps_too_small_to_move_have_not_converged(table):
    model = LogisticRegression(solver="sgd", learning_rate=1e-8).fit(*table(300))
    assert not model.converged_ and "settled short of the optimum" in model.stop_reason_
    assert model.history_[-1]["gap"] > 0.1


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("C", [0.01, 1])
def test_pegasos_finds_the_rates_of_rare_classes(classes, C):
    X = sparse.random_array((3000, 10), density=0.1, rng=classes)
    y = np.where(np.arange(3000) % 150 < classes, np.arange(3000) % 150, 0)
    model = LogisticRegression(C=C, solver="pegasos", max_epochs=40).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X).mean(0), np.bincount(y) / 3000, rtol=0.2)
