import gc
import re
import weakref

import numpy as np
import pytest

import torchlin
from torchlin import RBFSVM, InputError, LinearSVM, LogisticRegression
from torchlin.columns import Categorical, Crossed, Hashed, Numeric
from torchlin.fitting import steps


def with_factors(a=0.0, shop=20.0):
    return [Numeric("a", penalty=a), Numeric("c"), Categorical("shop", penalty=shop)]


@pytest.mark.parametrize("kind", [LogisticRegression, LinearSVM, RBFSVM])
def test_the_docstring_lists_every_argument_and_attribute(table, kind):
    model = kind().fit(*table(40))
    arguments, attributes = (
        {name for names in re.findall(r"^    (\w[\w, ]*):", section, re.M) for name in names.split(", ")}
        for section in kind.__doc__.split("Args:")[1].split("Attributes:")
    )
    assert arguments == set(model.get_params())
    fitted = {name for name in dir(model) if re.fullmatch(r"[a-zA-Z]\w*_", name)}
    assert attributes <= fitted and fitted - attributes <= {"decision_", "calibration_"}


@pytest.mark.parametrize("solver", ["auto", "adagrad"])
def test_the_method_that_ran_is_named_and_saved(table, tmp_path, solver):
    model = LogisticRegression(solver=solver, tol=0.1, backend="torch").fit(*table(100))
    model.save(tmp_path / "model")
    assert torchlin.load(tmp_path / "model").solver_ == model.solver_
    assert model.solver_ == "adagrad" if solver == "adagrad" else "newton" in model.solver_


@pytest.mark.parametrize("model", [LogisticRegression(verbose=1), RBFSVM(n_components=9)], ids=repr)
def test_the_encoded_rows_are_freed_without_the_garbage_collector(table, monkeypatch, model):
    solve, rows = steps.solve, []

    def watched(settings, encoded, features, problem, previous):
        rows.extend(weakref.ref(batch.numbers) for batch in (encoded.train, problem.data))
        return solve(settings, encoded, features, problem, previous)

    monkeypatch.setattr(steps, "solve", watched)
    gc.disable()
    try:
        model.fit(*table(100))
        assert [reference() for reference in rows] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
@pytest.mark.parametrize("compacted", [False, True])
def test_updates_keep_the_columns_penalties(table, first, compacted):
    X, y = table(1200)
    columns = with_factors() + [Hashed("colour", 2**17, penalty=0.1)] * compacted
    whole, uniform = (
        LogisticRegression(0.02, columns=given).fit(X, y) for given in (columns, with_factors(1, 1))
    )
    model = getattr(LogisticRegression(0.02, columns=columns), first)(X[:400], y[:400])
    model.partial_fit(X[400:800], y[400:800]).partial_fit(X[800:], y[800:])
    error, effect = (
        abs(other.decision_function(X) - whole.decision_function(X)).mean() for other in (model, uniform)
    )
    assert error < effect / 10


@pytest.mark.parametrize("loaded", [False, True])
def test_an_update_refuses_to_change_what_the_first_fit_fixed(table, tmp_path, loaded):
    X, y = table(100)
    others = ["colour", Crossed(["shop", "colour"])]
    first = {"columns": with_factors(a=2) + others, "scale": "standard", "bins": 3}
    model = LogisticRegression(**first).partial_fit(X, y)
    if loaded:
        model.save(tmp_path / "model")
        model = torchlin.load(tmp_path / "model")
    model.partial_fit(X, y)
    for change, named in [
        ({"columns": with_factors(a=1e6) + others}, r"penalty= \('a'\)"),
        ({"columns": with_factors(a=2) + others[1:]}, "columns .*'colour'"),
        ({"scale": None}, "fixed: scale"),
        ({"bins": None}, "fixed: bins"),
    ]:
        with pytest.raises(InputError, match=named):
            model.set_params(**first | change).partial_fit(X, y)
    assert model.set_params(**first).partial_fit(X, y).encoder_.total == 300


def test_a_free_column_that_separates_the_first_rows_does_not_run_away(table):
    X, y = table(1200)
    order = np.argsort((X["a"] > 0) != y, kind="stable")
    X, y, model = X.iloc[order], y[order], LogisticRegression(columns=with_factors())
    for rows in np.array_split(np.arange(1200), 6):
        model.partial_fit(X.iloc[rows], y[rows])
        assert model.converged_
    whole = LogisticRegression(columns=with_factors()).fit(X, y)
    assert (model.predict(X) == whole.predict(X)).mean() > 0.9


def test_a_kernel_refuses_a_columns_penalty(table):
    with pytest.raises(InputError, match="penalty= of 'shop'"):
        RBFSVM(columns=with_factors(a=1)).fit(*table(40))
