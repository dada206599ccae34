"""Scoring a record, against scoring a table."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from random_columns import draw_columns, draw_rows
from scipy import sparse
from sklearn.exceptions import NotFittedError

import torchlin
from torchlin import InputError, LinearSVM, LogisticRegression
from torchlin.columns import (
    Bucketized,
    Categorical,
    Crossed,
    Date,
    Hashed,
    Identity,
    MultiValued,
    Numeric,
    Offset,
    Spline,
)
from torchlin.model.records import record_scores


def close(found, wanted):
    """A table is scored in float32."""
    np.testing.assert_allclose(found, wanted, rtol=2e-6, atol=2e-6 * (1 + np.abs(wanted).max()))


def respelled(generator, cell):
    """The same value, in one of the types that a request may bring it in."""
    if isinstance(cell, list):
        forms = [cell, tuple(cell), np.array(cell, object if None in cell else None)]
    elif pd.isna(cell):
        forms = [None, float("nan"), np.float32("nan"), pd.NA, pd.NaT]
    elif isinstance(cell, pd.Timestamp):
        abroad = cell.to_pydatetime().replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=-5)))
        forms = [cell, cell.to_pydatetime(), cell.to_datetime64(), str(cell), abroad, abroad.isoformat()]
    elif isinstance(cell, str):
        forms = [cell, np.str_(cell)]
    else:
        forms = [cell, np.float64(cell), repr(cell), Decimal(repr(cell))]
        forms += [int(cell), np.int16(cell), np.float32(cell)] if cell.is_integer() else []
    return forms[generator.integers(len(forms))]


@pytest.mark.parametrize("seed", range(8))
def test_records_score_as_their_table_does(seed):
    generator = np.random.default_rng(seed)
    train = draw_rows(generator, 300, 1, generator.choice([0, 0.1, 1], 6, p=[0.65, 0.3, 0.05]), lists=True)
    model = [LogisticRegression(), LinearSVM(C=0.1)][seed % 2].set_params(
        columns=draw_columns(generator, True)
    )
    model.fit(train, generator.integers(generator.choice([2, 3]), size=300))
    frame = draw_rows(generator, 80, 2, 0.2, lists=True)
    wanted = model.decision_function(frame)
    records = [
        {name: respelled(generator, row[name]) for name in generator.permutation(list(row))} | {"more": [{}]}
        for row in frame.to_dict("records")
    ]
    close(record_scores(model, records), wanted)
    close(np.concatenate([model.decision_function(record) for record in records]), wanted)
    close(model.decision_function(records * 7), np.concatenate([wanted] * 7))  # So many make a table.
    close(model.decision_function(frame.iloc[5]), wanted[5:6])


AWKWARD = [
    *(None, np.nan, np.inf, 1e300, 7, 7.0, 7.5, -0.0, 0.7, 2**53 + 1, 2**70, True, np.False_, np.uint8(1)),
    *(np.float32(0.7), np.float32(0.1), Decimal("7.50"), Decimal("7.00"), timedelta(hours=1), time(0, 0, 7)),
    *("", " ", "  ", "7", "7.0", " 7.0", " 7", "7.00", "07", "1e1", "1_0", "\u0667", "inf", "NA", "1,5"),
    *("yes", "Yes", "TRUE", "false", "Oslo", " OSLO\t", "\xa0oslo", "École", "ÉCOLE", "E\u0301cole"),
    *("\uff2fslo", "a\xa0b", "1:30", "Oslo|7.0| ", "|", "'\"\\\n{0}", b"Oslo"),
    *([], ["Oslo", None, "oslo ", ""], [7, 7.0], [True], {}),
]
AWKWARD_DATES = [
    *("2024-02-03", "2024-02-03T23:30-05:00", "2024-02-30", "03/02/2024", " 3 Feb 2024", 1706918400, ""),
    *(date(2024, 2, 3), datetime.max, pd.Timestamp("2024-01-31 23:59:59.999999999")),
]
TEXTS = ["Oslo", "7", "7.5", "yes", "no", "École", "a b", "ab", "AB", " Rome"]
DAYS = [f"{day:02}/0{day % 9 + 1}/2024" for day in range(1, 29)]
TRAINED_ON = {
    "numbers": ([0, 0.5, 1, 7, 9], [Numeric("x", log=True), Bucketized("x", [0.7, 7]), Numeric("x")]),
    "numbers as levels": ([0, 0.1, 1, 7, 7.5, None], [Numeric("x"), Categorical("x"), Hashed("x", 9)]),
    "special numbers": ([0, 0.1, 1, 7], [Bucketized("x", bins=2, special=[0.1])]),
    "offsets": ([0, 0.1, 1, 7], [Offset("x"), Spline("x", 2)]),
    "ids": ([0, 1, 7], [Crossed([Identity("x", 8)])]),
    "levels": ([*TEXTS, " "], [Categorical("x"), Categorical("x", ["7"], oov_buckets=9, fold_case=True)]),
    "hashes": (TEXTS, [Hashed("x", 9), Hashed("x", 9, fold_case=True), Crossed(["x"], 9)]),
    "tidied levels": (TEXTS, ["x", Hashed("x", 9)]),
    "flags": ([True, False], ["x"]),
    "dates": (DAYS, ["x"]),
    "formatted dates": (DAYS, [Date("x", ["day", "hour"], format="%d/%m/%Y", timezone="Asia/Kolkata")]),
    "lists": ([f"{text}|Oslo" for text in TEXTS], [MultiValued("x", separator="|", combiner="mean")]),
}


@pytest.mark.filterwarnings("ignore::torchlin.DataWarning")
@pytest.mark.parametrize("kind", TRAINED_ON)
def test_an_awkward_value_gets_the_score_or_the_error_that_it_gets_in_a_table(kind, tmp_path):
    (cells, columns), generator = TRAINED_ON[kind], np.random.default_rng(0)
    train = pd.DataFrame({"x": cells * 9, "y": generator.random(9 * len(cells)) < 0.5})
    if kind in ("tidied levels", "dates"):  # A file's spellings are remembered.
        train.to_csv(train := tmp_path / "rows.csv", index=False)
    model = LogisticRegression(columns=columns).fit(train, "y")
    for cell in AWKWARD_DATES + AWKWARD * ("dates" not in kind):
        try:
            wanted = model.decision_function(pd.DataFrame({"x": pd.Series([cell])}))
        except (InputError, TypeError) as error:
            with pytest.raises(type(error), match="'x'|Row 0"):
                model.decision_function([{"x": cell}])
        else:
            np.testing.assert_allclose(
                model.decision_function([{"x": cell}]), wanted, 1e-5, 1e-6, err_msg=repr(cell)
            )


def test_many_levels_and_buckets():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"user": generator.integers(30_000, size=12_000), "ad": generator.integers(99, size=12_000)}
    )
    columns = [Identity("user", 25_000, default=3), Crossed([Identity("user", 30_000), "ad"])]
    model = LogisticRegression(columns=columns).fit(frame, generator.random(12_000) < 0.5)
    frame = pd.concat([frame[:50], frame[:50].assign(ad=7), frame[:1].assign(user=29_999, ad=98)])
    close(record_scores(model, frame.to_dict("records")), model.decision_function(frame))


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize(
    "model", [LogisticRegression(), torchlin.RBFSVM(n_components=8, probability=True)], ids=["linear", "rbf"]
)
def test_every_method_takes_records(table, model, classes):
    frame, y = table(200, classes)
    records = frame.to_dict("records")
    model.fit(records, y)
    assert model.get_feature_names_out().tolist()[:2] == ["a", "b"]
    for method in (model.predict, model.predict_proba, model.predict_log_proba, model.decision_function):
        wanted = method(frame[:20])
        for given, rows in [(records[:20], 20), (records[0], 1), (MappingProxyType(records[0]), 1)]:
            assert method(given).dtype == wanted.dtype
            close(method(given), wanted[:rows])
    assert model.score(records, y) == model.score(frame, y)
    assert model.unseen_shares(records[0] | {"shop": "new"})["shop"] == 1


def test_reasons_take_a_record(table):
    frame, y = table(200)
    model = LogisticRegression().fit(frame, y)
    found = torchlin.reporting.contributions(model, frame.to_dict("records")[0])
    np.testing.assert_allclose(found, torchlin.reporting.contributions(model, frame[:1]))


def test_a_dict_of_columns_is_no_record():
    model = LogisticRegression(columns=["x", MultiValued("tags", separator="|")])
    model.fit({"x": [0, 1, 2], "tags": ["a", "a|b", "c"]}, [0, 1, 1])
    assert len(model.predict({"x": 1, "tags": ["a", "b"]})) == 1
    assert len(model.predict({"x": [1, 2], "tags": ["a", "b"]})) == 2
    assert len(model.predict({"x": [1, 2], "tags": "a"})) == 2


def test_lists_of_mixed_types_score_alike_however_many_records_there_are():
    tidy = [{"tags": tags} for tags in (["7", "a"], ["7"], ["8", "7.5"], None, [], ["a", None])]
    mixed = [{"tags": tags} for tags in ([7, "a"], ("7",), [8.0, 7.5], "", [], ["a", None])]
    y = [1, 1, 0, 0, 1, 0]
    model = LogisticRegression().fit(tidy, y)
    wanted = model.decision_function(tidy)
    close(model.decision_function(mixed * 100), np.tile(wanted, 100))
    close(model.decision_function(pd.DataFrame(mixed)), wanted)
    close(np.concatenate([model.decision_function([record]) for record in mixed]), wanted)
    close(LogisticRegression().fit(mixed, y).decision_function(tidy), wanted)
    with pytest.raises(TypeError, match=r"'tags'.*each a list"):
        model.predict([*tidy, {"tags": "a"}])


def test_columns_with_numbers_for_names():
    X, y = np.array([[0.0, 1], [1, 0], [1, 1]]), [0, 1, 1]
    for train in (X, pd.DataFrame(X), sparse.csr_array(X)):
        model = LogisticRegression().fit(train, y)
        close(model.decision_function({0: 1.0, 1: 0.0}), model.decision_function(X[1:2]))
        close(model.decision_function(sparse.dok_array(X)), model.decision_function(X))


def test_a_bad_record_is_named(table):
    frame, y = table(100)
    model, (first, second) = LogisticRegression(), frame[:2].to_dict("records")
    with pytest.raises(NotFittedError):
        model.predict(first)
    model.fit(frame, y)
    misspelled = {name.replace("shop", "Shop"): cell for name, cell in second.items()}
    for given, message in [
        (misspelled, "lacks 1 column.*'shop'"),
        ([first, misspelled], "Record 1 lacks 'shop'"),
        ([first, second | {"a": "much"}], "'a'.*row 1.*'much'"),
        ([first, second | {"a": np.inf}], "'a' is inf in row 1"),
        ([first, [1, 2]], "item 1 is of type list"),
        (first | {"shop": "\ud83d"}, "'shop'.*not valid Unicode"),
        ([], "0 sample"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(given)


def test_a_record_follows_every_change_of_the_model(table, tmp_path):
    frame, y = table(600)
    rows = frame[:30].assign(shop=frame.shop[:30].mask(frame.index[:30] < 9))  # Blanks that training lacks.
    model, records = LogisticRegression().fit(frame[:100], y[:100]), rows.to_dict("records")

    def check(model):
        close(record_scores(model, records), model.decision_function(rows))
        assert model.predict(records).tolist() == model.predict(rows).tolist()

    def replace_bias():
        model.module_.bias = torch.nn.Parameter(torch.ones(1))

    check(model)
    for change in [
        lambda: model.partial_fit(frame[100:], y[100:]),
        lambda: model.set_threshold(0.9),
        lambda: model.correct_for_sampling(0.1),
        lambda: model.set_params(bins=4).fit(frame, 1 - y),
        lambda: model.module_.table.weight.detach().mul_(3),
        lambda: model.module_.double(),
        lambda: model.module_.weight.detach().mul_(3),
        replace_bias,
    ]:
        change()
        check(model)
    model.save(tmp_path / "model")
    with torch.inference_mode():
        loaded = torchlin.load(tmp_path / "model")
    for other in (loaded, deepcopy(model), pickle.loads(pickle.dumps(model))):
        check(other)


def test_threads_score_a_fresh_model_at_once_and_leave_it_as_it_was(table):
    frame, y = table(200)
    model = LogisticRegression().fit(frame, y)
    attributes = set(vars(model))
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(model.decision_function, frame.to_dict("records")))
    close(np.concatenate(found), model.decision_function(frame))
    assert set(vars(model)) == attributes


def test_names_and_levels_are_never_code():
    texts = ["'); raise SystemExit #", "{0}\n\\", '"""', "record", "v0"]
    frame = pa.table(dict.fromkeys(texts, texts * 4))
    model = LogisticRegression().fit(frame, np.arange(20) % 5 > 1)
    close(record_scores(model, frame.to_pylist()), model.decision_function(frame))


@pytest.mark.triton
def test_weights_on_a_gpu(gpu, table):
    frame, y = table(100)
    model = LogisticRegression().fit(frame, y)
    wanted = model.decision_function(frame)
    model.module_.table.weight = torch.nn.Parameter(model.module_.table.weight.detach().to(gpu))
    close(record_scores(model, frame.to_dict("records")), wanted)
