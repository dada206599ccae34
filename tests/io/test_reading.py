import bz2
import gzip
import io
import lzma
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from torchlin import InputError
from torchlin.errors import command_line_wording
from torchlin.io.csv import text_file
from torchlin.io.options import ReadOptions
from torchlin.io.readers import reader_of

CLEAN = "a,b\n01,é\n2,\n"


def zipped(*contents):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"{number}.csv", content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (CLEAN.rstrip("\n"), {}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        ("\n" + CLEAN.replace("\n", "\n\n"), {}),
        ('"a"," b "\n"01","é"\n"2",""\n', {}),
        (CLEAN.replace(",", ";"), {"sep": ";"}),
        (CLEAN.replace(",", "\t"), {"sep": "tab"}),
        (CLEAN.replace(",", "\t"), {"name": "rows.tsv"}),
        (gzip.compress(CLEAN.replace(",", "\t").encode()), {"name": "rows.tsv.gz"}),
        (bz2.compress(CLEAN.encode()), {"name": "rows.csv.bz2"}),
        *[(CLEAN.replace(",", sep), {}) for sep in ";\t|"],
        (CLEAN, {"name": "rows.tsv"}),
        ('a b\n01 é\n2 ""\n', {"name": "rows.txt"}),
        ('  a   b \n 01   é\n  2   ""  \n', {}),
        ('a, b\n01, "é"\n2, ""\n', {}),
        ("'a','b'\n'01','é'\n'2',''\n", {}),
        ("a,b\n01,é,\n2,,\n", {}),
        ("a,b,\n01,é\n2,\n", {}),
        (CLEAN.replace("é\n", "é\n   \n"), {}),
        ("Sales, by region\n\nExported: today\n" + CLEAN.replace(",", ";"), {}),
        ("# a comment, with, commas, in it\n" * 150 + CLEAN, {}),
        ("Report,\n" + CLEAN, {}),
        ("sep=;\n" + CLEAN.replace(",", ";"), {}),
        (CLEAN.replace("b\n", "b\nkg,cm\n"), {"header_rows": 2}),
        (CLEAN + "(2 rows)\n\n", {"skip_footer": 1}),
        (lzma.compress(CLEAN.encode()), {"name": "rows.csv.xz"}),
        (gzip.compress(CLEAN.encode()), {"name": "ROWS.CSV.GZ"}),
        (zipped(CLEAN), {"name": "rows.zip"}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ('A "title\r\n\r\n' + CLEAN, {"skip_rows": 2}),
        ("\ufeff01,é\n2,\n", {"names": ["a", "b"]}),
        ("x,x\n01,é\n2,\n", {"names": ["a", "b"], "header": True}),
    ],
)
def test_every_spelling_of_a_file_gives_the_same_text(read, content, options):
    assert read(content, **options).table.to_pydict() == {"a": ["01", "2"], "b": ["é", None]}


def test_names_that_the_file_does_not_give(read):
    assert read("5,6\n", header=False).table.to_pydict() == {"0": ["5"], "1": ["6"]}
    assert read(",0,\n1,2,\n").table.column_names == ["unnamed_0", "0", "unnamed_2"]


@pytest.mark.parametrize("content", ["a,b", "a,b\n", "a,b\n\n"])
def test_a_header_alone_is_a_table_with_no_rows(read, content):
    assert read(content).table.to_pydict() == {"a": [], "b": []}


def test_an_empty_line_is_a_missing_value_where_there_is_one_column(read):
    assert read("a\n7\n\n8\n")["a"].to_pylist() == ["7", None, "8"]


def test_quoted_line_breaks_survive_block_edges(read, monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 64)
    table = read('"a\nb",c\n' + '1,"x,\ny ""z"""\n' * 200).table
    assert table["c"].num_chunks > 10
    assert table.to_pydict() == {"a\nb": ["1"] * 200, "c": ['x,\ny "z"'] * 200}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2,x\n3,4,\n", "line 2 has 3 fields where line 1 has 2"),
        ("a,b\n" + "1,2,\n" * 200 + "3,4,5\n", "line 202 has a value in a last field"),
        ('a,b\n"u",2,x\n"u",4,y\n', "line 2 has 3 fields where line 1 has 2"),
        ("x,y,z\n1,2,3\n4,5,6\nTotal,7,9\n,,\n", "line 4, column .x.: .Total. .* --skip-footer 2"),
        ("x,y,z\n1,2,3\n4,5,6\nTotal,7,9\n", "line 4, column .x.: .Total. .* --skip-footer 1"),
        ("5,x,0.5\n6,x,1.5\n", "line 1 looks like a row of data.* --no-header"),
        ('a,b\n\n1,"x\ny"\n3', "line 5 has 1 field where"),
        ("a,b,a\n1,2,3\n", "line 1: more than one column is named 'a'"),
        ("a;b;c\n1;2;3\n4;5\n6;7;8\n", "line 3 has 2 fields where line 1 has 3"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3: a quote is not closed"),
        ('a,b\n1,"x\n2,y\n3,"z"\n4,w\n', "line 2: a quote is not closed"),
        ('a,b\n1,"x"\n2,"cut o', "line 3: a quote is not closed"),
        (b"a,b\n1,x\n2,x\n3,caf\xe9\n", "line 4 is not utf-8 text. Pass --encoding"),
        ("a,b\n1,2\n".encode("utf-16"), "line 1 is not utf-8 text"),
        ("", "has no rows"),
    ],
)
def test_a_broken_file_is_refused_at_its_line(read, content, message):
    with command_line_wording(), pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "name"), [(gzip.compress(CLEAN.encode() * 99)[:-12], "x.csv.gz"), (CLEAN, "x.parquet")]
)
def test_a_damaged_container_is_named(read, content, name):
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read(content, name)


@pytest.mark.parametrize("options", [{"sep": "::"}, {"encoding": "klingon"}, {"names": ["a"]}])
def test_options_that_cannot_work(read, options):
    with pytest.raises(InputError, match=next(iter(options))):
        read(CLEAN, **options)


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        reader_of(tmp_path / "absent.csv").read(ReadOptions())
    with pytest.raises(InputError, match="No file matches"):
        reader_of(tmp_path / "*.csv").read(ReadOptions())
    with pytest.raises(InputError, match="a folder with no files"):
        reader_of(tmp_path).read(ReadOptions())


@pytest.mark.parametrize(
    "cells",
    [
        ["a|b|c", "d|e|f"],
        ["New York", "San Jose"],
        ["'90s", "'tis", "boys'"],
        ["it's\0", "x"],
        ["C:\\x\\", "a;b"],
        ['5" pipe', "x, y", "two\nlines"],
    ],
)
@pytest.mark.parametrize("sep", ",;\t")
def test_text_that_looks_like_another_dialect_stays_as_it_is(read, cells, sep):
    frame = pd.DataFrame({"my text": cells * 3, "y": ["u"] * len(cells) * 3})
    assert read(frame.to_csv(sep=sep, index=False)).table.to_pydict() == frame.to_dict("list")


def test_quotes_escaped_by_backslashes(read):
    assert read('a,b\n"x \\", y",1\n"z",2\n')["a"].to_pylist() == ['x ", y', "z"]


def test_a_quote_that_first_comes_late_is_still_a_quote(read):
    assert read("a,b\n" + "x,1\n" * 500 + '"y,\nz",2\n')["a"][-1].as_py() == "y,\nz"


def test_a_row_of_bare_separators_is_a_row_of_blanks(read):
    source = read("a,b,c\n1,,3\n,,\n4,5,x\n\n, ,\n")
    assert source["a"].to_pylist() == ["1", None, "4", None]
    assert "line 4," in str(source.fault("c", 2, ""))


@pytest.mark.parametrize(
    "names",
    [["1", "2"], ['"141"', '"7"'], ['"Mazda RX4"', '"Valiant"'], [str(7 * row % 11) for row in range(11)]],
)
def test_row_names_that_the_header_leaves_out(read, names):
    source = read("x,y\n" + "".join(f"{name},0.5,u\n" for name in names))
    assert source.names == ["unnamed_0", "x", "y"] and set(source["x"].to_pylist()) == {"0.5"}


def test_numbers_can_be_names(read):
    assert read("0,1,2\n0,5,1\n1,7,2\n").names == ["0", "1", "2"]
    assert read("shop,2019,2020,y\nx,5,1,1\n").names == ["shop", "2019", "2020", "y"]
    assert read("5,7\n1,2\n", header=True).names == ["5", "7"]


def test_limits_are_met_at_once(read, monkeypatch):
    with pytest.raises(InputError, match="100,001 columns; the limit is 100,000"):
        read(",".join(f"c{index}" for index in range(100_001)))
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 1000)
    with pytest.raises(InputError, match="line 302 is too long; the limit is 1,000 bytes"):
        read("a,b\n" + "1,2\n" * 300 + "x" * 5000 + ",3\n")


def test_an_archive_of_several_files(read):
    with pytest.raises(InputError, match="holds 2 files"):
        read(zipped(CLEAN, CLEAN), "rows.zip")


def test_several_files_are_one_table_and_a_fault_names_its_own(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,2\n")
    (tmp_path / "2.txt").write_text("B;A\n4;3\n6;5\n")
    (tmp_path / "_SUCCESS").touch()
    for path in (tmp_path, tmp_path / "[12].*"):
        source = reader_of(path).read(ReadOptions())
        assert source.table.to_pydict() == {"a": ["1", "3", "5"], "b": ["2", "4", "6"]}
        assert "2.txt, line 3," in str(source.fault("a", 2, ""))
    (tmp_path / "3.csv").write_text("a,c\n1,2\n")
    with pytest.raises(InputError, match="no column 'c', which .*3.csv"):
        reader_of(tmp_path).read(ReadOptions())


def test_a_partitioned_folder_gets_its_keys_back(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5, 3.5], "year": [2023, 2023, 2024], "shop": ["0412", "412", "a/b"]})
    frame.to_parquet(tmp_path / "rows", partition_cols=["year", "shop"])
    for path in (tmp_path / "rows", tmp_path / "rows/**/*.parquet"):
        assert reader_of(path).read(ReadOptions()).table.to_pydict() == frame.to_dict("list")


def test_parquet_with_a_repeated_name(tmp_path):
    pq.write_table(pa.table([[1], [2]], names=["a", "a"]), tmp_path / "x.parquet")
    with pytest.raises(InputError, match="more than one column is named 'a'"):
        reader_of(tmp_path / "x.parquet").read(ReadOptions())


@pytest.mark.parametrize("sep", ",;\t")
@pytest.mark.parametrize("names", [["body", "team"], ["team", "body"]])
@pytest.mark.parametrize(
    "body", ["Hi,\nI can't log in\nsince May\nWell, no\nnever\nThanks,\nAl", 'at "x", line 1\n' * 150]
)
def test_cells_of_many_lines_do_not_hide_the_separator_or_the_quote(read, sep, names, body):
    frame = pd.DataFrame({"body": [f"{body}{row}" for row in range(30)], "team": "a"})[names]
    assert read(frame.to_csv(index=False, sep=sep)).table.to_pydict() == frame.to_dict("list")
