"""Runs that share a cache folder. One runs in the middle of another, so each order of events is certain."""

import logging
import sys
from pathlib import Path

import pytest

from torchlin.data import spool
from torchlin.data.opening import Storage
from torchlin.data.schema import Schema
from torchlin.io.csv import text_file

ROWS = 3000
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="replaces and deletes files that are open")


@pytest.fixture(autouse=True)
def _rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 8192)
    write(0)


def write(start):
    """The last cell of `b` makes the parse start again."""
    lines = [f"{start + row},{'x' if row == ROWS - 1 else row % 7}\n" for row in range(ROWS)]
    Path("new.csv").write_text("a,b\n" + "".join(lines))
    Path("new.csv").replace("rows.csv")


def read(*names):
    return Storage(1, "cache").open("rows.csv", Schema(), lambda _: spool.Needs(names, (), names), print)


def whole(source, start=0):
    return source["a"].to_pylist() == list(range(start, start + ROWS))


def reused(caplog, *names):
    caplog.clear()
    with caplog.at_level(logging.INFO, "torchlin"):
        assert whole(read(*names))
    return "from the cache" in caplog.text


def entries():
    return list(Path("cache").iterdir())


def interpose(monkeypatch, owner, name, action):
    """Do the action once, just before that function is called."""
    original = getattr(owner, name)

    def first(*arguments):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*arguments)

    monkeypatch.setattr(owner, name, first)


@pytest.mark.parametrize("names", [("a", "b"), ("a",)])
@pytest.mark.parametrize("moment", [(spool, "_write"), (spool._Column, "finish"), (spool, "_opened")])
def test_a_run_may_start_at_any_moment_of_another(monkeypatch, caplog, moment, names):
    others = []
    interpose(monkeypatch, *moment, lambda: others.append(read(*names)))
    assert whole(read("a", "b")) and whole(others.pop())
    assert reused(caplog, *names)
    assert len(entries()) == 1


def test_an_entry_in_use_stays_and_a_killed_runs_goes(caplog):
    source = read("a", "b")
    assert whole(read("a"))
    assert len(entries()) == 2 and whole(source)
    del source
    for entry in entries():
        (entry / "about.json").unlink()
    assert not reused(caplog, "a")
    assert len(entries()) == 1


def test_a_file_that_is_replaced_while_it_is_read_is_read_again(monkeypatch):
    interpose(monkeypatch, sys.modules[Storage.__module__], "chain", lambda: write(ROWS))
    read("a")
    assert whole(read("a"), ROWS)


def test_a_row_may_be_longer_than_the_blocks_that_suit_the_cache(monkeypatch):
    monkeypatch.setattr("torchlin.io.csv.reader._CACHED_BYTES", 64)
    monkeypatch.setattr("torchlin.io.csv.reader._COLUMN_BYTES", 1)
    cells = ["y"] * 50 + ["x" * 1000] + ["y"] * 50
    Path("rows.csv").write_text("a,b\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert read("a", "b")["b"].to_pylist() == cells


def test_numbers_that_begin_after_many_blanks_are_kept_as_numbers(monkeypatch):
    monkeypatch.setattr(spool, "_FIRST_ROWS", 10)
    Path("rows.csv").write_text("a,b\n" + "1,\n" * 20 + "2,0.5\n" * 20)
    assert read("a", "b")["b"].to_pylist()[20:] == [0.5] * 20
