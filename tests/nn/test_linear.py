import pandas as pd
import pytest
import torch
from scipy import sparse

import torchlin
from torchlin import nn
from torchlin.columns import Encoder


@pytest.mark.parametrize(("loss", "classes"), [("logistic", 2), ("logistic", 3), ("squared_hinge", 3)])
def test_a_users_own_loop_reaches_the_estimators_optimum(table, loss, classes):
    X, y = table(300, classes)
    encoder = Encoder().fit(X)
    batch = encoder.encode(X, y)
    model = nn.Linear(encoder.numbers, encoder.levels, 1 if classes == 2 else classes)
    objective = nn.Objective(loss, alpha=0.01)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=300, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        value = objective(model, batch)
        value.backward()
        return value

    optimizer.step(closure)
    estimator = torchlin.LogisticRegression if loss == "logistic" else torchlin.LinearSVM
    assert closure().item() * 300 == pytest.approx(estimator(alpha=0.01).fit(X, y).objective_, rel=1e-4)


def test_an_unknown_level_gets_no_gradient():
    encoder = Encoder().fit(pd.DataFrame({"c": ["a"]}))
    model = nn.Linear(encoder.numbers, encoder.levels)
    model(encoder.encode(pd.DataFrame({"c": ["a", "new", "a"]}))).sum().backward()
    assert model.table.weight.grad.tolist() == [[0], [2]]


def test_sparse_rows_can_be_sliced_and_picked():
    matrix = sparse.random_array((30, 8), density=0.2, rng=0, dtype="float32")
    batch, model = Encoder().fit(matrix).encode(matrix), nn.Linear(0, 8, 2)
    weights = torch.nn.init.normal_(model.table.weight)[1:]
    expected = torch.from_numpy(matrix.toarray()) @ weights
    for rows in (
        slice(None),
        slice(7, 19),
        slice(25, 99),
        slice(1, None, 3),
        torch.tensor([9, 2, 9, 29]),
        [4],
        torch.arange(30) % 3 == 0,
    ):
        torch.testing.assert_close(model(batch[rows]), expected[rows])


@pytest.mark.parametrize(("loss", "slope"), [("logistic", -0.5), ("hinge", -1), ("squared_hinge", -2)])
def test_a_zero_model_moves(loss, slope):
    model = nn.Linear(1, 0)
    nn.Objective(loss)(model, Encoder().fit([[1.0]]).encode([[1.0]], [1])).backward()
    assert model.bias.grad.item() == slope
