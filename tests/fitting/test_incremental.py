import json
import pickle
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from combinations import each_pair, each_value
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import log_loss

import torchlin
from torchlin import columns
from torchlin.reporting import evaluate
from torchlin.runtime import memmap
from torchlin.solvers.sequential import SequentialSolver


@pytest.mark.parametrize("classes", [2, 4])
def test_chunks_come_near_to_one_fit(table, classes):
    frame, y = table(12_000, classes)
    whole, model = torchlin.LogisticRegression().fit(frame[:8000], y[:8000]), torchlin.LogisticRegression()
    for start in range(0, 8000, 400):
        model.partial_fit(frame[start : start + 400], y[start : start + 400], classes=range(classes))
    last = torchlin.LogisticRegression().fit(frame[7600:8000], y[7600:8000])
    best, ours, forgetful = (
        log_loss(y[8000:], fitted.predict_proba(frame[8000:])) for fitted in (whole, model, last)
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
    before = model.get_feature_names_out()
    absent = rows(["oslo", None], 2)[0]
    chances = model.predict_proba(absent)
    model.partial_fit(*rows(["rome", "lima"], 1)).save(tmp_path / "m")
    model = torchlin.load(tmp_path / "m")
    after = model.get_feature_names_out()
    assert set(after) - set(before) == {"city=lima", "tags=lima", "kind=p & city=lima", "kind=q & city=lima"}
    np.testing.assert_allclose(model.predict_proba(absent), chances, atol=0.002)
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


def months(rows, seed):
    """In order of time, with a total that follows the month and a plan that follows the total."""
    generator = np.random.default_rng(seed)
    month, fee = np.sort(generator.uniform(0, 72, rows)), generator.uniform(20, 100, rows)
    plan = np.digitize(month * fee + generator.normal(0, 500, rows), [1000, 3000])
    frame = pd.DataFrame(
        {"month": month, "fee": fee, "total": month * fee, "plan": np.array(list("abc"))[plan]}
    )
    return frame, generator.random(rows) < expit(fee / 40 - month / 30 - plan / 2)


@each_value({"scale": ["standard", None], "seed": range(3)})
def test_chunks_in_order_of_time_come_near_to_one_fit(seed, scale):
    (frame, y), (test, test_y) = months(6000, seed), months(6000, seed + 10)
    whole, model = (torchlin.LogisticRegression(scale=scale) for _ in range(2))
    for start in range(0, 6000, 300):
        assert model.partial_fit(frame[start : start + 300], y[start : start + 300]).converged_
    best, ours = (log_loss(test_y, fitted.predict_proba(test)) for fitted in (whole.fit(frame, y), model))
    assert ours < 1.005 * best


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_an_svm_is_updated_in_order_of_time(loss):
    (frame, y), (test, test_y) = months(6000, 0), months(6000, 10)
    whole, model = torchlin.LinearSVM(loss=loss).fit(frame, y), torchlin.LinearSVM(loss=loss)
    for start in range(0, 6000, 300):
        model.partial_fit(frame[start : start + 300], y[start : start + 300])
    assert model.score(test, test_y) > whole.score(test, test_y) - 0.01


def test_an_update_is_near_the_optimum_of_all_the_rows(tmp_path):
    frame, y = months(1600, 0)
    X, weights = frame[["month", "fee", "total"]].to_numpy() / [30, 40, 2000], np.tile([2.0, 14.0], 800)
    design = np.column_stack([X, np.ones(len(X))])
    torchlin.LogisticRegression(scale=None, alpha=1e-3).fit(X[:1000], y[:1000], weights[:1000]).save(
        tmp_path / "m"
    )

    def objective(w):
        losses = np.logaddexp(0, np.where(y, -1, 1) * (design @ w))
        return weights @ (losses + 1e-3 * w[:3] @ w[:3] / 2)

    updated = torchlin.load(tmp_path / "m").partial_fit(X[1000:], y[1000:], sample_weight=weights[1000:])
    best = minimize(objective, np.zeros(4)).fun
    assert objective(np.append(updated.coef_, updated.intercept_)) == pytest.approx(best, rel=1e-4)
    assert updated.objective_ == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize(("numbers", "levels"), [(2, 2000), (350, 20)])
@pytest.mark.slow
def test_a_wide_table_keeps_a_dense_block_and_follows_a_trend(numbers, levels):
    def rows(seed):
        generator = np.random.default_rng(seed)
        frame = pd.DataFrame(generator.normal(size=(12_000, numbers))).add_prefix("x")
        day, shop = np.linspace(0, 4, 12_000), generator.integers(levels, size=12_000)
        frame = frame.assign(day=day, shop=pd.Categorical(shop))
        return frame, generator.random(12_000) < expit(frame["x0"] + day / 2 + np.sin(shop) - 1)

    (frame, y), (test, test_y) = rows(0), rows(1)
    whole, model = torchlin.LogisticRegression(C=0.1).fit(frame, y), torchlin.LogisticRegression(C=0.1)
    for start in range(0, 12_000, 2000):
        model.partial_fit(frame[start : start + 2000], y[start : start + 2000])
    assert len(model._row_summary.mixture.dense) <= 300
    assert log_loss(test_y, model.predict_proba(test)) < 1.02 * log_loss(test_y, whole.predict_proba(test))


@each_pair({"odd": [1.0, 250.0, np.nan], "row": [0, 799], "update": [False, True]})
def test_what_one_row_alone_holds_has_no_cross_terms_to_give_it_away(odd, row, update):
    frame, y = months(800, 0)
    frame["rare"], model = 0.0, torchlin.LogisticRegression()
    if update:
        model.fit(frame, y)
    frame.loc[row, ["rare", "plan"]] = odd, "own"
    (model.partial_fit if update else model.fit)(frame, y)
    names, count = model.get_feature_names_out().tolist(), model.encoder_.numbers
    names[count:count] = ["intercept", "unknown"]
    mixture = model._row_summary.mixture
    crossed = np.abs(mixture.covariances * (1 - np.eye(len(mixture.dense)))).max((0, 1)) > 1e-9
    assert {names[at] for at in mixture.dense[crossed]} == {
        "month",
        "fee",
        "total",
        "plan=a",
        "plan=b",
        "plan=c",
    }
    assert mixture.rows.min() >= 5


def test_a_number_that_changes_only_between_chunks_is_followed():
    (frame, y), (test, test_y) = months(6000, 0), months(6000, 10)
    frame["month"] = test["month"] = np.arange(6000) // 300
    model = torchlin.LogisticRegression()
    for _, chunk in frame.groupby("month"):
        model.partial_fit(chunk, y[chunk.index])
    whole = torchlin.LogisticRegression().fit(frame, y)
    assert log_loss(test_y, model.predict_proba(test)) < 1.005 * log_loss(test_y, whole.predict_proba(test))


@pytest.mark.parametrize("order", ["shuffled", "label"])
@pytest.mark.slow
def test_rows_may_come_one_at_a_time(order):
    X = np.random.default_rng(0).normal(size=(2060, 3)) * [0.01, 1, 100]
    y = np.random.default_rng(1).random(len(X)) < expit(X @ [200, 1, 0] - 0.5)
    model = torchlin.LogisticRegression()
    for row in np.argsort(y[:60], kind="stable") if order == "label" else range(60):
        model.partial_fit(X[[row]], y[[row]], classes=[False, True])
    whole = torchlin.LogisticRegression().fit(X[:60], y[:60])
    assert log_loss(y[60:], model.predict_proba(X[60:])) < 1.03 * log_loss(
        y[60:], whole.predict_proba(X[60:])
    )
    assert model._row_summary.mixture.rows.min() >= 5


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("rare", [1, 2])
def test_a_class_of_few_rows_is_not_given_away(method, rare, tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 6))
    y = np.append([2] * rare, X[rare:, 0] > 0)
    model = getattr(torchlin.LogisticRegression(scale=None), method)(X, y)
    model.save(tmp_path / "m")
    for copy in (torchlin.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        mixture = copy._row_summary.mixture
        others = mixture.labels != 2
        assert mixture.weights[~others] == pytest.approx([rare])
        for kept, rows in ((mixture.means, X), (mixture.squares, X**2)):
            kept = kept.toarray()[:, :6]
            remainder = (rows.sum(0) - mixture.weights[others] @ kept[others]) / rare
            assert np.abs(np.vstack([kept, remainder]) - rows[:rare].mean(0)).max(1).min() > 0.05
        # The covariance of two rows is the square of half their difference.
        half = (X[0] - X[1]) / 2
        assert np.abs(mixture.covariances[:, 0, 1:6] - half[0] * half[1:]).max(1).min() > 1e-3


@pytest.mark.parametrize("saved", [False, True])
def test_a_class_of_few_rows_is_not_forgotten(saved):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(3000, 3))
    y = (generator.random(3000) < expit(X[:, 0])).astype(int)
    X[:4, 1], y[:4] = X[:4, 1] + 4, 2
    model = torchlin.LogisticRegression().fit(X[:1500], y[:1500])
    model = pickle.loads(pickle.dumps(model)) if saved else model
    best = torchlin.LogisticRegression().fit(X, y).predict_proba(X[:4])[:, 2].mean()
    ours = model.partial_fit(X[1500:], y[1500:]).predict_proba(X[:4])[:, 2].mean()
    assert ours == pytest.approx(best, abs=0.1)


def test_saving_between_updates_changes_nothing_and_levels_stay_centred(table, tmp_path):
    frame, y = table(900, 3)
    kept, saved = (torchlin.LogisticRegression(C=100, bins=4) for _ in range(2))
    for rows in np.split(np.argsort(y, kind="stable"), 5):
        kept.partial_fit(frame.iloc[rows], y[rows], classes=range(3))
        saved.partial_fit(frame.iloc[rows], y[rows], classes=range(3)).save(tmp_path / "m")
        saved = torchlin.load(tmp_path / "m")
    np.testing.assert_allclose(saved.predict_proba(frame), kept.predict_proba(frame), atol=1e-5)
    shops = kept.coef_[:, [name.startswith("shop") for name in kept.get_feature_names_out()]]
    assert shops.size and np.abs(shops.mean(1)).max() < 1e-5


def test_the_profile_is_of_all_the_rows():
    frame, y = months(3000, 0)
    frame["fee"], frame["visits"] = frame.fee.mask(frame.month > 60), np.arange(3000) % 4 + (frame.month > 30)
    whole, model = torchlin.LogisticRegression().fit(frame, y), torchlin.LogisticRegression()
    for rows in np.split(np.arange(3000), [1, 500, 1000, 2000]):
        model.partial_fit(frame.iloc[rows], y[rows], classes=[False, True])
    numbers, profile = whole.encoder_.encode(frame).numbers.numpy(), model.profile_
    np.testing.assert_allclose(
        [profile.means, profile.deviations], [numbers.mean(0), numbers.std(0)], atol=1e-4
    )
    below = (numbers[:, None] <= profile.edges).mean(0)
    np.testing.assert_allclose(profile.shares.cumsum(0)[:-1], below, atol=0.03)


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_an_old_file_can_be_updated(name, tmp_path):
    folder = Path(__file__).parents[1] / "estimators"
    model = torchlin.load(folder / f"{name}.safetensors")
    rows = pd.DataFrame(json.loads((folder / f"{name}.json").read_text())["rows"])
    rarest, before = model.predict_proba(rows)[0].argmin(), model.predict_proba(rows)[0]
    for _ in range(2):
        model.partial_fit(rows[:1], model.classes_[[rarest]]).save(tmp_path / "m")
        model = torchlin.load(tmp_path / "m")
    # These files hold no curvature, so the earlier rows count as many as the first further ones.
    assert before[rarest] < model.predict_proba(rows)[0, rarest] < 0.9


def test_unpenalised_updates_may_begin_with_separable_rows():
    (frame, y), (test, test_y) = months(2000, 0), months(2000, 1)
    whole, model = (torchlin.LogisticRegression(C=np.inf) for _ in range(2))
    for rows in np.split(np.argsort(y, kind="stable"), [1, 2, 500, (~y).sum() + 1, 1800]):
        model.partial_fit(frame.iloc[rows], y[rows], classes=[False, True])
    best = log_loss(test_y, whole.fit(frame, y).predict_proba(test))
    assert log_loss(test_y, model.predict_proba(test)) < 1.02 * best


def test_an_interrupted_update_resumes(tmp_path, monkeypatch):
    frame, y = months(1000, 0)

    def begun():
        model = torchlin.LogisticRegression().partial_fit(frame[~y], y[~y], classes=[False, True])
        return model.set_params(log_dir=tmp_path)

    whole, start, calls = begun().partial_fit(frame[y], y[y]), SequentialSolver._start, []

    def interrupt_the_second_round(solver, centre):
        start(solver, centre)
        calls.append(centre)
        if len(calls) == 2:
            signal.raise_signal(signal.SIGINT)

    model = begun()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SequentialSolver, "_start", interrupt_the_second_round)
        model.partial_fit(frame[y], y[y])
    model.partial_fit(frame[y], y[y], resume=tmp_path / "version_1")
    assert model.n_iter_ == whole.n_iter_
    np.testing.assert_array_equal(model.coef_, whole.coef_)


@pytest.mark.parametrize(
    "values", [["a", "b"], [["a"], ["b"]], pd.to_datetime(["2024-01-01", "2024-03-02"])], ids=str
)
def test_a_column_that_began_blank_may_be_of_any_kind(values):
    y = np.arange(40) % 2
    rows = pd.DataFrame({"x": np.arange(40.0) / 2, "late": [None, *(values[label] for label in y[1:])]})
    model = torchlin.LogisticRegression().partial_fit({"x": [0.0], "late": [None]}, y[:1], classes=[0, 1])
    whole = torchlin.LogisticRegression().fit(rows, y)
    np.testing.assert_allclose(
        model.partial_fit(rows[1:], y[1:]).predict_proba(rows), whole.predict_proba(rows), atol=0.02
    )


def test_buckets_that_no_row_holds_change_no_update():
    frame, y = months(600, 0)
    few, many = (
        torchlin.LogisticRegression(columns=["fee", columns.Hashed("plan", size)]) for size in (64, 2**17)
    )
    for rows in np.split(np.argsort(frame.plan, kind="stable"), 3):
        for model in (few, many):
            model.partial_fit(frame.iloc[rows], y[rows], classes=[False, True])
    np.testing.assert_allclose(many.predict_proba(frame), few.predict_proba(frame), atol=1e-3)


@pytest.mark.parametrize("cuts", [[5000], [9900], [100, 2000, 4000, 7000]])
def test_updates_from_one_population_show_no_drift(cuts):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"a": generator.lognormal(size=20_000), "b": generator.beta(2, 4, 20_000)})
    frame["visits"], y = generator.poisson(1, 20_000), generator.random(20_000) < frame.b
    model = torchlin.LogisticRegression()
    for rows in np.split(np.arange(10_000), cuts):
        model.partial_fit(frame.iloc[rows], y[rows])
    found = evaluate(model, frame[10_000:], y[10_000:], resamples=0).columns
    assert max(entry["drift"] for entry in found.values()) < 0.015


@pytest.mark.parametrize(
    "settings",
    [{"l1_ratio": 1, "C": 0.003}, {"solver": "sgd", "learning_rate": 1e-3, "max_epochs": 1}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_update_starts_from_weights_that_were_no_l2_optimum(settings, tmp_path):
    X = np.random.default_rng(0).normal(size=(4000, 2))
    y = np.random.default_rng(1).random(4000) < expit(X @ [1, 0.5])
    torchlin.LogisticRegression(**settings).fit(X[:2000], y[:2000], np.full(2000, 0.5)).save(tmp_path / "m")
    whole = torchlin.LogisticRegression().fit(X, y, np.repeat([0.5, 0.25], 2000))
    model = torchlin.load(tmp_path / "m").set_params(**whole.get_params())
    model.partial_fit(X[2000:], y[2000:], sample_weight=np.full(2000, 0.25))
    np.testing.assert_allclose(model.coef_, whole.coef_, rtol=0.15)


@each_value({"method": ["fit", "partial_fit"], "seed": range(3)})
@pytest.mark.filterwarnings("ignore:.*there is no optimum")
def test_unpenalised_updates_recover_from_a_separable_start(method, seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(600, 5))
    y = generator.random(600) < expit(X[:, 0] + X[:, 1])
    y[:30] = X[:30].sum(1) > 0
    model = getattr(torchlin.LogisticRegression(C=np.inf), method)(X[:15], y[:15])
    assert model.converged_ == (method == "partial_fit")  # Its slight penalty gives it an optimum.
    for rows in np.split(np.arange(15, 600), [15, 35, 85, 285]):
        model.partial_fit(X[rows], y[rows])
    best = log_loss(y, torchlin.LogisticRegression(C=np.inf).fit(X, y).predict_proba(X))
    assert log_loss(y, model.predict_proba(X)) < 1.03 * best


def test_an_update_that_cannot_fit_is_refused(monkeypatch):
    rows, y = {"key": list("abcd")}, [0, 1, 0, 1]
    model = torchlin.LogisticRegression(columns=[columns.Hashed("key", 2**22)]).fit(rows, y)
    monkeypatch.setattr(memmap, "memory_limit", lambda _: 1e8)
    with pytest.raises(torchlin.InputError, match=r"An update with 4,194,30\d levels needs over 0.5 GB"):
        model.partial_fit(rows, y)


def test_an_update_quotes_the_tolerance_that_it_was_given():
    frame, y = months(1000, 0)
    model = torchlin.LogisticRegression(tol=1e-3).fit(frame[::2], y[::2]).partial_fit(frame[1::2], y[1::2])
    assert model.stop_reason_.endswith("fell below 0.001")
