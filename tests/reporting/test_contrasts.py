import numpy as np
import pandas as pd
import pytest

import torchlin
from torchlin import InputError, LogisticRegression, reporting
from torchlin.cli.column_specs import from_spec
from torchlin.columns import Bucketized, Categorical


def listed(model):
    return reporting.coefficients(model).set_index("feature")


@pytest.mark.parametrize("reference", [None, "s2"])
def test_the_coefficients_of_a_row_add_up_to_its_score(table, reference, tmp_path):
    frame, y = table(500)
    columns = ["a", Categorical("shop", reference=reference), Bucketized("a", [3.0]), "colour"]
    LogisticRegression(columns=columns).fit(frame, y).save(tmp_path / "model.safetensors")
    model = torchlin.load(tmp_path / "model.safetensors")
    found = listed(model)
    assert found[found.column == "shop"].query("reference").index.tolist() == [
        f"shop={reference or frame.shop.mode()[0]}"
    ]
    assert found.reference.sum() == 3 and not found.coefficient[found.reference].any()
    row = frame[:1].assign(a=7.0, shop="s1", colour="red")
    parts = found.coefficient[["(intercept)", "shop=s1", "colour=red", "a in [3, inf)"]].sum()
    assert parts + 7 * found.coefficient["a"] == pytest.approx(model.decision_function(row)[0], abs=1e-5)


def test_a_levels_impact_is_against_all_other_rows_whatever_the_offset(table):
    frame, y = table(500)
    model = LogisticRegression(columns=[Categorical("shop", reference="s2")]).fit(frame, y)
    scores, held = model.decision_function(frame), frame.shop == "s2"
    wanted = np.where(held, scores[held].mean(), scores[~held].mean()).std()
    assert listed(model).impact["shop=s2"] == pytest.approx(wanted, rel=1e-4)
    model.module_.table.weight.detach()[1:] += 5
    assert listed(model).impact["shop=s2"] == pytest.approx(wanted, rel=1e-4)


def test_an_odds_ratio_is_for_a_readable_unit():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "money": rng.normal(5e4, 2e4, 400),
            "share": rng.random(400),
            "children": np.where(rng.random(400) < 0.3, np.nan, rng.poisson(0.5, 400)),
            "sex": rng.integers(1, 3, 400),
            "rare": np.arange(400) < 2,
            "trace": (np.arange(400) < 3) * 1e-3,
        }
    ).astype(float)
    model = LogisticRegression().fit(X, X.money + rng.logistic(0, 2e4, 400) > 5e4)
    found = listed(model)
    assert found.unit[list(X)].tolist() == pytest.approx([1e4, 0.1, 1, 1, 1, 1e-5])
    less, more = (np.divide(*model.predict_proba(X[:1].assign(money=m))[0]) for m in (3e4, 4e4))
    assert found.odds_ratio["money"] == pytest.approx(less / more, rel=1e-5)


def test_a_reference_is_a_level_in_any_spelling():
    X, y = {"grade": [1, 1, 2, 3] * 10}, [0, 1, 1, 0, 0] * 8
    for column in (
        Categorical("grade", reference=3.0),
        from_spec({"kind": "categorical", "name": "grade", "reference": "3"}),
    ):
        assert listed(LogisticRegression(columns=[column]).fit(X, y)).reference["grade=3"]
    model = LogisticRegression(columns=[Categorical("grade", reference=4)])
    with pytest.raises(InputError, match="reference of 'grade' must be one of its levels .'1', '2', '3'"):
        model.fit(X, y)
    assert listed(model.partial_fit(X, y)).reference["grade=1"]
    assert listed(model.partial_fit({"grade": [4, 2]}, [0, 1])).reference["grade=4"]
    for wrong in (np.nan, "", ["a"]):
        with pytest.raises(InputError, match="reference of 'grade'"):
            Categorical("grade", reference=wrong)
