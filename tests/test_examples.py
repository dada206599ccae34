import importlib
import re
import runpy

import pytest
from sklearn.datasets import load_breast_cancer


@pytest.mark.parametrize(
    ("name", "paths", "floors", "plots"),
    [
        ("heart_disease", ["saheart/SAheart.data"], {"test accuracy": 0.75}, 2),
        (
            "building_insurance",
            ["building_insurance"],
            {"logistic, 5 folds": 0.708, "raw file, nested search": 0.715},
            2,
        ),
        ("census", ["adult"], {"full, test AUC": 0.925, "sgd, test AUC": 0.8}, 3),
        (
            "faces_and_digits",
            ["faces_cbcl/faces_cbcl_19x19.mat", "usps"],
            {"faces": 0.95, "digits, linear": 0.91, "digits, RBF": 0.95},
            3,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_study_reaches_its_figures(data_dir, tmp_path, name, paths, floors, plots):
    figures = importlib.import_module(name).study(*(data_dir / path for path in paths), tmp_path)
    assert {key: figures[key] for key, floor in floors.items() if figures[key] < floor} == {}
    assert len(list(tmp_path.glob("*.png"))) == plots


def test_breast_cancer_as_a_script(tmp_path, monkeypatch, capsys):
    load_breast_cancer(as_frame=True).frame.to_csv(tmp_path / "rows.csv", index=False)
    monkeypatch.setattr("sys.argv", ["study", str(tmp_path / "rows.csv"), "--out", str(tmp_path / "plots")])
    runpy.run_module("breast_cancer", run_name="__main__")
    assert float(re.search(r"mean accuracy: (\S+)", capsys.readouterr().out)[1]) >= 0.965
    assert len((tmp_path / "plots/probabilities.csv").read_text().splitlines()) == 570
