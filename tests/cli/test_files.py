"""One table, saved in all the ways that people save it, through `train` and through `predict`."""

import csv
import gzip
import json
import re
import shutil
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file, load_digits

import torchlin
from torchlin.cli import main

TRAIN = "train --target churned --validation 0 --verbose 0 --json"


def clean():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": [f"u{number:03}" for number in range(60)],
            "spend": np.where(np.arange(60) % 9 == 4, np.nan, generator.normal(1500, 400, 60).round(2)),
            "visits": generator.integers(0, 9, 60),
            "city": generator.choice(["Oslo", "São Paulo", "Bath, UK"], 60),
            "member": generator.choice(["yes", "no"], 60),
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(generator.integers(0, 90, 60), "D"),
        }
    )
    return frame.assign(churned=np.where(generator.logistic(size=60) < frame.visits - 4, "yes", "no"))


FRAME = clean()


def text(frame=FRAME, **options):
    return frame.to_csv(index=False, **options)


def with_line(line, at):
    lines = text().splitlines()
    return "\n".join([*lines[:at], line, *lines[at:]])


def shouted(column):
    return column.mask(column.index % 3 == 0, column.str.upper())


SAME = {
    "semicolons": text(sep=";"),
    "tabs": text(sep="\t"),
    "bars": text(sep="|"),
    "spaces": text(sep=" ", na_rep="NA"),
    "aligned": text(sep="\t", na_rep="?", quoting=csv.QUOTE_NONNUMERIC).replace("\t", "   "),
    "quoted": text(quoting=csv.QUOTE_ALL),
    "single quotes": text(quoting=csv.QUOTE_ALL, quotechar="'"),
    "crlf and mark": "\ufeff" + text(lineterminator="\r\n"),
    "cr": text(lineterminator="\r"),
    "padding": text(sep="\t", quoting=csv.QUOTE_NONNUMERIC).replace("\t", " , "),
    "empty rows": with_line("\n  ", 9) + "\n\n",
    "title": "Churn, by customer\n\n" + text(),
    "title in a sheet": "churned,,,,,,\n,,,,,,\nExported,2024-05-01,,,,,\n" + text(),
    "trailing separator": text().replace("\n", ",\n"),
    "header case": text(FRAME.rename(columns=str.upper)),
    "order": text(FRAME.iloc[:, ::-1]),
    "12.0": text(FRAME.astype({"visits": float})),
    "day first": text(date_format="%d.%m.%Y"),
    "month first": text(date_format="%m/%d/%y"),
    "named months": text(date_format="%b %d, %Y"),
    "times": text(date_format="%Y-%m-%dT02:00:00+02:00"),
    "YES": text(FRAME.assign(member=shouted(FRAME.member), churned=shouted(FRAME.churned))),
    "true": text(FRAME.replace({"yes": "TRUE", "no": "false"})),
    "n/a": text(na_rep="n/a"),
    "rows.csv.gz": gzip.compress(text().encode()),
    "rows.parquet": FRAME.to_parquet,
    "rows.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
    "rows.npz": lambda path: np.savez(
        path, **{name: np.array(FRAME[name].tolist() if name != "joined" else FRAME[name]) for name in FRAME}
    ),
}

# The file, what the message must say, and the flags that then settle it.
AMBIGUOUS = {
    "decimal comma": (text(sep=";", decimal=","), "line 2, column 'spend'.*--decimal ,", "--decimal ,"),
    "grouped": (text(float_format="{:,.2f}".format), "line 2, column 'spend'.*--thousands", "--thousands ,"),
    "units row": (
        with_line(",NOK,count,,,,", 1),
        "line 2, column 'spend'.*--header-rows 2",
        "--header-rows 2",
    ),
    "unit of an unused column": (
        text(FRAME.assign(id=range(60))).replace("churned\n", "churned\nnumber,,,,,,\n"),
        "line 2, column 'id'.*--header-rows 2",
        "--header-rows 2",
    ),
    "second header": ("a,b,c,d,e,f,g\n" + text(), "line 2.*--skip-rows 1", "--skip-rows 1"),
    "cp1252": (text().encode("cp1252"), r"line \d+ is not utf-8.*--encoding", "--encoding cp1252"),
    "utf-16": (text().encode("utf-16"), "line 1 is not utf-8.*--encoding", "--encoding utf-16"),
    "no header": (text(header=False), "line 1 looks like a row.*--no-header", "--names " + ",".join(FRAME)),
    "totals": (text() + "Total,90000,240,,,,\n", "line 62, column 'id'.*--skip-footer 1", "--skip-footer 1"),
}


def saved(name, content):
    path = Path(name if name.startswith("rows.") else "rows.csv")
    if callable(content):
        content(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.fixture(scope="module")
def clean_run(tmp_path_factory):
    """The folder with the clean file, its model and its scores; and the report of its training."""
    with chdir(folder := tmp_path_factory.mktemp("clean")):
        Path("clean.csv").write_text(text(), "utf-8")
        with redirect_stdout(StringIO()) as out:
            assert main(f"{TRAIN} --data clean.csv --out clean.model".split()) == 0
        assert main(["predict", "clean.model", "--data", "clean.csv", "--out", "clean.parquet"]) == 0
    return folder, json.loads(out.getvalue())


@pytest.fixture
def expected(clean_run, no_figures):
    folder, report = clean_run
    for name in ("clean.csv", "clean.model"):
        shutil.copy(folder / name, name)
    assert report["features"] == {
        "spend": "numeric",
        "visits": "numeric",
        "city": "categorical",
        "member": "categorical",
        "joined": "date",
    }
    return report["objective"], pd.read_parquet(folder / "clean.parquet").p_yes


def check(run, path, expected, flags=""):
    report = run(f"{TRAIN} --data {path} {flags} --out saved.model").report
    assert (report["rows"], report["objective"]) == (60, pytest.approx(expected[0], rel=1e-6))
    assert (
        run(f"predict clean.model --data {path} {flags} --out out.parquet --keep id --json").report["unseen"]
        == {}
    )
    scored = pd.read_parquet("out.parquet")
    np.testing.assert_allclose(scored.p_yes, expected[1], rtol=1e-6)
    assert scored.id.str.strip("u ").astype(int).tolist() == list(range(60))


@pytest.mark.parametrize("name", SAME)
def test_the_same_result_as_the_clean_file(run, expected, name):
    check(run, saved(name, SAME[name]), expected)
    assert run("evaluate saved.model --data clean.csv --json").report["metrics"]["test"]["roc_auc"] > 0.9


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_a_message_whose_flag_settles_it(run, expected, name):
    content, message, flags = AMBIGUOUS[name]
    path = saved(name, content)
    for command in (TRAIN, "predict clean.model --out out.csv"):
        assert re.search(f"rows.csv.*{message}", run(f"{command} --data {path}").refusal)
    check(run, path, expected, flags)
    if name != "totals":
        assert run(f"evaluate saved.model --data {path} --json").report["rows"] == 60


def test_the_order_of_day_and_month_is_asked_for_and_remembered(run):
    rows = FRAME[FRAME.joined.dt.day <= 12]
    Path("few.csv").write_text(text(rows, date_format="%d/%m/%Y"), "utf-8")
    assert re.search(r"line \d, column 'joined'.*--day-first", run(f"{TRAIN} --data few.csv").refusal)
    run(f"{TRAIN} --out model --data {saved('', text(date_format='%d/%m/%Y'))}")
    run("predict model --data few.csv --out out.csv")
    np.testing.assert_allclose(
        pd.read_csv("out.csv").p_yes, torchlin.load("model").predict_proba(rows)[:, 1], rtol=1e-6
    )


def test_a_label_that_training_never_saw(run, expected):
    path = saved("", text(FRAME.assign(churned=FRAME.churned + ".")))
    command = f"evaluate clean.model --json --data {path}"
    assert re.search("line 2, column 'churned'.*--relabel", run(command).refusal)
    assert run(f"{command} --relabel yes.=yes,no.=no").report["metrics"]["test"]["roc_auc"] > 0.9


def test_a_first_row_that_happens_to_hold_the_targets_name(run):
    Path("rows.csv").write_text("0,5,x\n1,7,y\n0,3,x\n1,8,x\n")
    assert "--no-header" in run("train --data rows.csv --target 0").refusal
    Path("rows.csv").write_text("spam,words\nspam,5\nham,7\nspam,3\nham,9\n")
    assert run("train --data rows.csv --target spam --json").report["classes"] == ["ham", "spam"]


def test_a_sheet_is_chosen_by_name_and_a_fault_names_its_row(run):
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"read me": ["hello"]}).to_excel(book, sheet_name="Notes")
        rows = FRAME.assign(id=range(100, 160), city=FRAME.city + "\nline")
        rows.to_excel(book, sheet_name="Rows", index=False)
        rows.assign(visits=FRAME.visits.astype(object).mask(FRAME.index == 5, "many")).to_excel(
            book, sheet_name="Bad"
        )
    assert "reading the sheet 'Rows'" in run(f"{TRAIN} --data book.xlsx").err
    assert "row 7, column 'visits'" in run(f"{TRAIN} --data book.xlsx --sheet Bad").refusal
    run(f"{TRAIN} --data book.xlsx --sheet rows --out model")
    run("predict model --data book.xlsx --keep id --out out.csv")
    assert Path("out.csv").read_text().splitlines()[1].startswith("100,")


X, Y = (part[:200] for part in load_digits(return_X_y=True))
MATRICES = {
    "rows.npz": lambda path, y: np.savez_compressed(path, images=X.reshape(-1, 8, 8), version=3, **y),
    "rows.mat": lambda path, y: io.savemat(path, {"Data": X.astype(np.uint8), "about": "digits", **y}),
    "columns.mat": lambda path, y: io.savemat(path, {"Data": X.T, **y}),
    "sparse.mat": lambda path, y: io.savemat(path, {"Data": sparse.csc_array(X), **y}),
    "rows.txt": lambda path, y: dump_svmlight_file(
        X, y.get("churned", Y * 0), path, zero_based=False, comment="é"
    ),
}


@pytest.mark.parametrize("name", MATRICES)
def test_a_matrix_trains_as_it_does_in_python(run, name):
    model = torchlin.LogisticRegression(scale=None, C=0.01).fit(X, Y)
    MATRICES[name](name, {"churned": Y})
    report = run(f"{TRAIN} --data {name} --scale none --C 0.01 --out model").report
    assert report["objective"] == pytest.approx(model.objective_, rel=2e-4)
    model.save("python.model")
    MATRICES[name](name, {})
    for path in ("model", "python.model"):
        assert run(f"predict {path} --data {name} --out out.csv").status == 0
        assert pd.read_csv("out.csv").prediction.tolist() == model.predict(X).tolist()


def test_libsvm_features_keep_their_numbers(run):
    Path("rows").write_text("1 1:1 3:1\n-1 2:1\n" * 5)
    Path("new").write_text("0 2:1\n0 1:1 9:5\n")
    run("train --data rows --out model")
    assert "left out 1 value" in run("predict model --data new --out out.csv").err
    assert pd.read_csv("out.csv").prediction.tolist() == [-1, 1]
    Path("zero").write_text("0 0:1\n")
    assert "--first-index 0" in run("predict model --data zero --out out.csv").refusal
    torchlin.LogisticRegression().fit(sparse.eye_array(3), [0, 1, 1]).save("model")
    assert "--first-index" in run("predict model --data new --out out.csv").refusal
    Path("rows.svm").write_text("1 1:1\n# a comment\n-1 3:1 2:1\n")
    assert "rows.svm, line 3" in run("train --data rows.svm").refusal


def test_a_matrix_of_another_width_is_refused(run):
    np.savez("rows.npz", X=X, churned=Y)
    np.savez("wide.npz", X=np.hstack([X, X]))
    run(f"{TRAIN} --data rows.npz --out model")
    assert "128 columns, where training had 64" in run("predict model --data wide.npz --out out.csv").refusal
    assert "'X' (200, 64)" in run("train --data rows.npz --target y").refusal


@pytest.mark.parametrize(
    "suffix", ["xlsx", "mat", "npz", "svm", "parquet", "csv.xz", "zip", "csv.zst", "bin"]
)
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04\xff\x00" * 40], ids=len)
def test_a_damaged_file_is_named(run, suffix, content):
    Path(f"rows.{suffix}").write_bytes(content)
    assert f"rows.{suffix}" in run(f"{TRAIN} --data rows.{suffix}").refusal


@pytest.mark.parametrize(
    ("file", "target", "flags", "auc"),
    [
        ("a9a/a9a.gz", "label", "", 0.9),
        ("a9a/a9a.t.gz", "label", "", 0.89),
        ("adult/adult.data", "14", "--no-header", 0.9),
        ("adult/adult.test", "14", "--no-header", 0.9),
        (
            "amazon_access/train.csv.gz",
            "ACTION",
            "--categorical RESOURCE,MGR_ID,ROLE_DEPTNAME,ROLE_FAMILY_DESC",
            0.83,
        ),
        ("bank_marketing/bank-additional-full.csv.gz", "y", "--drop duration", 0.77),
        ("building_insurance/clean_train.csv", "Claim", "", 0.7),
        ("building_insurance/train_data.csv", "Claim", "--categorical NumberOfWindows,Geo_Code", 0.7),
        ("covertype/covtype.csv.gz", "Cover_Type", "--validation 0.9", 0.93),
        (
            "credit_default/default of credit card clients.csv.gz",
            "default payment next month",
            "--skip-rows 1",
            0.71,
        ),
        ("criteo_tiny/train.tiny.csv", "Label", "", 0.65),
        ("faces_cbcl/faces_cbcl_19x19.mat", "Labels", "", 0.98),
        ("saheart/SAheart.data", "chd", "", 0.75),
        ("telco_churn/WA_Fn-UseC_-Telco-Customer-Churn.csv", "Churn", "", 0.83),
        ("titanic/titanic_train.csv", "Survived", "", 0.84),
        ("usps/zip.test.gz", "0", "--no-header", 0.98),
        ("usps/zip.train.gz", "0", "--no-header", 0.99),
    ],
)
@pytest.mark.slow
def test_raw_public_files_train(run, data_dir, file, target, flags, auc):
    report = run(f"train --json --verbose 0 {flags}", "--data", data_dir / file, "--target", target).report
    assert report["converged"] and report["metrics"]["validation"]["roc_auc"] > auc


@pytest.mark.parametrize("flags", ["", "--hash member", "--cross member,city=999"])
def test_a_file_scores_as_it_trained_however_its_words_are_spelled(run, flags):
    words = FRAME.churned.mask(FRAME.index % 3 == 0, FRAME.churned.str.upper())
    words = words.mask(FRAME.index % 4 == 0, FRAME.churned.map({"yes": "true", "no": "False"}))
    city = FRAME.city.mask(FRAME.index % 2 == 0, FRAME.city.str.normalize("NFD"))
    path = saved("", text(FRAME.assign(member=words, city=city)))
    report = run(f"{TRAIN} --data {path} --test {path} {flags}").report
    assert report["metrics"]["test"] == report["metrics"]["train"] and not report["unseen"]["test"]


def test_a_model_from_python_hashes_a_files_text_as_it_is(run):
    frame = pd.DataFrame({"c": ["New\xa0York", "Jose\u0301", "YES", "yes"] * 5})
    model = torchlin.LogisticRegression(columns=[torchlin.columns.Hashed("c", 999)]).fit(frame, [0, 1] * 10)
    model.save("model")
    run(f"predict model --out out.csv --data {saved('', text(frame))}")
    np.testing.assert_allclose(pd.read_csv("out.csv").p_1, model.predict_proba(frame)[:, 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("content", "flags", "header"),
    [
        (with_line(",NOK,count,,,,", 1), "--header-rows 2", True),
        ("a,b,c,d,e,f,g\n" + text(), "--skip-rows 1", True),
        (text(), "--skip-rows 1 --names " + ",".join(FRAME), False),
    ],
    ids=range(3),
)
@pytest.mark.parametrize("rows", [60, 1])
def test_remembered_skipping_never_costs_a_row(run, content, flags, header, rows):
    Path("plain.csv").write_text(text(FRAME[:rows], header=header), "utf-8")
    report = run(f"{TRAIN} --data {saved('', content)} --test plain.csv {flags} --out model").report
    assert report["split_rows"] == {"train": 60, "test": rows}
    for path, count in (("plain.csv", rows), ("rows.csv", 60)):
        assert run(f"predict model --data {path} --out out.csv --json").report["rows"] == count


def test_true_numbers_in_a_workbook_ignore_a_remembered_decimal_comma(run, expected):
    run(f"{TRAIN} --data {saved('', text(sep=';', decimal=','))} --decimal , --thousands . --out model")
    FRAME.assign(spend=FRAME.spend + 0.001).to_excel("rows.xlsx", index=False)
    run("predict model --data rows.xlsx --out out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").p_yes, expected[1], atol=1e-4)


def test_what_r_writes_and_what_cat_joins(run, expected):
    check(
        run, saved("", FRAME.set_axis(range(1, 61)).to_csv(sep=" ", na_rep="NA", index_label=False)), expected
    )
    assert re.search("line 62.*repeats the header", run(f"{TRAIN} --data {saved('', text() * 2)}").refusal)


def test_arrays_of_another_split_and_square_matrices(run):
    np.savez("rows.npz", X_train=X[:100], y_train=Y[:100], X_test=X[100:], y_test=Y[100:])
    assert all(map(str.isdigit, run("train --data rows.npz --target y_train --json").report["features"]))
    np.savez("rows.npz", X=X.T, churned=Y)
    np.savez("square.npz", X=X[:64].T, churned=Y[:64])
    run(f"{TRAIN} --data rows.npz --out model")
    assert run("evaluate model --data square.npz --json").report["metrics"]["test"]["accuracy"] == 1
    assert "--transposed" in run(f"{TRAIN} --data square.npz").refusal
