"""Building insurance: hold-outs against five folds, trees for comparison, and a staged and a nested search.

    python examples/building_insurance.py FOLDER --out plots

The folder holds `train_data.csv`, from the Data Science Nigeria 2019 insurance challenge, and
`clean_train.csv`, a one-hot version of it.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.model_selection import StratifiedKFold, StratifiedShuffleSplit, cross_val_score
from study import run

import torchlin
from torchlin.columns import Categorical, Numeric
from torchlin.selection.figures import search_figure
from torchlin.selection.peers import tree_models

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
SEARCH_FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)
# Most of their values spell numbers, so they are declared.
CATEGORIES = {"Geo_Code": "category", "NumberOfWindows": "category"}


def study(folder: Path, out: Path) -> dict[str, float]:
    clean = pd.read_csv(folder / "clean_train.csv", index_col=0)
    y, model = clean.pop("Claim"), torchlin.LogisticRegression()
    hold_outs = StratifiedShuffleSplit(20, test_size=0.2, random_state=0)
    scores = {"20 single hold-outs": cross_val_score(model, clean, y, cv=hold_outs, scoring="roc_auc")}
    for name, rival in {"logistic": model, **tree_models()}.items():
        scores[f"{name}, 5 folds"] = cross_val_score(rival, clean, y, cv=FOLDS, scoring="roc_auc")

    # The raw file keeps what cleaning lost: which values were missing, and the area, whose leading digits
    # are its district.
    raw = pd.read_csv(folder / "train_data.csv", index_col=0, dtype=CATEGORIES)
    y = raw.pop("Claim")
    raw["District"] = raw["Geo_Code"].str[:-3].astype("category")
    plain = [name for name in raw if name not in ("Building Dimension", "Building_Type", "Geo_Code")]
    richer = [*plain, Numeric("Building Dimension", log=True), Categorical("Building_Type")]
    subsets = [list(raw), richer, [*richer, "Building Dimension", "Geo_Code"]]

    def search(grid: dict[str, object]) -> torchlin.SearchCV:
        return torchlin.SearchCV(model, grid, cv=SEARCH_FOLDS, scoring="roc_auc")

    coarse = search({"columns": subsets, "bins": [None, 8], "C": np.logspace(-3, 0, 4)})
    best = coarse.fit(raw, y).best_params_
    fine = search({**{name: [value] for name, value in best.items()}, "C": best["C"] * np.logspace(-1, 1, 9)})
    search_figure(fine.fit(raw, y).cv_results_, "ROC AUC").savefig(out / "search.png")
    scores["raw file, nested search"] = cross_val_score(coarse, raw, y, cv=FOLDS, scoring="roc_auc")

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="ROC AUC of each split")
    for name, aucs in scores.items():
        axes.plot(aucs, [name] * len(aucs), "o", alpha=0.6)
    figure.savefig(out / "comparison.png")
    return {
        **{name: aucs.mean() for name, aucs in scores.items()},
        "raw file, staged search": fine.best_score_,
    }


if __name__ == "__main__":
    run(study, __doc__)
