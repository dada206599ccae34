import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.svm import SVC

import torchlin
from torchlin import LogisticRegression, SearchCV, reporting
from torchlin.columns import Crossed, Encoder, MultiValued, Vector
from torchlin.data.inference import infer_column
from torchlin.data.roles import Role
from torchlin.data.table import Table
from torchlin.errors import DataWarning, InputError

ROWS, SIZE = 240, 16


@pytest.fixture(scope="module")
def data() -> tuple[np.ndarray, np.ndarray]:
    """Correlated elements of unequal spread, which float16 holds exactly."""
    rng = np.random.default_rng(0)
    matrix = (rng.normal(size=(ROWS, SIZE)) + rng.normal(size=(ROWS, 1))) * np.linspace(0.5, 2, SIZE) + 1
    matrix = (matrix * 16).round() / 16
    return matrix, (matrix[:, :8].sum(1) + 3 * rng.normal(size=ROWS) > 8).astype(int)


def standardised(matrix: np.ndarray) -> np.ndarray:
    centred = matrix - np.nanmean(matrix, 0)
    return np.nan_to_num(centred / np.sqrt(np.nanmean(centred**2)))


def reference_scores(features: np.ndarray, y: np.ndarray) -> np.ndarray:
    model = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10)
    return model.fit(features, y).decision_function(features)


def with_blanks(matrix: np.ndarray, rows: slice = slice(3, None, 10)) -> tuple[np.ndarray, pd.DataFrame]:
    matrix = matrix.copy()
    matrix[rows] = np.nan
    return matrix, pd.DataFrame({"v": [None if np.isnan(row[0]) else row.tolist() for row in matrix]})


FORMS = {
    "arrays": lambda m: pd.DataFrame({"v": list(m.astype(np.float32))}),
    "half arrays": lambda m: pd.DataFrame({"v": list(m.astype(np.float16))}),
    "tensors": lambda m: pd.DataFrame({"v": list(torch.tensor(m))}),
    "arrow tensors": lambda m: pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(m)}),
    "lists": lambda m: pd.DataFrame({"v": m.tolist()}),
    "matrix in a dict": lambda m: {"v": np.asfortranarray(m)},
    "records": lambda m: [{"v": row} for row in m],
    "sliced chunks": lambda m: pa.table({"v": pa.chunked_array([pa.array([[1.0], *m[:9]])[1:], [*m[9:]]])}),
    "polars array": lambda m: pl.DataFrame({"v": m.astype(np.float32)}),
    "polars list": lambda m: pl.DataFrame({"v": m.tolist()}),
    "python text": lambda m: pd.DataFrame({"v": list(map(str, m.tolist()))}),
    "numpy text": lambda m: pd.DataFrame({"v": list(map(str, m))}),
    "numpy scalars as text": lambda m: pd.DataFrame({"v": [str(list(row)) for row in m]}),
    "pgvector text": lambda m: pd.DataFrame({"v": [str(row).replace(" ", "") for row in m.tolist()]}),
    "int8": lambda m: pd.DataFrame({"v": list((m * 16 - 20).clip(-128, 127).astype(np.int8))}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_inferred_and_has_one_scale(data, form):
    matrix, y = data[0].clip(-6, 9), data[1]
    model = LogisticRegression(tol=1e-9).fit(X := FORMS[form](matrix), y)
    assert repr(model.columns_) == "[Vector('v')]"
    assert model.decision_function(X) == pytest.approx(reference_scores(standardised(matrix), y), abs=1e-3)


@pytest.mark.parametrize("limit", [None, 10])
@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_files_with_blanks_and_other_columns(data, tmp_path, suffix, limit):
    (matrix, frame), y = with_blanks(data[0], slice(0, None, 10)), data[1]
    frame = frame.assign(y=y, flag=np.arange(ROWS) % 2, w=(data[0][:, :3] ** 2).tolist())
    path = tmp_path / f"rows.{suffix}"
    if suffix == "parquet":
        frame.to_parquet(path, row_group_size=100)
    else:
        frame.to_csv(path, index=False) if suffix == "csv" else frame.to_json(
            path, orient="records", lines=True
        )
    model = LogisticRegression(tol=1e-9, memory_limit=limit).fit(path, "y")
    features = [standardised(matrix), np.isnan(matrix[:, 0]), frame.flag, standardised(data[0][:, :3] ** 2)]
    expected = reference_scores(np.column_stack(features), y)
    assert list(model.get_feature_names_out()[SIZE - 1 : SIZE + 3]) == [
        "v[15]",
        "v is missing",
        "flag",
        "w[0]",
    ]
    for X, rows in ((path, slice(None)), (frame, slice(None)), (frame[:1], slice(1))):
        assert model.decision_function(X) == pytest.approx(expected[rows], abs=2e-3)


def test_the_input_is_not_copied(data):
    table = pa.table({"v": pa.array(list(data[0].astype(np.float32)))})
    (first, *_) = Encoder().fit(table).columns_[0].numeric_features(Table(table))
    assert np.shares_memory(first.values, table["v"].chunk(0).values.to_numpy())


@pytest.mark.parametrize("scale", ["minmax", None])
def test_other_scales_are_shared_too(data, scale):
    matrix = data[0]
    numbers = Encoder(scale=scale).fit({"v": matrix}).encode({"v": matrix}).numbers.numpy()
    assert numbers == pytest.approx((matrix - matrix.min()) / np.ptp(matrix) if scale else matrix, abs=1e-6)


def test_wide_vectors_are_packed_among_other_columns():
    rng = np.random.default_rng(0)
    numbers = {f"x{at}": rng.normal(size=120) for at in range(70)}
    X = {"a": rng.normal(size=120), "v": rng.normal(size=(120, 400)).astype(np.float32), **numbers}
    places = torch.from_numpy(rng.permutation(120)).int()
    packed = Encoder(scale=None).fit(X).encode(X, places=places).numbers[places].numpy()
    np.testing.assert_array_equal(packed, np.column_stack([*X.values()]).astype(np.float32))


def test_lists_of_ids_keep_their_role_and_quantised_vectors_do_not(data):
    rng, y = np.random.default_rng(0), data[1]
    picks = np.array([rng.permutation(120)[:20] for _ in y])
    ids = {
        "picks": picks,
        "padded": np.where(np.arange(20) < rng.integers(1, 20, (ROWS, 1)), picks + 1, 0),
        "tokens": rng.integers(300, size=(ROWS, 40)),
        "few": rng.integers(5, size=(ROWS, 4)),
    }
    model = LogisticRegression().fit(pd.DataFrame({name: ids[name].tolist() for name in ids}), y)
    assert {type(column) for column in model.columns_} == {MultiValued}
    for centre in (0, 128):
        frame = pd.DataFrame({"v": (rng.normal(centre, 20, (ROWS, 32))).astype(int).tolist()})
        with pytest.warns(DataWarning, match="'v' is read as quantised vectors"):
            assert LogisticRegression().fit(frame, y).columns_[0].size_ == 32


def test_lists_of_many_lengths_are_left_out(data):
    frame = pd.DataFrame({"x": data[0][:, 0], "v": [[0.5] * (1 + row % 3) for row in range(ROWS)]})
    with pytest.warns(DataWarning, match="Left out as lists of several lengths: 'v'"):
        LogisticRegression().fit(frame, data[1])


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ([0.5] * 15, "has 15 elements, but the .* 16"),
        ([0.5] * 15 + [np.inf], "element 15 of the vector is infinite"),
        ([None] + [0.5] * 15, "element 0 of the vector is missing"),
        ("[0.5, oops]", "'oops' is no number"),
        (str(np.full(2000, 0.5)), "NumPy has cut the vector short"),
    ],
)
@pytest.mark.parametrize("row", [0, 7])
def test_a_bad_vector_is_named_by_column_and_row(data, cell, problem, row):
    cells = [str(vector) if isinstance(cell, str) else vector for vector in data[0].tolist()]
    model = LogisticRegression().fit(pd.DataFrame({"v": cells}), data[1])
    cells[row] = cell
    for call in (model.predict, lambda X: LogisticRegression().fit(X, data[1])):
        with pytest.raises(InputError, match=f"'v'.*row {row}.*{problem}"):
            call(pd.DataFrame({"v": cells}))
    with pytest.raises(InputError, match=problem):
        model.predict({"v": cell})


def test_a_wrong_length_in_a_file_on_disk_names_its_row(data, tmp_path):
    cells = [*data[0][:200], data[0][200, 1:], *data[0][201:]]
    pq.write_table(pa.table({"v": cells, "y": data[1]}), path := tmp_path / "rows.parquet", row_group_size=64)
    with pytest.raises(InputError, match=r"row 201.*15 elements"):
        LogisticRegression(memory_limit=10).fit(path, "y")


def test_records_and_saved_models_score_as_tables_do(data, tmp_path):
    frame, y = with_blanks(data[0])[1], data[1]
    model = LogisticRegression().fit(frame, y)
    model.save(tmp_path / "model")
    expected = model.decision_function(frame[:5])
    for copy in (torchlin.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.encoder_.fingerprint == model.encoder_.fingerprint
        assert copy.decision_function(frame[:5].to_dict("records")) == pytest.approx(expected, abs=1e-5)
        assert copy.decision_function({"v": list(frame.v[:5])}) == pytest.approx(expected, abs=1e-5)
    for record in (
        {"v": data[0][0]},
        {"v": torch.tensor(data[0][0])},
        {"v": frame.v[0]},
        {"v": str(frame.v[0])},
        frame.iloc[0],
    ):
        assert model.decision_function(record) == pytest.approx(expected[:1], abs=1e-5)
    for blank in (None, np.nan, [], [np.nan] * SIZE):
        assert model.decision_function([{"v": blank}]) == pytest.approx(expected[3:4], abs=1e-5)


def test_a_blank_that_training_never_saw_scores_as_the_average_row(data):
    model = LogisticRegression().fit(X := {"v": data[0]}, data[1])
    assert model.decision_function({"v": None}) == pytest.approx(model.decision_function(X).mean(), abs=1e-5)


def test_weights_are_repeats(data):
    frame, weights = with_blanks(data[0])[1], np.arange(ROWS) % 3
    weighted, repeated = Encoder().fit(frame, weights), Encoder().fit(frame.loc[frame.index.repeat(weights)])
    assert weighted.scalings() == pytest.approx(repeated.scalings())


@pytest.mark.parametrize("blank", [slice(0), slice(3, None, 10), slice(200, None, 3), slice(80)])
def test_updates_rescale_the_earlier_rows_exactly(data, blank):
    frame = with_blanks(data[0] * np.linspace(1, 3, ROWS)[:, None], blank)[1]
    first = Encoder().fit(frame[:80], incremental=True)
    (encoder, transition), whole = first.extended(frame[80:]), Encoder().fit(frame)
    assert encoder.scalings() == pytest.approx(whole.scalings())
    before = np.column_stack([first.encode(frame[:80]).numbers, np.ones(80)])
    assert before @ transition.numeric.T == pytest.approx(whole.encode(frame[:80]).numbers.numpy(), abs=1e-5)


@pytest.mark.parametrize("blank", [slice(0), slice(80)])
def test_partial_fit_is_close_to_one_fit(data, blank):
    frame, y = with_blanks(data[0], blank)[1].assign(x=data[0][:, 0] ** 2), data[1]
    model = LogisticRegression(C=0.05)
    for rows in (slice(80), slice(80, 160), slice(160, None)):
        model.partial_fit(frame[rows], y[rows])
    expected = LogisticRegression(C=0.05).fit(frame, y).predict_proba(frame)
    assert model.predict_proba(frame) == pytest.approx(expected, abs=0.03)


def test_a_search_scales_each_fold_by_itself(data):
    (matrix, y), folds = data, KFold(3)
    grid = {"C": [0.01, 1.0]}
    found = SearchCV(LogisticRegression(tol=1e-8), grid, cv=folds, scoring="neg_log_loss").fit(
        {"v": matrix}, y
    )
    expected = GridSearchCV(LogisticRegression(tol=1e-8), grid, cv=folds, scoring="neg_log_loss")
    expected.fit(pd.DataFrame({"v": list(matrix)}), y)
    assert found.cv_results_["mean_test_score"] == pytest.approx(
        expected.cv_results_["mean_test_score"], abs=1e-4
    )


def test_the_rbf_kernel_keeps_distances(data):
    (matrix, y), X = data, {"v": data[0]}
    expected = SVC(tol=1e-6).fit(standardised(matrix), y).decision_function(standardised(matrix))
    assert torchlin.RBFSVM(loss="hinge", tol=1e-6).fit(X, y).decision_function(X) == pytest.approx(
        expected, abs=5e-3
    )


def test_a_vector_is_explained_as_one_input(data):
    frame, y = with_blanks(data[0])[1].assign(x=data[0][:, 0] ** 2), data[1]
    model = LogisticRegression().fit(frame, y)
    parts = reporting.contributions(model, frame)
    assert list(parts) == ["(baseline)", "v", "x"]
    assert parts.sum(axis=1).to_numpy() == pytest.approx(model.decision_function(frame), abs=1e-4)
    assert model.feature_importances_ == pytest.approx(parts[["v", "x"]].std(ddof=0).to_numpy(), rel=1e-3)
    assert list(reporting.permutation_importance(model, frame, y).column) == ["v", "x"]
    change = reporting.evaluate(model, frame, y, resamples=0).columns["v"]
    assert change["missing"] == 0.1
    assert change["drift"] < 0.01


def test_what_needs_levels_refuses_vectors(data):
    X, y = {"v": data[0], "x": data[1]}, data[1]
    with pytest.raises(InputError, match="'v' holds vectors"):
        LogisticRegression(columns=[Crossed(["v", "x"])]).fit(X, y)
    with pytest.raises(InputError, match="scorecard cannot list the elements"):
        reporting.scorecard(LogisticRegression(columns=["v"]).fit(X, y))
    with pytest.raises(InputError, match="'x' holds int64, but a vector is a list of numbers"):
        LogisticRegression(columns=[Vector("x")]).fit(X, y)


@pytest.mark.parametrize("blank", ["", "[]"])
@pytest.mark.parametrize("count", [1, 150])
def test_text_is_inferred_after_blank_cells(data, blank, count):
    cells = [blank] * count + [str([row]) for row in data[0].tolist()]
    assert infer_column(Table(pd.DataFrame({"v": cells})), "v").role == Role.VECTOR
