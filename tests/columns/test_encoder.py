from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import sparse
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from torchlin import InputError
from torchlin.columns import Categorical, Encoder, Numeric
from torchlin.encoding.shuffle import shuffled_places


def encoded(X, scale="standard", weights=None):
    return Encoder(scale=scale).fit(X, weights).encode(X).numbers.numpy()


@pytest.mark.parametrize("shape", [(2, 1), (1000, 3), (777, 9), (30_001, 13), (40, 1100)])
@pytest.mark.parametrize("layout", ["C", "F", "strided", "reversed", "float32"])
def test_scaling_is_scikit_learns(shape, layout):
    generator = np.random.default_rng(0)
    X = generator.normal(size=shape) * generator.uniform(1, 9, shape[1]) + 3
    X = {
        "C": X,
        "F": np.asfortranarray(X),
        "strided": np.repeat(X, 2, axis=1)[:, ::2],
        "reversed": X[::-1, ::-1],
        "float32": X.astype(np.float32),
    }[layout]
    exact, weights = X.astype(np.float64), generator.uniform(0.1, 3, len(X))
    weighted = StandardScaler().fit(exact, sample_weight=weights).transform(exact)
    np.testing.assert_allclose(encoded(X), StandardScaler().fit_transform(exact), atol=1e-6)
    np.testing.assert_allclose(encoded(X, weights=weights), weighted, atol=1e-6)
    np.testing.assert_allclose(encoded(X, "minmax"), MinMaxScaler().fit_transform(exact), atol=1e-6)


def test_every_numeric_type_is_read():
    kinds = [
        "i1",
        "u1",
        "i2",
        "u2",
        "i4",
        "u4",
        "i8",
        "u8",
        "f2",
        "f4",
        "f8",
        "Int32",
        "Float64",
        "double[pyarrow]",
    ]
    frame = pd.DataFrame({kind: pd.array([3, 100, 0], kind) for kind in kinds})
    np.testing.assert_array_equal(encoded(frame, None), np.tile([[3], [100], [0]], len(kinds)))


def test_flags_are_left_alone_and_constants_vanish():
    X = np.array([[0, 0, 5], [1, 0.5, 5], [1, 1, 5], [1, 0.5, 5]])
    np.testing.assert_allclose(encoded(X), np.c_[X[:, 0], [-(2**0.5), 0, 2**0.5, 0], np.zeros(4)], atol=1e-6)


@pytest.mark.parametrize("scale", ["standard", "minmax", None])
def test_timestamps_keep_their_differences(scale):
    steps = np.diff(encoded(1_760_000_000 + np.array([[0], [20], [40], [60]]), scale)[:, 0])
    assert steps.min() > 0
    np.testing.assert_allclose(steps, steps[0], rtol=1e-6)


def test_a_missing_number_is_the_mean_and_an_indicator():
    train = pd.DataFrame({"a": [np.nan, 1, 5], "b": [1, 2, 6], "none": np.nan})
    encoder = Encoder(scale=None).fit(train)
    assert list(encoder.feature_names()) == ["a", "a is missing", "b", "none", "none is missing"]
    scored = pd.DataFrame({"a": [np.nan, 2], "b": [None, 7], "none": None})
    assert encoder.encode(scored).numbers.tolist() == [[3, 1, 3, 0, 1], [2, 0, 7, 0, 1]]


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_an_infinite_number_is_refused_by_column_and_row(value):
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": [1, 2, value]})
    with pytest.raises(InputError, match=r"'b' is -?inf in row 2"):
        Encoder().fit(frame, [0, 1, 1])
    with pytest.raises(InputError, match=r"'b' is -?inf in row 2"):
        Encoder().fit(frame[:2]).encode(frame)
    with pytest.raises(InputError, match=r"Column 1 is -?inf in row 2"):
        encoded(sparse.csr_array(frame.to_numpy()))


def test_a_number_too_large_for_float32_is_refused():
    with pytest.raises(InputError, match="row 1"):
        Encoder().fit([[1.0], [2.0]]).encode([[1.0], [1e300]])


def test_a_word_among_numbers_is_refused():
    encoder = Encoder([Numeric("a")], None).fit(pd.DataFrame({"a": [1, 9]}))
    assert encoder.encode(pd.DataFrame({"a": ["3.5", ""]})).numbers.tolist() == [[3.5], [5]]
    with pytest.raises(InputError, match="'a', row 1 .*'5B' is among numbers"):
        encoder.encode(pd.DataFrame({"a": ["3", "5B"]}))


@pytest.mark.parametrize(("cells", "kind"), [([{"a": 1}], "struct"), ([[[0.5], [0.25]]], "list")])
def test_types_that_imply_no_column_are_refused_by_name(cells, kind):
    with pytest.raises(InputError, match=f"'odd' holds {kind}"):
        Encoder().fit(pd.DataFrame({"odd": cells}))


def test_columns_are_matched_by_name():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [5.0, 3.0], "c": ["low", "high"], "d": ["low", "low"]})
    encoder = Encoder().fit(frame)
    batch, other = encoder.encode(frame), encoder.encode(frame.assign(extra=[[], []]).iloc[:, ::-1])
    assert torch.equal(batch.numbers, other.numbers) and torch.equal(batch.codes, other.codes)
    assert batch.codes[0, 0] != batch.codes[0, 1]
    with pytest.raises(InputError, match="lacks 2 column.*'a', 'c'"):
        encoder.encode(frame[["b", "d"]])
    with pytest.raises(InputError, match="2 columns named 'a'"):
        encoder.encode(frame[["a", "a", "b", "c", "d"]])


def test_every_input_type_gives_one_batch():
    frame = pd.DataFrame(
        {"x": [1.5, None, 4], "n": [1, 2, 7], "s": ["a", None, "b"], "flag": [True, False, True]}
    )
    expected = Encoder().fit(frame).encode(frame)
    assert expected.numbers.shape == (3, 3) and expected.codes.shape == (3, 2)
    table = pa.Table.from_pandas(frame)
    for data in (
        table,
        table.to_batches()[0],
        pl.from_pandas(frame),
        frame.to_numpy(),
        frame.convert_dtypes(),
    ):
        batch = Encoder().fit(data).encode(data)
        assert torch.equal(batch.numbers, expected.numbers) and torch.equal(batch.codes, expected.codes)
    array = np.array([[1.0, 8], [2, 3], [4, 4]])
    for data in (torch.tensor(array, requires_grad=True), torch.tensor(array).bfloat16(), array.tolist()):
        np.testing.assert_array_equal(encoded(data), encoded(array))


def test_repeated_sparse_entries_are_summed_without_changing_the_input():
    matrix = sparse.csr_array(([1.0, 2.0, 3.0], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    ragged = Encoder().fit(matrix).encode(matrix).ragged
    assert [part.tolist() for part in ragged] == [[0, 2, 2], [1, 3], [2, 4]]
    assert matrix.indices.tolist() == [2, 0, 2]


@pytest.mark.parametrize("rows", [1, 63, 64, 65, 6400, 6437])
def test_dealing_is_a_permutation(rows):
    assert sorted(shuffled_places(rows, np.random.default_rng(0)).tolist()) == list(range(rows))


@pytest.mark.parametrize("pattern", ["sorted", "alternating"])
def test_dealt_batches_are_fair_samples(pattern):
    rows = np.arange(64_000)
    labels, shuffled = rows < 32_000 if pattern == "sorted" else rows % 2, np.empty(64_000)
    shuffled[shuffled_places(len(rows), np.random.default_rng(0))] = labels
    np.testing.assert_allclose(shuffled.reshape(32, -1).mean(1), 0.5, atol=0.05)


def test_blanks_and_decimals_among_python_numbers_stay_numbers():
    frame = pd.DataFrame({"a": np.array([1.5, "", Decimal("2.5"), None], object)})
    assert encoded(frame, None).tolist() == [[1.5, 0], [2, 1], [2.5, 0], [2, 1]]


def test_a_pandas_index_is_no_feature_of_an_arrow_table():
    table = pa.Table.from_pandas(pd.DataFrame({"a": [1.0, 2.0, 4.0]}, index=[7, 1, 3]))
    assert list(Encoder().fit(table).feature_names()) == ["a"]


def test_unusable_input_is_refused_plainly():
    with pytest.raises(InputError, match="held in memory"):
        encoded(iter([[1]]))
    with pytest.raises(InputError, match="beyond 1e"):
        encoded(sparse.csr_array([[1e20]]))
    with pytest.raises(TypeError, match="Column 'a'"):
        encoded(pd.DataFrame({"a": [1, {}]}))


@pytest.mark.parametrize("make", [sparse.dok_array, sparse.lil_array, sparse.coo_array])
def test_every_sparse_format_is_a_sparse_matrix(make):
    matrix = make(np.array([[0.0, 2.0], [3.0, 0.0]]))
    ragged = Encoder().fit(matrix).encode(matrix).ragged
    assert (ragged.codes.tolist(), ragged.values.tolist()) == ([2, 1], [2, 3])


def test_a_dict_of_columns_is_a_frame():
    columns = {"x": torch.tensor([1.0, 3.0]), "city": ["Oslo", "Rome"]}
    encoder = Encoder().fit(columns)
    assert encoder.feature_names().tolist() == ["x", "city=Oslo", "city=Rome"]
    assert encoder.encode(columns).numbers.tolist() == [[-1], [1]]
    with pytest.raises(InputError, match="columns.* of one length"):
        encoder.encode({**columns, "city": ["Oslo"]})


def test_a_row_alone_is_encoded_as_it_is_among_others():
    cells = ["a", "A ", "7", "7.0", "1.05", "", None, "é", "Yes", "true", " ", "\x1fb", "b"]
    frame = pd.DataFrame(
        {
            "text": cells,
            "id": 2**53 + np.arange(13),
            "x": np.arange(13, dtype="float32") / 7,
            "flag": np.arange(13) > 5,
        }
    )
    frame = frame.assign(
        category=frame.text.astype("category"), mixed=pd.Series([*cells[:-2], 7, 1.5], dtype=object)
    )
    encoder = Encoder([*frame, Categorical("id")]).fit(frame[::2])
    whole = encoder.encode(frame)
    for row in range(13):
        alone = encoder.encode(frame[row : row + 1])
        assert (alone.codes.tolist(), alone.numbers.tolist()) == (
            [whole.codes[row].tolist()],
            [whole.numbers[row].tolist()],
        )


def test_a_declared_column_replaces_its_bare_name():
    frame = pd.DataFrame({"age": [1.0, 2, 3], "shop": list("aab")})
    free, coded = Numeric("age", penalty=0), Categorical("age")
    assert repr(Encoder([*frame, free]).fit(frame).columns_) == repr([Categorical("shop"), free])
    assert repr(Encoder(["age", coded]).fit(frame).columns_) == repr([Numeric("age"), coded])
    with pytest.raises(InputError, match="must be a list"):
        Encoder("age").fit(frame)
