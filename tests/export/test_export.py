"""Each export, run by the real system, against `predict`."""

import sqlite3
from contextlib import closing
from copy import deepcopy
from decimal import Decimal

import numpy as np
import onnx
import pandas as pd
import pytest
from random_columns import draw_rows
from scipy import sparse

import torchlin
from torchlin import InputError
from torchlin.cli import main
from torchlin.columns import Bucketized, Categorical, Crossed, Date, Hashed, Identity, MultiValued, Numeric
from torchlin.export import to_onnx, to_sql
from torchlin.model.predictions import prediction_columns

NASTY = ["O'Brien\"; --", "<script>", "$x^$", "=1+1", "{0} %s \\", "é\n?"]


def same(found, wanted):
    assert list(found) == list(wanted)
    np.testing.assert_allclose(found.iloc[:, 1:].to_numpy(float), wanted.iloc[:, 1:], atol=1e-5, rtol=0)
    assert found.prediction.tolist() == wanted.prediction.tolist()


def check(served, model, frame, **more):
    wanted = prediction_columns(model, model.decision_function(frame))
    same(served(model, frame, **more), pd.DataFrame({name: np.asarray(own) for name, own in wanted.items()}))


@pytest.fixture(scope="module")
def census(data_dir, tmp_path_factory):
    """A model with bins and crosses, rows with holes and new values, and what `predict` writes for them."""

    def command(words, *more):
        assert main([*words.split(), *map(str, more)]) == 0

    tmp_path = tmp_path_factory.mktemp("census")
    path, crosses = tmp_path / "m", "--cross education,occupation --cross age,sex,race"
    command(f"train --dataset census --bins auto {crosses} --verbose 0 --log-dir", tmp_path, "--out", path)
    model, generator = torchlin.load(path), np.random.default_rng(0)
    names = model.metadata_["recipe"]["options"]["names"]
    frame = pd.read_csv(data_dir / "adult" / "adult.test", names=names, skiprows=1)[:4000]
    for name, column in frame.items():
        new = column + 0.5 if column.dtype.kind == "i" else "never seen"
        frame[name] = column.mask(generator.random(len(frame)) < 0.03, new).mask(
            generator.random(len(frame)) < 0.03
        )
    frame.to_parquet(tmp_path / "rows.parquet")
    command("predict", path, "--data", tmp_path / "rows.parquet", "--out", tmp_path / "out.parquet")
    return model, frame, pd.read_parquet(tmp_path / "out.parquet")


@pytest.mark.slow
def test_census_with_bins_and_crosses(served, census):
    model, frame, predicted = census
    same(served(model, frame), predicted)


@pytest.fixture(
    scope="module",
    ids=str,
    params=[
        ("LogisticRegression", [False, True], {}),
        ("LogisticRegression", ["a", "b", "c", "d"], {"scale": None}),
        ("LinearSVM", ["Yes", "no"], {"scale": "minmax"}),
        ("LinearSVM", [-1, 0, 7], {"probability": True}),
        ("LinearSVM", [1, 2, 3], {}),
    ],
)
def with_every_kind_of_column(request, table):
    kind, classes, settings = request.param
    frame, y = table(1500, len(classes))
    generator = np.random.default_rng(1)
    frame = frame.assign(
        slot=pd.Series(generator.integers(7, size=1500)).mask(frame.index % 50 == 0),
        many=[f"v{n}" for n in generator.integers(700, size=1500)],
        flag=frame.a > 0,
        code=generator.integers(5, size=1500),
    )
    columns = [
        *(
            "a",
            "b",
            "many",
            "flag",
            Numeric("c", log=True),
            Categorical("code"),
            Categorical("shop", min_count=30),
        ),
        *(Categorical("colour", vocabulary=["red"]), Bucketized("a", [-1, 0.7]), Bucketized("b", bins=600)),
        *(Identity("slot", 6, default=2), Crossed(["shop", "colour", Bucketized("b", bins=3)], min_count=5)),
        Crossed(["many", Identity("slot", 7)]),
    ]
    model = getattr(torchlin, kind)(columns=columns, C=0.1, **settings).fit(
        frame[:1000], np.array(classes)[y[:1000]]
    )
    frame.loc[:5, "a"] = [np.nan, 0.7, -1, np.nextafter(0.7, 0), 0, 20]
    return model, frame, classes


def test_every_model_and_kind_of_column(served, with_every_kind_of_column):
    model, frame, classes = with_every_kind_of_column
    check(served, model, frame)
    if len(classes) == 2:
        check(served, deepcopy(model).set_threshold(0.3, positive=classes[0]), frame)


@pytest.mark.filterwarnings("ignore:.*differ only by case:torchlin.DataWarning")
def test_levels_are_matched_as_predict_matches_them(served, target):
    levels = ["Oslo", "ab", "AB", "7", "École", "yes", "a b", None]
    frame = pd.DataFrame({"city": levels * 40})
    model = torchlin.LogisticRegression().fit(frame, np.random.default_rng(0).random(320) < 0.5)
    check(
        served,
        model,
        pd.DataFrame(
            {"city": [*levels, "OSLO", " oslo  ", "Ab", "7.0", "ÉCOLE", "école", "TRUE", "", "A B", "x"]}
        ),
    )
    for only in ("", "x", *["\tOslo\r\n\xa0"] * (target != "onnx")):
        check(served, model, pd.DataFrame({"city": [only]}))


@pytest.mark.parametrize(
    "levels",
    [["7", "-7", "70", "0", "07", "7.5", "a", "a7", "1.7", "--7", "-", None], ["7", " 7"], ["yes", "no"]],
)
def test_zeros_after_the_point_of_a_whole_number_change_nothing(served, tmp_path, levels):
    train = pd.DataFrame({"c": np.repeat(levels, 20)})
    y = np.random.default_rng(0).random(len(train)) < np.linspace(0, 1, len(train))
    model = torchlin.LogisticRegression(columns=[Categorical("c")]).fit(train, y)
    whole = ["7.0", "7.00", "-7.000", "70.00", "0.00", "1.00", "07.0"]
    others = ["70", "7.", "7..0", "7.50", "7.0.0", "a.0", "a7.0", "1.7.0", "--7.0", "-.0", ".0", ""]
    check(served, model, pd.DataFrame({"c": [*whole, *others]}))
    if " 7" not in levels:  # A file's cells are trimmed before they are read.
        padded = pd.DataFrame({"c": [" 7.0", "7.00 ", " 1.00 "]})
        padded.to_parquet(tmp_path / "rows.parquet")
        wanted = model.predict_proba(tmp_path / "rows.parquet")[:, 1]
        np.testing.assert_allclose(served(model, padded).p_True, wanted, atol=1e-5)


def test_a_padded_number_that_is_a_level_keeps_its_weight(served):
    train = pd.DataFrame({"c": ["7", " 7.0"] * 9})
    model = torchlin.LogisticRegression(columns=[Categorical("c")]).fit(train, [0, 1] * 9)
    check(served, model, pd.DataFrame({"c": ["7", " 7.0", "7.0"]}))


@pytest.mark.parametrize("target", ["duckdb"])
def test_a_decimal_column_holds_whole_levels(served):
    train = pd.DataFrame({"c": [7, 8] * 9})
    model = torchlin.LogisticRegression(columns=[Categorical("c")]).fit(train, [0, 1] * 9)
    check(served, model, pd.DataFrame({"c": [Decimal("7.00"), Decimal("8.00")]}))


@pytest.mark.parametrize("count", [3, 200])
@pytest.mark.parametrize("target", ["sqlite", "duckdb", "postgresql"])
@pytest.mark.filterwarnings("ignore:.*differ only by case:torchlin.DataWarning")
def test_a_columns_collation_changes_nothing(served, request, target, count):
    if target == "postgresql":
        request.getfixturevalue("postgres").execute(
            "CREATE COLLATION IF NOT EXISTS nocase "
            "(provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
        )
    frame = pd.DataFrame({"code": [f"{case}{n}" for case in "aA" for n in range(count)]})
    model = torchlin.LogisticRegression(columns=[Categorical("code")]).fit(
        frame, np.arange(2 * count) < count
    )
    check(served, model, frame, text="TEXT COLLATE nocase")


@pytest.mark.parametrize("target", ["onnx"])
@pytest.mark.parametrize("blank", [[], [None]])
@pytest.mark.parametrize("column", [Hashed("c", 50), Categorical("c", ["7", "a"], oov_buckets=50)], ids=repr)
def test_a_text_is_hashed_as_predict_hashes_it(served, column, blank):
    texts = ["7", "8", "-8", "a", "b", " b", "b ", " ", " 8", "8.5", "8.", ".0", "b.0", "1.8.0", "08"]
    generator = np.random.default_rng(0)
    train = pd.DataFrame({"c": generator.choice([*texts, *blank], 400)})
    model = torchlin.LogisticRegression(columns=[column]).fit(train, generator.random(400) < 0.5)
    check(served, model, pd.DataFrame({"c": [*texts, "7.0", "7.00", "8.0", "-8.000", " 8.0", "08.0", ""]}))
    check(served, model, pd.DataFrame({"c": [7.0, 8.0, 8.5, np.nan]}))


@pytest.mark.parametrize(
    "levels", [["a", "b"], ["a", " b"], ["a", " "], ["a", " b", None], ["ab", "AB", "Öl x"]]
)
def test_padding_is_read_as_predict_reads_it(served, levels):
    train = pd.DataFrame({"c": levels * 9 + levels[:1] * 9})
    y = np.random.default_rng(0).random(len(train)) < 0.5
    model = torchlin.LogisticRegression(columns=["c", Categorical("c", min_count=10)]).fit(train, y)
    check(served, model, pd.DataFrame({"c": [*levels, " ", "  ", "", " a", "b ", " ab", " Öl x"]}))


def test_dates(served):
    generator = np.random.default_rng(0)
    days = np.concatenate(
        [np.arange(-25600, -25500), np.arange(10500, 12500), generator.integers(-30000, 60000, 500)]
    )
    frame = pd.DataFrame(
        {"at": (days * 86400 + generator.choice([0, 3599, 3600, 86399], len(days))).astype("datetime64[s]")}
    )
    frame = frame.astype("datetime64[us]").mask(frame.index.to_numpy()[:, None] % 97 == 0)
    column = Date("at", ["quarter", "month", "week", "day", "weekday", "hour"])
    columns = [column, Crossed([Date("at", ["weekday", "hour"], trend=False)])]
    check(
        served,
        torchlin.LogisticRegression(columns=columns).fit(frame, generator.random(len(days)) < 0.5),
        frame,
    )


@pytest.mark.parametrize("target", ["onnx", "sqlite"])
@pytest.mark.parametrize("zone", ["America/New_York", "Pacific/Apia", "Etc/GMT+3"])
def test_time_zones(served, zone):
    """Around changes of the clocks, from before there were zones to a date that stands for never."""
    days = np.array(
        ["1800", "1883-11-18", "2011-12-30", "2024-03-10", "2024-11-03", "9999-03-14"], "datetime64[s]"
    )
    instants = days[:, None, None] + np.arange(24)[:, None] * 3600 + [-1, 0, 238]
    frame = pd.DataFrame({"at": [*instants.ravel(), None]}, dtype="datetime64[us]")
    model = torchlin.LogisticRegression(columns=[Date("at", ["day", "hour"], timezone=zone)])
    check(served, model.fit(frame, np.random.default_rng(0).random(len(frame)) < 0.5), frame)


def test_names_levels_and_labels_stay_text(served):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({name: generator.choice(NASTY, 200) for name in [*NASTY, "x1", "_0"]})
    model = torchlin.LogisticRegression().fit(frame, generator.choice(NASTY, 200))
    check(served, model, frame, name=NASTY[0] + ".t")


def test_many_columns_and_classes(served):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {f"c{n}": pd.Categorical(generator.integers(400, size=600).astype(str)) for n in range(70)}
    )
    check(served, torchlin.LogisticRegression().fit(frame, np.arange(600) % 2), frame)
    frame = pd.DataFrame(generator.normal(size=(1200, 3))).rename(columns=str)
    check(served, torchlin.LogisticRegression().fit(frame, np.arange(1200) % 120), frame)


def test_scores_too_large_to_exponentiate(served):
    for y in ([0, 0, 1, 1], [0, 1, 2, 2]):
        model = torchlin.LogisticRegression().fit(pd.DataFrame({"x": [0.0, 1, 2, 3]}), y)
        check(served, model, pd.DataFrame({"x": [-1e5, 1e5]}))


@pytest.mark.parametrize("target", ["onnx"])
@pytest.mark.parametrize(
    "model",
    [
        torchlin.RBFSVM(n_components=60, probability=True),
        torchlin.RBFSVM(n_components=60, feature_map="fourier"),
        torchlin.RBFSVM(n_components=20, columns=["shop"]),
        torchlin.RBFSVM(columns=["shop"]),
        torchlin.RBFSVM(probability=True),
        torchlin.RBFSVM(feature_map="local"),
        torchlin.RBFSVM(feature_map="local", columns=["a", "c"]),
        torchlin.LinearSVM(columns=[Hashed("shop", 7), Categorical("colour", ["red"], oov_buckets=3)]),
    ],
    ids=range(8),
)
def test_what_only_onnx_can_express(served, table, small_cells, model):
    frame, y = table(600, 3)
    model.fit(frame[:400], y[:400])
    onnx.checker.check_model(to_onnx(model), full_check=True)
    check(
        served,
        model,
        frame.assign(shop=frame.shop.mask(frame.index % 9 == 0, "néw").mask(frame.index % 7 == 0)),
    )
    assert served(model, frame[:0]).empty
    with pytest.raises(
        InputError, match="SQL cannot express the (kernel|Hashed column 'shop'.*Categorical column 'colour')"
    ):
        to_sql(model, "rows")


@pytest.mark.parametrize("target", ["onnx"])
@pytest.mark.parametrize(
    "model",
    [torchlin.LogisticRegression(), *(torchlin.RBFSVM(feature_map=own) for own in ("exact", "local"))],
    ids=["linear", "exact", "local"],
)
def test_nothing_but_lists(served, small_cells, model):
    generator = np.random.default_rng(0)
    train, frame = (draw_rows(generator, 200, reach, blanks, True) for reach, blanks in [(1, 0), (2, 0.2)])
    columns = [
        MultiValued("ids", weights="shares"),
        Crossed(["tags", MultiValued("words", separator="|")], 9),
    ]
    model.set_params(columns=columns).fit(train, generator.random(200) < 0.5)
    onnx.checker.check_model(to_onnx(model), full_check=True)
    for rows in (frame, frame[:1].assign(**dict.fromkeys(["ids", "shares", "tags", "words"]))):
        check(served, model, rows)
    assert served(model, frame[:0]).empty


@pytest.mark.parametrize("target", ["onnx"])
def test_a_list_that_predict_refuses_has_no_score(served):
    column = MultiValued(Identity("ids", 3), separator=",", weights="shares")
    model = torchlin.LogisticRegression(columns=[column]).fit(
        {"ids": ["0,1", "2"], "shares": ["1,2", "1"]}, [0, 1]
    )
    frame = pd.DataFrame(
        {"ids": ["0,1", "0,3", "0,1", "0,1", "0"], "shares": ["1,1", "1,1", "1", "1,x", "1,1,1"]}
    )
    assert served(model, frame).p_1.isna().tolist() == [False, True, True, True, True]


@pytest.mark.parametrize(
    "column",
    [MultiValued("shop", separator="1"), Crossed(["shop", "colour"], 9), Hashed("shop", 9, fold_case=True)],
    ids=repr,
)
def test_a_column_that_cannot_be_expressed_is_refused_by_name(table, column):
    model = torchlin.LogisticRegression(columns=["a", column]).fit(*table(100))
    for export in [lambda own: to_sql(own, "rows"), *[to_onnx] * isinstance(column, Hashed)]:
        with pytest.raises(
            InputError, match=f"cannot express the {type(column).__name__} column '{column.name}'"
        ):
            export(model)
    with pytest.raises(InputError, match="sparse"):
        to_onnx(torchlin.LogisticRegression().fit(sparse.eye(4), [0, 1, 0, 1]))


def test_what_predict_refuses_has_no_score(served):
    for column in (Identity("slot", 2), Crossed([Identity("slot", 2)])):
        model = torchlin.LogisticRegression(columns=[column]).fit({"slot": [0, 1]}, [0, 1])
        assert served(model, pd.DataFrame({"slot": [1, 2, 0.5]})).p_1.isna().tolist() == [False, True, True]


def test_sqlite_reads_an_imported_csv_and_misses_no_column():
    model = torchlin.LogisticRegression().fit({"x": [0.0, 5, 9, np.nan]}, [0, 1, 1, 0])
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(
            "CREATE TABLE t (x TEXT); INSERT INTO t VALUES (''), ('NA'), (' 5'); CREATE TABLE u (y)"
        )
        found = [row[2] for row in connection.execute(to_sql(model, "main.t"))]
        np.testing.assert_allclose(found, model.predict_proba({"x": [np.nan, np.nan, 5]})[:, 1], atol=1e-6)
        with pytest.raises(sqlite3.OperationalError, match="no such column"):
            connection.execute(to_sql(model, "u"))
