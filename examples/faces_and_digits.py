"""Faces and digits: Pegasos, weights as images, and linear against RBF with a search over C and gamma.

    python examples/faces_and_digits.py faces_cbcl_19x19.mat FOLDER --out plots

The faces are the MIT CBCL set: `Data`, 19 x 19 pixels in column order, and `Labels`. The folder holds
`zip.train.gz` and `zip.test.gz`, the US Postal Service digits of Le Cun et al., as published with "The
Elements of Statistical Learning".
"""

import math
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.io import loadmat
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from study import run

import torchlin
from torchlin.metrics.figures import confusion_matrix
from torchlin.selection.figures import search_figure


def pegasos(X: np.ndarray, y: np.ndarray, **options: object) -> torchlin.LinearSVM:
    """50,000 steps of 64 rows, rounded up to whole epochs."""
    epochs = math.ceil(50_000 / math.ceil(len(X) / 64))
    model = torchlin.LinearSVM(
        loss="hinge", solver="pegasos", alpha=0.01, batch_size=64, max_epochs=epochs, tol=0
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # The steps are counted out.
        return model.set_params(**options).fit(X, y)


def study(faces: Path, digits: Path, out: Path) -> dict[str, float]:
    saved = loadmat(faces)
    X, test_X, y, test_y = train_test_split(
        saved["Data"], saved["Labels"].ravel(), test_size=0.3, random_state=0
    )
    detector = pegasos(X, y, project=True)
    figures = {"faces": detector.score(test_X, test_y)}

    (y, X), (test_y, test_X) = (
        np.hsplit(np.loadtxt(digits / f"zip.{part}.gz"), [1]) for part in ("train", "test")
    )
    y, test_y = y.ravel().astype(int), test_y.ravel().astype(int)
    linear = pegasos(X, y, scale=None)
    figures["digits, linear"] = linear.score(test_X, test_y)

    images = {"face": detector.coef_.reshape(19, 19).T}
    images |= {str(digit): coef.reshape(16, 16) for digit, coef in enumerate(linear.coef_)}
    figure = Figure(figsize=(13, 1.6), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, 11), images.items(), strict=True):
        axes.imshow(image, cmap="RdBu_r", vmin=-np.abs(image).max(), vmax=np.abs(image).max())
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(out / "weights.png")

    grid = {"C": [1, 3, 10], "gamma": [0.003, 0.006, 0.012]}
    search = torchlin.SearchCV(torchlin.RBFSVM(scale=None), grid, cv=3).fit(X, y)
    search_figure(search.cv_results_, "Accuracy").savefig(out / "search.png")
    model = search.best_estimator_
    confusion_matrix(test_y, model.decision_function(test_X), range(10)).savefig(out / "confusion.png")
    return {**figures, "digits, RBF": model.score(test_X, test_y)}


if __name__ == "__main__":
    run(study, __doc__, "faces", "digits")
