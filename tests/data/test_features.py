import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from torchlin import InputError
from torchlin.data.features import infer_features, read_features
from torchlin.data.roles import Role
from torchlin.data.schema import ColumnOptions, Schema
from torchlin.data.table import Table
from torchlin.io.csv import text_file
from torchlin.io.options import ReadOptions
from torchlin.io.readers import reader_of

BIG = 9007199254740993


def cells_of(table):
    """With NaN, and not null, for a missing number."""
    return pa.table({name: table.column(name) for name in table.names})


@pytest.fixture
def infer(read, notes):
    """Infer the role of a column `x`: a list of cells in a text file, or an Arrow array in Parquet."""

    def run(cells, categorical=(), numeric=(), date=(), keep_all=False, fold_case=False, **options):
        if isinstance(cells, list):
            source = read(
                "x,other\n" + "".join(f'"{cell}",{row * 3}\n' for row, cell in enumerate(cells)), **options
            )
        else:
            source = read({"x": cells, "other": np.arange(len(cells)) / 4})
        given = {Role.CATEGORICAL: categorical, Role.NUMERIC: numeric, Role.DATE: date}
        roles = {name: role for role, names in given.items() for name in names}
        chosen = ColumnOptions(
            declared=["x"] * keep_all, roles=roles, lenient=[*numeric, *date], fold_case=fold_case
        )
        return cells_of(infer_features(Table(source), Schema(), chosen, notes.append))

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
    monkeypatch.setattr(text_file, "BLOCK_BYTES", block_bytes)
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


@pytest.mark.parametrize(
    ("cell", "flag", "settings", "number"),
    [
        ("1,5", "--decimal ,", {"decimal": ","}, 1.5),
        ("1,200", "--thousands", {"thousands": ","}, 1200),
        ("1,200", "--decimal ,", {"decimal": ","}, 1.2),
        ("-12,34,200.50", "--thousands", {"thousands": ","}, -1234200.5),
        ("1.200,50", "--thousands", {"decimal": ",", "thousands": "."}, 1200.5),
        ("1\xa0200", "--thousands", {"thousands": "space"}, 1200),
        ("1'200", "--thousands", {"thousands": "'"}, 1200),
        ("$3", "--numeric", {"numeric": ["x"]}, 3),
        ("-$1,300", "--numeric", {"numeric": ["x"], "thousands": ","}, -1300),
        ("3,5 €", "--numeric", {"numeric": ["x"], "decimal": ","}, 3.5),
        ("12%", "--numeric", {"numeric": ["x"]}, 0.12),
        ("(7)", "--numeric", {"numeric": ["x"]}, -7),
        ("7-", "--numeric", {"numeric": ["x"]}, -7),
        ("\u22124", "--numeric", {"numeric": ["x"]}, -4),
    ],
)
def test_numbers_written_for_people_wait_for_a_flag(infer, cell, flag, settings, number):
    with pytest.raises(InputError, match=rf"line 3, column 'x'.* not a plain number.*{flag}"):
        infer(["1", cell, cell, cell])
    assert infer(["1", cell, cell, cell], **settings)["x"].to_pylist() == [1, number, number, number]


@pytest.mark.parametrize(
    ("cell", "settings"),
    [
        ("1,5", {"numeric": ["x"]}),
        ("1,5", {"thousands": ","}),
        ("0,125", {"thousands": ","}),
        ("1.234", {"decimal": ","}),
        ("1.5", {"decimal": ",", "thousands": ".", "numeric": ["x"]}),
    ],
)
def test_a_flag_does_not_cover_for_another_style(infer, cell, settings):
    with pytest.raises(InputError, match=r"line 3, column 'x'.* not a plain number"):
        infer(["1", cell, cell, cell], **settings)


@pytest.mark.parametrize("form", ["{} kg", "USD {}", "R$ {}", "'{}", '=""{}""'])
def test_numbers_with_units_do_not_turn_categorical_in_silence(infer, notes, form):
    cells = [form.format(number / 2) for number in range(20)] * 2
    infer(cells)
    assert "its numbers have units or marks" in notes[0]
    with pytest.raises(InputError, match="line 2, column 'x'.* is no number"):
        infer(cells, numeric=["x"])


def test_quoted_whole_numbers_in_a_typed_file_stay_categories_but_not_in_silence(infer, notes):
    assert infer(pa.array(["3", "12", "3"]))["x"].to_pylist() == ["3", "12", "3"]
    assert "stored as text" in notes[0]


def test_a_late_run_of_numbers_among_many_words_is_noticed(infer, notes):
    infer([f"w{index}" for index in range(2500)] + [*range(9000)] * 2)
    assert "'w0' among its numbers" in notes[0]


def test_yes_and_no_are_one_level_in_any_case(infer, notes):
    assert infer(["Yes", "yes", "NO", "Yes", "No", "No"])["x"].to_pylist() == [
        "Yes",
        "Yes",
        "No",
        "Yes",
        "No",
        "No",
    ]
    assert not notes


def test_other_levels_that_differ_by_case_are_named_unless_they_are_to_be_merged(infer, notes):
    cells = ["oslo", "Oslo", "Oslo", "Köln", "KÖLN", "Köln"]
    assert infer(cells)["x"].to_pylist() == cells
    assert "'Oslo' and 'oslo'; 'Köln' and 'KÖLN'. --fold-case" in notes.pop()
    infer(cells, fold_case=True)
    assert not notes


def test_a_level_with_and_without_a_full_stop_is_named(infer, notes):
    infer(["male", "male.", "etc.", "male"])
    assert notes == ["Column 'x' has 'male.' with and without the full stop, as different levels."]


def test_an_accent_is_the_same_however_it_is_stored(infer):
    assert infer(["caf\xe9", "cafe\u0301", "x y", "x\xa0y"])["x"].to_pylist() == [
        "café",
        "café",
        "x y",
        "x y",
    ]


def test_dates_are_found_and_their_order_is_never_guessed(infer):
    first, second = datetime.datetime(2024, 2, 1), datetime.datetime(2024, 1, 2)
    assert infer(["01/02/2024", "13/02/2024", "NA"])["x"].to_pylist()[::2] == [first, None]
    assert infer(["01/02/2024", "02/13/2024"])["x"][0].as_py() == second
    with pytest.raises(InputError, match="line 3, column 'x': '01/02/2024' .* --day-first or --month-first"):
        infer(["01/01/2024", "01/02/2024"])
    assert infer(["01/01/2024", "01/02/2024"], day_first=True)["x"][1].as_py() == first
    with pytest.raises(InputError, match="line 4, .*'02/13/2024' is not a date with the day first"):
        infer(["13/02/2024", "14/02/2024", "02/13/2024"])


def test_a_word_among_dates(infer, notes):
    cells = ["2024-01-01", "2024-01-02", "unknown", "2024-01-04"]
    with pytest.raises(InputError, match="line 4, column 'x': 'unknown' is not a date.*--date"):
        infer(cells)
    assert infer(cells, date=["x"])["x"].null_count == 1
    assert "no date in 1 of its rows" in notes[0]


@pytest.mark.parametrize(
    "cells", [["1.2.10", "3.1.12"], ["May", "June"], ["10.0.0.1", "10.1.1.2"], ["may 20x", "x"]]
)
def test_what_is_not_a_date(infer, cells):
    assert infer(cells * 2)["x"].to_pylist() == cells * 2


def test_an_infinite_number_is_placed(infer):
    with pytest.raises(InputError, match="line 3, column 'x': the number is infinite"):
        infer(["1", "-inf", "NA"])
    with pytest.raises(InputError, match="row 2, column 'x': the number is infinite"):
        infer(pa.array([1, np.inf, 2, 3]))


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ([*(f"u{index}" for index in range(30)), ""], "id-like"),
        (np.random.default_rng(0).permutation(40).tolist(), "id-like"),
        (np.random.default_rng(0).permutation(5000)[:1000].tolist(), "id-like"),
        ([*range(100, 150), *range(151, 200)], "id-like"),
        (["", " ", ""], "empty"),
        (pa.nulls(3), "empty"),
        (pa.array([[[1.5]], [[2.5]]]), "not single values"),
        (pa.array([[1.5], [2.5, 1.0]]), "lists of several lengths"),
        (["a", "a ", "a"], "constant"),
        (pa.array([True, True]), "constant"),
    ],
)
def test_useless_columns_are_left_out_and_named(infer, notes, cells, reason):
    assert infer(cells).column_names == ["other"]
    assert notes == [f"Left out as {reason}: 'x'."]


@pytest.mark.parametrize(
    "cells",
    [
        ["a", None, "a"],
        [f"u{index}" for index in [*range(500), 7]],
        ["a", "b", "c", "d"],
        [3, 1, 2, 5, 4],
        [7, 7, 7],
        [*range(50), 3],
        [*range(0, 5000, 50)],
        [5, 17, 40, 90],
        [0.5, 1.5, 2.5, 3.5],
    ],
)
def test_many_levels_alone_do_not_make_an_id(infer, cells):
    assert infer(["" if cell is None else cell for cell in cells])["x"].to_pylist() == cells


def test_a_column_that_was_asked_for_is_kept(infer):
    assert infer([*range(40)], keep_all=True)["x"].to_pylist() == [*range(40)]
    assert infer([*range(40)], categorical=["x"])["x"].to_pylist() == [*map(str, range(40))]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array(["1", "1"]), ["1", "1"]),
        (pa.array(["b", None, "a", "b"]).dictionary_encode(), ["b", None, "a", "b"]),
        (pa.array([True, None]), ["True", None]),
        (pa.array([Decimal("1.50")] * 2), [1.5, 1.5]),
        (pa.array([datetime.date(2024, 2, 29)] * 2), [datetime.datetime(2024, 2, 29)] * 2),
        (pa.array([[1, 2], None]), [[1, 2], None]),
    ],
)
def test_parquet_types_decide_roles(infer, column, expected):
    assert infer(column, keep_all=True)["x"].to_pylist() == expected


def test_what_pandas_saves_in_parquet(tmp_path, notes):
    frame = pd.DataFrame({"x": pd.Categorical([7, None, 7]), "y": pd.Categorical(list("aab"))}, [40, 3, 11])
    frame.to_parquet(tmp_path / "x.parquet")
    source = reader_of(tmp_path / "x.parquet").read(ReadOptions())
    features = infer_features(Table(source), Schema(), ColumnOptions(), notes.append)
    assert cells_of(features).to_pydict() == {"x": ["7", None, "7"], "y": ["a", "a", "b"]}


def scored(source, roles, **remembered):
    return cells_of(read_features(Table(source), Schema(roles=roles, **remembered)))


def test_scoring_follows_saved_roles_and_matches_by_name(read):
    table = scored(read("extra,n,code\nx,NA,0412\ny,2,7\n"), {"code": Role.CATEGORICAL, " n": Role.NUMERIC})
    assert table["code"].to_pylist() == ["0412", "7"]
    np.testing.assert_array_equal(table[" n"], [np.nan, 2])


def test_scoring_names_faults(read):
    source = read('n,note\n1,"two\nlines"\n\n5B,\n')
    with pytest.raises(InputError, match="line 5, column 'n': '5B'"):
        scored(source, {"n": Role.NUMERIC})
    np.testing.assert_array_equal(scored(source, {"n": Role.NUMERIC}, lenient=["n"])["n"], [1, np.nan])
    with pytest.raises(InputError, match="no column 'age', 'sex'"):
        scored(source, {"age": Role.NUMERIC, "n": Role.NUMERIC, "sex": Role.CATEGORICAL})


def test_a_flag_in_words_is_a_number_only_where_the_whole_column_is_one(read):
    table = scored(read("n\nTRUE\nno\nNA\n1\n"), {"n": Role.NUMERIC})
    np.testing.assert_array_equal(table["n"], [1, 0, np.nan, 1])
    with pytest.raises(InputError, match="'yes' is among numbers"):
        scored(read("n\n35\nyes\n"), {"n": Role.NUMERIC})


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["00:10", "23:59:30.5", "1:05 PM", "12:00:01 am"], [600, 86370.5, 47100, 1]),
        (
            ["2 days 01:00:00", "1 day, 0:00:05", "-1 days +23:00:00", "3 days"],
            [176400, 86405, -3600, 259200],
        ),
        (["PT1H30M", "P1DT1S", "36:00:00"], [5400, 86401, 129600]),
        (pa.array([datetime.time(0, 10), datetime.time(13, 5)], pa.time32("s")), [600, 47100]),
        (pa.array([1500, 2500], pa.duration("ms")), [1.5, 2.5]),
    ],
)
def test_durations_and_times_of_day_are_seconds(infer, cells, seconds):
    assert infer(cells)["x"].to_pylist() == seconds


@pytest.mark.parametrize("cell", ["05MAR2024:13:30:00", "05/Mar/2024:14:30:00 +0100"])
def test_timestamps_of_sas_and_of_web_servers(infer, cell):
    assert infer([cell, cell.replace("2024", "2023")])["x"][0].as_py() == datetime.datetime(
        2024, 3, 5, 13, 30
    )


def test_a_timestamp_that_no_parser_knows_is_told_of_its_format(infer, notes):
    infer([f"Tue Mar 05 13:{minute}:00 +0000 2024" for minute in range(10, 50)])
    assert "format:" in notes[0]


def test_many_different_codes_among_numbers_are_no_mistakes(infer, notes):
    cells = [*(f"{250 + row % 70}.{row % 7 + 1}" for row in range(600)), *(f"V{row}" for row in range(20))]
    assert infer(cells)["x"].to_pylist() == cells
    assert "'V0' among its numbers" in notes[0]


def test_dots_that_may_group_thousands_wait_for_a_flag(infer):
    cells = ["987", "1.000", "3.432"]
    with pytest.raises(InputError, match="line 3, .*'1.000' may group thousands"):
        infer(cells)
    assert infer(cells, decimal=",", thousands=".")["x"].to_pylist() == [987, 1000, 3432]
    assert infer(cells, numeric=["x"])["x"].to_pylist() == [987, 1, 3.432]
    assert infer([*cells, "2.5"])["x"].to_pylist() == [987, 1, 3.432, 2.5]


def test_advice_does_not_ask_for_a_flag_that_was_given(infer):
    with pytest.raises(InputError, match="--numeric.*--thousands"):
        infer(["£1,990", "£5", "£7"])
    with pytest.raises(InputError, match="'£1,990' is not a plain number. Pass .*--thousands"):
        infer(["£5", "£1,990"], numeric=["x"])


def test_integer_codes_are_pointed_out_and_amounts_are_not(infer, notes):
    random = np.random.default_rng(0)
    for amounts in (random.integers(10**4, 10**6, 2500), random.integers(20, 90, 2500) * 1000):
        infer(amounts.tolist())
    assert not notes
    infer(random.choice(random.integers(10**5, 10**6, 200), 2500).tolist())
    assert "pass --categorical 'x'" in notes[0]
