"""Updates with `decay`, or under L1, against one fit with the earlier rows' weights multiplied down."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import torchlin
from torchlin.columns import Bucketized, Categorical, Crossed, Date, MultiValued


def weights_of(chunks, decay):
    return np.repeat(decay ** np.arange(len(chunks))[::-1], [len(y) for _, y in chunks])


def one_fit(model, chunks, decay):
    frames, labels = zip(*chunks, strict=True)
    return model.fit(pd.concat(frames), np.concatenate(labels), weights_of(chunks, decay))


def drifting(days, rows, classes=2):
    """Each day the effects of four numbers move on, and so do the classes' shares. Four more are noise."""
    generator = np.random.default_rng(0)
    first, last = generator.normal(0, 0.7, (2, 5, classes))
    for share in np.linspace(0, 1, days):
        X, effects = generator.normal(size=(rows, 8)), first + share * (last - first)
        scores = X[:, :4] @ effects[:4] + effects[4] + generator.gumbel(size=(rows, classes))
        yield pd.DataFrame(X).add_prefix("x"), scores.argmax(1)


def test_an_ad_that_has_worn_out_is_scored_by_its_last_days():
    generator, model, chunks = np.random.default_rng(0), torchlin.LogisticRegression(), []
    rates = expit(generator.normal(-3, 0.5, 8))
    for day in range(37):
        rates[0], ads = 0.2 if day < 30 else 0.02, generator.integers(8, size=2000)
        chunks.append((pd.DataFrame({"ad": pd.Categorical(ads)}), generator.random(2000) < rates[ads]))
        model.partial_fit(*chunks[-1], decay=0.7)
    every = {"ad": np.arange(8)}
    best = one_fit(torchlin.LogisticRegression(), chunks, 0.7).predict_proba(every)[:, 1]
    assert best[0] == pytest.approx(0.02 + 0.18 * 0.7**7, abs=0.01)
    np.testing.assert_allclose(logit(model.predict_proba(every)[:, 1]), logit(best), atol=0.12)


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (2, {"class_weight": "balanced", "C": 0.02}),
        (4, {"class_weight": {0: 3.0}, "C": 0.02}),
        (2, {"l1_ratio": 1, "C": 0.02}),
        (3, {"l1_ratio": 0.8, "C": 0.02}),
    ],
    ids=str,
)
def test_saved_updates_come_near_to_one_fit_with_weights(classes, settings, tmp_path):
    chunks, model = list(drifting(5, 600, classes)), torchlin.LogisticRegression(**settings)
    for chunk in chunks:
        model.partial_fit(*chunk, decay=0.6).save(tmp_path / "m")
        model = torchlin.load(tmp_path / "m")
    whole = torchlin.LogisticRegression(**settings)
    best, ours = one_fit(whole, chunks, 0.6).coef_, model.coef_
    np.testing.assert_allclose(ours, best, atol=0.04)
    assert np.abs(one_fit(whole, chunks, 1.0).coef_ - best).max() > 0.12
    if "l1_ratio" in settings:
        assert (best == 0).sum() >= 4
        assert ((ours == 0) != (best == 0)).sum() <= 1


def test_scaling_buckets_and_vocabularies_follow_the_decayed_rows():
    generator, chunks = np.random.default_rng(0), []
    for day, shop in enumerate("aabc"):
        x = generator.normal(3 * day, 1 + day, 300)
        when = pd.Timestamp("2024-01-01") + pd.Timedelta(days=day)
        frame = pd.DataFrame({"x": x, "when": when, "shop": shop, "tags": [[shop]] * 300, "kind": "k"})
        chunks.append((frame.assign(x=frame.x.mask(np.arange(300) < 30 * (day == 0))), x > 3 * day))
    columns = [
        "x",
        Date("when", []),
        Bucketized("x", bins=4),
        Categorical("shop", max_levels=2),
        MultiValued(Categorical("tags", max_levels=2)),
        Crossed([Categorical("shop", max_levels=2), "kind"]),
    ]
    model, whole = (torchlin.LogisticRegression(columns=columns, alpha=0.01) for _ in range(2))
    for chunk in chunks:
        model.partial_fit(*chunk, decay=0.3)
    one_fit(whole, chunks, 0.3)
    np.testing.assert_allclose(model.encoder_.scalings(), whole.encoder_.scalings(), rtol=1e-6)
    assert model.profile_.total == pytest.approx(weights_of(chunks, 0.3).sum())
    assert model.profile_.rows == pytest.approx(whole.profile_.rows, rel=1e-5)

    def totals(fitted):
        names = fitted.get_feature_names_out()[fitted.encoder_.numbers :]
        return pd.Series(fitted.profile_.level_totals[1:], names)

    ours, best = totals(model), totals(whole)
    buckets = ours.index.str.startswith("x in")
    assert ours[buckets].max() < 0.4 * model.profile_.total
    assert ours[~buckets].to_dict() == pytest.approx(best[~best.index.str.startswith("x in")].to_dict())


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_what_has_long_been_absent_may_come_back(table, class_weight, tmp_path):
    frame, y = table(400, 3)
    frame["flag"] = (frame.c > 0).astype(float)
    model, whole = (torchlin.LogisticRegression(class_weight=class_weight) for _ in range(2))
    model.fit(frame, y)
    narrow = frame[y < 2].assign(a=0.0, b=np.nan, flag=1.0, shop="s1")
    for _ in range(12):
        model.partial_fit(narrow, y[y < 2], decay=1e-30).save(tmp_path / "m")
        model = torchlin.load(tmp_path / "m")
    assert np.isfinite(model.predict_proba(frame)).all()
    model.partial_fit(frame, y, decay=1e-30)
    np.testing.assert_allclose(
        model.predict_proba(frame), whole.fit(frame, y).predict_proba(frame), atol=0.02
    )


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_the_rows_of_an_old_file_decay(name):
    folder = Path(__file__).parents[1] / "estimators"
    rows = pd.DataFrame(json.loads((folder / f"{name}.json").read_text())["rows"])[:1]
    kept, decayed = (torchlin.load(folder / f"{name}.safetensors") for _ in range(2))
    rarest = kept.predict_proba(rows)[0].argmin()
    for model, decay in ((kept, 1), (decayed, 0.01)):
        model.partial_fit(rows, model.classes_[[rarest]], decay=decay)
    assert decayed.predict_proba(rows)[0, rarest] > kept.predict_proba(rows)[0, rarest] + 0.05


@pytest.mark.parametrize("decay", [0, 1.5, np.nan, "0.5", True, None])
def test_a_decay_that_is_no_share_is_refused(decay):
    with pytest.raises(torchlin.InputError, match="decay must be a number above 0 and at most 1"):
        torchlin.LogisticRegression().partial_fit([[0], [1]], [0, 1], decay=decay)
