"""Breast cancer: 20 stratified folds, each with its own min-max scaling; then coefficients and probabilities.

    python examples/breast_cancer.py breast_cancer.csv --out plots

The data are the Wisconsin diagnostic set (Wolberg, Street and Mangasarian; UCI), with a column `target`.
scikit-learn ships it: `load_breast_cancer(as_frame=True).frame.to_csv("breast_cancer.csv", index=False)`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from study import run

import torchlin


def study(path: Path, out: Path) -> dict[str, float]:
    X = pd.read_csv(path)
    y = X.pop("target")
    model = torchlin.LogisticRegression(scale="minmax")
    folds = StratifiedKFold(20, shuffle=True, random_state=99)
    search = torchlin.SearchCV(model, {}, cv=folds, return_train_score=True).fit(X, y)
    summary = pd.DataFrame(
        {
            side: [search.cv_results_[f"split{n}_{side}_score"][0] for n in range(20)]
            for side in ("train", "test")
        }
    )
    print(summary.describe().round(4))

    figure = Figure(figsize=(11, 6.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    summary.plot(ax=left, marker="o", xlabel="Fold", ylabel="Accuracy", xticks=range(0, 20, 2))
    # The weights are in each column's own units, so they are compared over each column's range.
    effects = pd.Series(search.best_estimator_.coef_[0] * np.ptp(X.to_numpy(), axis=0), X.columns)
    effects.sort_values().plot.barh(ax=right, xlabel="Log-odds of benign, from lowest to highest value")
    figure.savefig(out / "folds_and_coefficients.png")

    probabilities = cross_val_predict(model, X, y, cv=folds, method="predict_proba")
    pd.DataFrame({"target": y, "p_benign": probabilities[:, 1]}).to_csv(
        out / "probabilities.csv", index=False
    )
    return {"mean accuracy": search.best_score_, "spread": search.cv_results_["std_test_score"][0]}


if __name__ == "__main__":
    run(study, __doc__)
