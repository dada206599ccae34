import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import torchlin
from torchlin import columns


@pytest.mark.parametrize("classes", [2, 4])
def test_chunks_come_near_to_one_fit(table, classes):
    frame, y = table(12_000, classes)
    whole, model = torchlin.LogisticRegression().fit(frame[:8000], y[:8000]), torchlin.LogisticRegression()
    for start in range(0, 8000, 200):
        model.partial_fit(frame[start : start + 200], y[start : start + 200], classes=range(classes))
    last = torchlin.LogisticRegression().fit(frame[7800:8000], y[7800:8000])
    best, ours, forgetful = (
        log_loss(y[8000:], own.predict_proba(frame[8000:])) for own in (whole, model, last)
    )
    assert ours < 1.005 * best
    assert ours - best < (forgetful - best) / 5


def test_the_first_call_is_a_fit(table):
    frame, y = table(1000)
    first, plain = torchlin.LinearSVM().partial_fit(frame, y), torchlin.LinearSVM().fit(frame, y)
    assert first.objective_ == pytest.approx(plain.objective_, rel=1e-4)


def test_new_levels_are_learned_and_absent_ones_kept(tmp_path):
    def rows(levels, seed):
        generator = np.random.default_rng(seed)
        city = generator.choice(np.array(levels, object), 900)
        frame = pd.DataFrame(
            {"city": city, "kind": generator.choice(["p", "q"], 900), "tags": [[c or "none"] for c in city]}
        )
        return frame, generator.random(900) < pd.Series(city).map(
            {"oslo": 0.9, "rome": 0.1, "lima": 0.8}
        ).fillna(0.3)

    specs = ["city", "tags", columns.Crossed(["kind", "city"])]
    torchlin.LogisticRegression(columns=specs).fit(*rows(["oslo", "rome", None], 0)).save(tmp_path / "m")
    model = torchlin.load(tmp_path / "m")
    before = dict(zip(model.get_feature_names_out(), model.coef_[0], strict=True))
    model.partial_fit(*rows(["rome", "lima"], 1)).save(tmp_path / "m")
    model = torchlin.load(tmp_path / "m")
    after = dict(zip(model.get_feature_names_out(), model.coef_[0], strict=True))
    assert set(after) - set(before) == {"city=lima", "tags=lima", "kind=p & city=lima", "kind=q & city=lima"}
    assert all(
        after[name] == weight for name, weight in before.items() if "oslo" in name or "missing" in name
    )
    for city, rate in (("oslo", 0.9), ("rome", 0.1), ("lima", 0.8), (None, 0.3)):
        assert model.predict_proba(rows([city], 2)[0])[:, 1].mean() == pytest.approx(rate, abs=0.05)


def test_a_chunk_may_hold_one_class(table):
    frame, y = table(2000)
    model = torchlin.LogisticRegression().partial_fit(frame[y == 0][:5], np.zeros(5, int), classes=[0, 1])
    assert (model.predict(frame) == 0).all()
    model.partial_fit(frame, y).partial_fit(frame[y == 1][:5], np.ones(5, int))
    assert model.score(frame, y) == pytest.approx(
        torchlin.LogisticRegression().fit(frame, y).score(frame, y), abs=0.01
    )


def test_a_refused_update_changes_nothing(table):
    frame, y = table(500)
    model = torchlin.LogisticRegression().fit(frame, y)
    before = model.decision_function(frame)
    for X, labels, problem in (
        (frame, y + 1, "not among"),
        (frame.assign(shop="new", a=np.inf), y, "infinite"),
        (frame[["a"]], y, "lacks"),
    ):
        with pytest.raises(torchlin.InputError, match=problem):
            model.partial_fit(X, labels)
    np.testing.assert_array_equal(model.decision_function(frame), before)
    assert model.fit(frame, y).objective_ == torchlin.LogisticRegression().fit(frame, y).objective_
