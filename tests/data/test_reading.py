import bz2
import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from torchlin import InputError
from torchlin.data import delimited
from torchlin.data.options import ReadOptions
from torchlin.data.reading import read_file

CLEAN = "a,b\n01,é\n2,\n"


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
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 64)
    table = read('"a\nb",c\n' + '1,"x,\ny ""z"""\n' * 200).table
    assert table["c"].num_chunks > 10
    assert table.to_pydict() == {"a\nb": ["1"] * 200, "c": ['x,\ny "z"'] * 200}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2,\n3,4,\n", "line 2 has 3 fields where line 1 has 2"),
        ('a,b\n\n1,"x\ny"\n3', "line 5 has 1 field where"),
        ("a,b,a\n1,2,3\n", "line 1: more than one column is named 'a'"),
        ("Title\na,b\n1,2\n", "line 2 .* --skip-rows"),
        ("a;b\n1;2\n1,5;2\n", "line 3 .* --sep ';'"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3: a quote is not closed"),
        ('a,b\n1,"x\n2,y\n3,"z"\n4,w\n', "line 2: a quote is not closed"),
        ('a,b\n1,"x"\n2,"cut o', "line 3: a quote is not closed"),
        (b"a,b\n1,x\n2,x\n3,caf\xe9\n", "line 4 is not utf-8 text. Pass --encoding"),
        ("a,b\n1,2\n".encode("utf-16"), "line 1 is not utf-8 text"),
        ("", "has no rows"),
    ],
)
def test_a_broken_file_is_refused_at_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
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
        read_file(tmp_path / "absent.csv", ReadOptions())
    with pytest.raises(InputError, match="not a regular file"):
        read_file(tmp_path, ReadOptions())


def test_parquet_with_a_repeated_name(tmp_path):
    pq.write_table(pa.table([[1], [2]], names=["a", "a"]), tmp_path / "x.parquet")
    with pytest.raises(InputError, match="more than one column is named 'a'"):
        read_file(tmp_path / "x.parquet", ReadOptions())
