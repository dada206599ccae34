import importlib
import re
import runpy

import pytest
from sklearn.datasets import load_breast_cancer


@pytest.mark.parametrize(
    ("name", "paths", "floors", "plots"),
    [
        pytest.param(
            "building_insurance",
            ["building_insurance"],
            {"logistic, 5 folds": 0.708, "raw file, nested search": 0.715},
            2,
            marks=pytest.mark.slow,
        ),
        (
            "credit_scorecard",
            ["credit_default/default of credit card clients.csv.gz"],
            {"Gini of its whole points": 0.5, "share of accounts on which the SQL agrees": 1},
            0,
        ),
        pytest.param(
            "census", ["adult"], {"full, test AUC": 0.925, "sgd, test AUC": 0.8}, 3, marks=pytest.mark.slow
        ),
        pytest.param(
            "wide_and_deep",
            ["adult"],
            {"test AUC": 0.925},
            0,
            marks=pytest.mark.filterwarnings("ignore:::lightning"),
        ),
        pytest.param(
            "faces_and_digits",
            ["faces_cbcl/faces_cbcl_19x19.mat", "usps"],
            {"faces": 0.95, "digits, linear": 0.91, "digits, RBF": 0.95},
            3,
            marks=pytest.mark.slow,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_study_reaches_its_figures(data_dir, tmp_path, name, paths, floors, plots):
    figures = importlib.import_module(name).study(*(data_dir / path for path in paths), tmp_path)
    assert {key: figures[key] for key, floor in floors.items() if figures[key] < floor} == {}
    assert len(list(tmp_path.glob("*.png"))) == plots


@pytest.mark.slow
def test_heart_disease_has_the_textbooks_table(data_dir, tmp_path):
    figures = importlib.import_module("heart_disease").study(data_dir / "saheart/SAheart.data", tmp_path)
    assert [round(value, 3) for value in figures.values()][:4] == [-4.130, 0.964, 0.939, 0.225]
    assert figures["test accuracy"] >= 0.75 and len(list(tmp_path.glob("*.png"))) == 2
    lead = figures["mean accuracy over 50 splits"] - figures["plain SGD's mean accuracy"]
    assert lead > -figures["standard error of the difference"]


def test_daily_updates_on_flights(data_dir, tmp_path, no_figures):
    figures = importlib.import_module("flights").study(
        data_dir / "nycflights13/flights.csv.gz", tmp_path, days=3
    )
    for decay in (1.0, 0.8):
        updates, whole = (
            figures[f"decay={decay}, next day's loss of {name}"] for name in ("updates", "one fit")
        )
        assert updates == pytest.approx(whole, rel=0.02)
    assert len({path.parent for path in tmp_path.rglob("*tfevents*")}) == 2


def test_breast_cancer_as_a_script(tmp_path, monkeypatch, capsys):
    load_breast_cancer(as_frame=True).frame.to_csv(tmp_path / "rows.csv", index=False)
    monkeypatch.setattr("sys.argv", ["study", str(tmp_path / "rows.csv"), "--out", str(tmp_path / "plots")])
    runpy.run_module("breast_cancer", run_name="__main__")
    assert float(re.search(r"mean accuracy: (\S+)", capsys.readouterr().out)[1]) >= 0.965
    assert len((tmp_path / "plots/probabilities.csv").read_text().splitlines()) == 570
