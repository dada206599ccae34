"""Heart disease: the textbook's table, a 10-fold search over subsets, and a comparison with plain SGD.

    python examples/heart_disease.py SAheart.data --out plots

The data are 462 men from the Western Cape (Rousseauw et al., 1983), as published with "The Elements of
Statistical Learning" by Hastie, Tibshirani and Friedman.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import ShuffleSplit, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from study import run

import torchlin
from torchlin.selection.figures import search_figure

SPLITS, TEST_SHARE = 50, 0.25


def textbook_table(X: pd.DataFrame, y: pd.Series) -> dict[str, float]:
    """Table 4.2 of the book: maximum likelihood on all the men, with seven of the risk factors."""
    factors = ["sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age"]
    model = torchlin.LogisticRegression(C=np.inf, columns=factors).fit(X, y)
    print(summary := torchlin.reporting.summary(model, X, y), end="\n\n")
    table = summary.coefficients.loc[["(intercept)", "famhist=Present"], ["estimate", "std_error"]]
    return {f"{name} {figure}": value for (name, figure), value in table.stack().items()}


def beside_sgd(X: pd.DataFrame, y: pd.Series) -> dict[str, float]:
    """One test set of 116 men gives an accuracy to about 0.04, so both models get the same many splits."""
    splits = ShuffleSplit(SPLITS, test_size=TEST_SHARE, random_state=0)
    sgd = SGDClassifier("log_loss", penalty=None, learning_rate="constant", eta0=0.01, random_state=0)
    ours = cross_val_score(torchlin.LogisticRegression(), X, y, cv=splits)
    theirs = cross_val_score(make_pipeline(StandardScaler(), sgd), pd.get_dummies(X), y, cv=splits)
    # The splits share their rows, which the second term allows for (Nadeau and Bengio's correction).
    error = (ours - theirs).std(ddof=1) * np.sqrt(1 / SPLITS + TEST_SHARE / (1 - TEST_SHARE))
    return {
        f"mean accuracy over {SPLITS} splits": ours.mean(),
        "its standard deviation between splits": ours.std(ddof=1),
        "plain SGD's mean accuracy": theirs.mean(),
        "standard error of the difference": error,
    }


def clear_winner(results: dict[str, Any]) -> int:
    """With so few rows some subset wins by luck, so it must beat all features by a standard error."""
    means, sizes = results["mean_test_score"], np.array([len(each["columns"]) for each in results["params"]])
    best, whole = int(means.argmax()), int(np.where(sizes == sizes.max(), means, 0).argmax())
    return best if means[best] - means[whole] > results["std_test_score"][best] / np.sqrt(10) else whole


def study(path: Path, out: Path) -> dict[str, float]:
    frame = pd.read_csv(path, index_col=0)
    everyone = frame.drop(columns="chd"), frame["chd"]
    textbook = textbook_table(*everyone)
    X, test_X, y, test_y = train_test_split(*everyone, random_state=42)

    figure = Figure(figsize=(10, 7), layout="constrained")
    for axes, name in zip(figure.subplots(3, 3).flat, X, strict=True):
        axes.hist([X[name][y == label] for label in (0, 1)], density=True, label=["healthy", "disease"])
        axes.set(title=name, yticks=[])
    figure.axes[0].legend()
    figure.savefig(out / "features.png")

    subsets = [
        list(X),
        ["sbp", "tobacco", "ldl", "famhist", "typea", "obesity", "age"],
        ["tobacco", "ldl", "famhist", "typea", "age"],
        ["tobacco", "famhist", "age"],
    ]
    grid = {"columns": subsets, "scale": ["standard", None], "C": [0.01, 0.1, 1, 10, 100]}
    search = torchlin.SearchCV(torchlin.LogisticRegression(), grid, cv=10, refit=clear_winner).fit(X, y)
    search_figure(search.cv_results_, "Accuracy").savefig(out / "search.png")
    print("Chosen:", search.best_params_)
    return {
        **textbook,
        "cross-validated accuracy": search.best_score_,
        "train accuracy": search.score(X, y),
        "test accuracy": search.score(test_X, test_y),
        **beside_sgd(*everyone),
    }


if __name__ == "__main__":
    run(study, __doc__)
