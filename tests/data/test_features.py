import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from torchlin import InputError
from torchlin.data import delimited
from torchlin.data.features import infer_features, read_features
from torchlin.data.options import ReadOptions
from torchlin.data.reading import read_file

BIG = 9007199254740993


@pytest.fixture
def infer(read, notes):
    """Infer the role of a column `x`: a list of cells in a text file, or an Arrow array in Parquet."""

    def run(cells, **choices):
        if isinstance(cells, list):
            source = read("x,other\n" + "".join(f'"{cell}",1\n' for cell in cells))
        else:
            source = read({"x": cells, "other": np.ones(len(cells))})
        return infer_features(source, ["x", "other"], notes.append, **choices).table

    return run


@pytest.mark.parametrize("choices", [{}, {"categorical": ["x"]}])
@pytest.mark.parametrize("levels", [["0412", "412"], ["NA", "None"], [str(BIG), str(BIG - 1)]])
def test_categories_that_look_alike_stay_apart(infer, levels, choices):
    assert infer([*levels, "", *levels], **choices)["x"].to_pylist() == [*levels, None, *levels]


def test_a_declared_category_is_never_parsed(infer):
    assert infer(["12e3", "12000"], categorical=["x"])["x"].to_pylist() == ["12e3", "12000"]


def test_big_ids_in_parquet_keep_their_digits(infer):
    ids = pa.array([BIG, None, BIG - 1, BIG])
    assert infer(ids)["x"].to_pylist() == [str(BIG), None, str(BIG - 1), str(BIG)]
    assert infer(ids, categorical=["x"])["x"].to_pylist() == ids.to_pylist()


def test_padding_is_not_part_of_a_level(infer):
    assert infer([" a", "a ", "  ", "b\xa0"])["x"].to_pylist() == ["a", "a", None, "b"]


def test_each_program_spells_booleans_its_own_way(infer):
    assert infer(["true", "TRUE", "True", "false"] * 2)["x"].to_pylist() == (["True"] * 3 + ["False"]) * 2


def test_ways_of_writing_numbers_and_their_absence(infer, notes):
    column = infer([" 1.5", "+2", "1e3 ", "-.5", "007.5", "", " ", "NA", "n/a", "?", "NaN", "   ."])["x"]
    np.testing.assert_array_equal(column, [1.5, 2, 1000, -0.5, 7.5] + [np.nan] * 7)
    assert not notes


def test_timestamps_keep_their_seconds(infer):
    times = [1760000000 + offset for offset in (0, 20, 40, 60)]
    assert infer(times)["x"].to_pylist() == times


@pytest.mark.parametrize("block_bytes", [256, 1 << 20])
def test_a_late_value_counts_at_any_block_size(infer, monkeypatch, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    threes = ["3"] * 2000
    assert infer([*threes, "3.5"])["x"].to_pylist() == [3] * 2000 + [3.5]
    assert infer([*threes, "5B"], categorical=["x"])["x"].to_pylist() == [*threes, "5B"]
    with pytest.raises(InputError, match=r"line 2002, column 'x': '5B' .* --numeric .* --categorical"):
        infer([*threes, "5B"])


def test_many_words_among_numbers_make_categories_but_not_in_silence(infer, notes):
    assert infer(["1", "2", "3+"] * 5)["x"].to_pylist() == ["1", "2", "3+"] * 5
    assert "'3+' among its numbers" in notes[0]


def test_a_declared_number_takes_words_as_missing(infer, notes):
    np.testing.assert_array_equal(infer(["1", "refused", "3"], numeric=["x"])["x"], [1, np.nan, 3])
    assert "no number in 1 of its rows" in notes[0]


@pytest.mark.parametrize("choices", [{}, {"numeric": ["x"]}])
@pytest.mark.parametrize(
    "cell", ["1,5", "1,200.50", "1.200,50", "1 200", "$3", "3 €", "12%", "(7)", "\u22124"]
)
def test_numbers_written_for_people_are_refused(infer, cell, choices):
    with pytest.raises(InputError, match=r"line 3, column 'x'.* not a plain number"):
        infer(["1", cell, cell, cell], **choices)


def test_an_infinite_number_is_placed(infer):
    with pytest.raises(InputError, match="line 3, column 'x': the number is infinite"):
        infer(["1", "-inf", "NA"])
    with pytest.raises(InputError, match="row 2, column 'x': the number is infinite"):
        infer(pa.array([1, np.inf, 2, 3]))


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (["a", "b", "c", "", "d"], "id-like"),
        ([3, 1, 2, 5, 4], "id-like"),
        ([*range(100, 150), *range(151, 200)], "id-like"),
        (["", " ", ""], "empty"),
        (pa.nulls(3), "empty"),
        (pa.array([[1], [2]]), "not single values"),
    ],
)
def test_useless_columns_are_left_out_and_named(infer, notes, cells, reason):
    assert infer(cells).column_names == ["other"]
    assert notes == [f"Left out as {reason}: 'x'."]


@pytest.mark.parametrize(
    "cells",
    [[f"u{index}" for index in [*range(500), 7]], [1, 2, 3, 3], [5, 17, 40, 90], [0.5, 1.5, 2.5, 3.5]],
)
def test_many_levels_alone_do_not_make_an_id(infer, cells):
    assert infer(cells)["x"].to_pylist() == cells


def test_a_column_that_was_asked_for_is_kept(infer):
    assert infer([1, 2, 3, 4], keep_all=True)["x"].to_pylist() == [1, 2, 3, 4]
    assert infer(["a", "b"], categorical=["x"])["x"].to_pylist() == ["a", "b"]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array(["1", "1"]), ["1", "1"]),
        (pa.array(["b", None, "a", "b"]).dictionary_encode(), ["b", None, "a", "b"]),
        (pa.array([True, None]), [True, None]),
        (pa.array([Decimal("1.50")] * 2), [1.5, 1.5]),
        (pa.array([datetime.date(2024, 2, 29)] * 2), ["2024-02-29"] * 2),
    ],
)
def test_parquet_types_decide_roles(infer, column, expected):
    assert infer(column)["x"].to_pylist() == expected


def test_what_pandas_saves_in_parquet(tmp_path, notes):
    frame = pd.DataFrame({"x": pd.Categorical([7, None, 7]), "y": pd.Categorical(list("aab"))}, [40, 3, 11])
    frame.to_parquet(tmp_path / "x.parquet")
    source = read_file(tmp_path / "x.parquet", ReadOptions())
    features = infer_features(source, source.table.column_names, notes.append)
    assert features.table.to_pydict() == {"x": ["7", None, "7"], "y": ["a", "a", "b"]}


def test_scoring_follows_saved_roles_and_matches_by_name(read):
    table = read_features(read("extra,n,code\nx,NA,0412\ny,2,7\n"), {"code": False, " n": True})
    assert table["code"].to_pylist() == ["0412", "7"]
    np.testing.assert_array_equal(table[" n"], [np.nan, 2])


def test_scoring_names_faults(read):
    source = read('n,note\n1,"two\nlines"\n\n5B,\n')
    with pytest.raises(InputError, match="line 5, column 'n': '5B'"):
        read_features(source, {"n": True})
    np.testing.assert_array_equal(read_features(source, {"n": True}, lenient=["n"])["n"], [1, np.nan])
    with pytest.raises(InputError, match="no column 'age', 'sex'"):
        read_features(source, {"age": True, "n": True, "sex": False})
