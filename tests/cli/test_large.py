"""Data over the memory limit, and scoring a block at a time, give what reading it whole does."""

import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchlin
from torchlin.data import spool
from torchlin.encoding import blocks
from torchlin.io import arrow_types
from torchlin.io.csv import text_file

TRAIN = "train --target label --verbose 0 --json --tol 1e-6"

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch, tmp_path):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 8192)
    monkeypatch.setattr(arrow_types, "_BLOCK_CELLS", 1)
    monkeypatch.setattr(blocks, "_BLOCK_CELLS", 1)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setattr("tempfile.tempdir", None)


def agree(run, data, *flags):
    whole = run(f"{TRAIN} --out whole --data {data}", *flags).report
    result = run(f"{TRAIN} --out large --data {data} --memory-limit 1kB", *flags)
    assert "over the memory limit" in result.err
    large = result.report
    assert (large["features"], large["split_rows"]) == (whole["features"], whole["split_rows"])
    assert large["objective"] == pytest.approx(whole["objective"], rel=1e-5)
    for split, metrics in whole["metrics"].items():
        assert large["metrics"][split] == pytest.approx(metrics, abs=1e-3)
    names = [sorted(torchlin.load(model).get_feature_names_out()) for model in ("whole", "large")]
    assert names[0] == names[1]
    assert not list(Path("scratch").iterdir())
    return large


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--validation 0 --weight w --class-weight balanced",
        "--model svm --bins auto --cross shop,a --hash late=50 --multi tags=| --log b",
        "--group shop --min-count 3 --drop tags",
        "--time day --features a,shop --solver adagrad --max-epochs 2",
        "--model rbf-svm --n-components 40 --features a,b,shop --probability",
        "--test rows.csv --validation rows.csv --l1-ratio 0.5",
    ],
)
def test_the_model_is_that_of_reading_it_whole(run, sales, flags):
    sales.to_csv("rows.csv", index=False)
    agree(run, "rows.csv", *flags.split())


@pytest.mark.slow
def test_every_layout(run, sales):
    Path("parts").mkdir()
    for number, start in enumerate(range(0, len(sales), 1500)):
        part = sales[start : start + 1500]
        part[part.columns[:: (-1) ** number]].to_csv(f"parts/{number}.csv", index=False)
    sales.assign(day=pd.to_datetime(sales.day), tags=sales.tags.str.split("|")).to_parquet("rows.parquet")
    quoted = sales.assign(shop=sales.shop + ",\nltd").to_csv(index=False)
    Path("rows.csv.gz").write_bytes(gzip.compress(quoted.encode()))
    sales.assign(shop=sales.shop.mask(sales.index > 2500, "a,\nb")).to_csv("late_quote.csv", index=False)
    for data in ("late_quote.csv", "parts", "parts/*.csv", "rows.parquet", "rows.csv.gz"):
        agree(run, data)


def test_a_late_cell_decides_a_role_as_it_does_in_memory(run, sales):
    last = np.arange(len(sales)) == len(sales) - 1
    dates = np.where(last, "25/03/2024", np.resize(["01/02/2024", "03/04/2024"], len(sales)))
    code = np.where(last, "007", np.resize(["1", "2", "7"], len(sales)))
    sales.assign(code=code, day=dates, empty=np.where(last, 3, np.nan)).to_csv("rows.csv", index=False)
    roles = agree(run, "rows.csv", "--validation", "0")["features"]
    assert (roles["code"], roles["day"], roles["empty"]) == ("categorical", "date", "numeric")


def test_an_id_is_not_kept(run, sales, monkeypatch):
    monkeypatch.setattr(spool, "_ID_ROWS", 1000)
    sales.assign(key=[f"k{n}" for n in range(len(sales))]).to_csv("rows.csv", index=False)
    assert "key" not in agree(run, "rows.csv")["features"]
    sales.assign(key=[f"k{n % 2000}" for n in range(len(sales))], blank="").to_csv("rows.csv", index=False)
    assert "key" in agree(run, "rows.csv")["features"]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (",u,no\n1,,no\n2,u,\n" + "1,u,no\n2,v,yes\n" * 2000 + ",,\n3,v,no\n", 4005),
        ("1,u,no\n2,v,yes\n" * 2000 + ",,\n" * 9000, 13000),
        ("1,total,no\n" + "1,u,no\n2,v,yes\n" * 2000 + "1,total,no\n", 4002),
    ],
    ids=range(3),
)
def test_blocks_do_not_decide_what_is_a_row(run, text, rows):
    Path("rows.csv").write_text("a,b,label\n" + text)
    agree(run, "rows.csv")
    assert run("predict whole --data rows.csv --out out.csv --json").report["rows"] == rows


@pytest.mark.parametrize("cell", ["5B", "inf"])
def test_a_fault_in_a_late_block_names_its_line(run, sales, cell):
    sales.to_csv("good.csv", index=False)
    assert run(f"{TRAIN} --data good.csv --out m").status == 0
    sales.assign(a=sales.a.astype(object).mask(np.arange(len(sales)) == 3000, cell)).to_csv(
        "rows.csv", index=False
    )
    Path("out.csv").write_text("old")
    for command in (f"{TRAIN} --memory-limit 1kB", "predict m --out out.csv", "evaluate m"):
        assert "rows.csv, line 3002, column 'a'" in run(f"{command} --data rows.csv").refusal
    assert Path("out.csv").read_text() == "old"
    assert [run.name for run in Path("lightning_logs").iterdir()] == ["version_0"]


def test_a_cache_serves_only_the_same_file_and_columns(run, sales):
    def reuses(*flags):
        result = run(f"{TRAIN} --data rows.csv --memory-limit 1kB --cache-dir cache", *flags)
        assert len(list(Path("cache").iterdir())) == 1
        return "from the cache" in result.err, result.report["objective"]

    sales.to_csv("rows.csv", index=False)
    (first, objective), second = reuses(), reuses()
    assert (first, second) == (False, (True, objective))
    assert reuses("--C", "0.1")[0]
    assert not reuses("--categorical", "w")[0]
    assert reuses() == (False, objective)

    # The same size and the same time of change.
    before = Path("rows.csv").stat()
    Path("rows.csv").write_text(Path("rows.csv").read_text().replace(",s1,", ",s2,"))
    os.utime("rows.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    reused, changed = reuses()
    assert not reused and changed != objective

    next(Path("cache").glob("*/0.values")).write_bytes(b"cut")
    assert reuses() == (False, changed)


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_scoring_by_blocks(run, sales, out):
    sales.to_csv("rows.csv", index=False)
    trained = run(f"{TRAIN} --data rows.csv --validation 0 --weight w --out m").report
    evaluated = run("evaluate m --data rows.csv --json").report
    assert evaluated["rows"] == sales.label.notna().sum()
    for name, value in trained["metrics"]["train"].items():
        assert evaluated["metrics"]["test"][name] == pytest.approx(value, abs=1e-7)
    assert run(f"predict m --data rows.csv --keep id --out {out} --json").report["rows"] == len(sales)
    written = pd.read_csv(out) if out.endswith("csv") else pd.read_parquet(out)
    assert written.id.astype(int).tolist() == sales.id.tolist()
    model = torchlin.load("m")
    np.testing.assert_allclose(written.p_yes, model.predict_proba(sales)[:, 1], atol=1e-6)
    np.testing.assert_allclose(written.p_yes, model.predict_proba("rows.csv")[:, 1], atol=1e-12)


@pytest.mark.parametrize("limit", [None, "1kB"])
@pytest.mark.filterwarnings("ignore:.*for having no label:torchlin.DataWarning")
def test_fit_takes_a_path(sales, limit):
    sales.to_csv("rows.csv", index=False)
    known = sales.dropna(subset="label")
    settings = {"columns": ["a", "b", "shop"], "tol": 1e-6}
    wanted = torchlin.LogisticRegression(**settings).fit(known, known.label, known.w)
    model = torchlin.LogisticRegression(**settings, memory_limit=limit).fit("rows.csv", "label", "w")
    assert model.objective_ == pytest.approx(wanted.objective_, rel=1e-5)
    assert model.predict(known).tolist() == model.predict("rows.csv")[sales.label.notna()].tolist()
    assert model.score("rows.csv", "label") == model.score(known, known.label)
    known[:9].to_csv("one.csv", index=False)
    assert len(torchlin.LinearSVM(**settings).partial_fit("one.csv", "label", ["no", "yes"]).classes_) == 2
    with pytest.raises(torchlin.InputError, match="names of columns"):
        model.fit("rows.csv", known.label)


def test_a_frame_over_the_limit_is_encoded_to_disk(table):
    frame, y = table(5000, 3)
    whole, large = (
        torchlin.LogisticRegression(memory_limit=size, backend="numba").fit(frame, y) for size in (None, 1)
    )
    assert large.objective_ == pytest.approx(whole.objective_, rel=1e-6)
    with pytest.raises(torchlin.InputError, match="memory_limit must be a size"):
        torchlin.LogisticRegression(memory_limit="plenty").fit(frame, y)


def test_the_other_commands_take_it_too(run, sales):
    sales.to_csv("rows.csv", index=False)
    for command, key in (("cv --out out.csv --keep id", "metrics"), ("tune --grid C=0.1,1", "best_score")):
        flags = f"{command} --data rows.csv --target label --verbose 0 --json"
        whole, large = (run(flags + more).report[key] for more in ("", " --memory-limit 1kB"))
        whole, large = (entry["validation"] if key == "metrics" else entry for entry in (whole, large))
        assert large == pytest.approx(whole, abs=1e-3)
