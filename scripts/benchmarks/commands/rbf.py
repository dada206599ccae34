"""Time RBFSVM against SVC and scikit-learn-intelex, and check what feature_map="auto" picks."""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
from sklearn.model_selection import GridSearchCV

from benchmarks import markdown
from benchmarks.kernel_data import (
    Split,
    adult,
    clusters,
    covertype,
    drawn,
    faces,
    fashion,
    first,
    one_hot,
    usps,
    waves,
)
from benchmarks.rbf_fits import Result, intelex, measure, ours, svc
from torchlin import SearchCV

# SVC predicts so slowly that wide tables get fewer test rows.
_TEST_ENTRIES = 4_000_000


def _shape(split: Split) -> str:
    return f"{len(split.y):,} x {split.X.shape[1]}, {len(np.unique(split.y))}"


def _real() -> Iterator[tuple[str, Split]]:
    yield "usps", usps()
    yield "faces", faces()
    yield "adult", one_hot(adult())
    yield "covertype", first(covertype(), 10_000)
    yield "covertype, all classes", first(covertype("covertype"), 20_000)
    yield "Fashion-MNIST", first(fashion(), 10_000)


def _race(tables: list[tuple[str, Split]]) -> None:
    markdown.header(
        "Table",
        "Rows x numbers, classes",
        "Method",
        "Fit, s",
        "`SVC`",
        "intelex",
        "Predict: `SVC`",
        "intelex",
        "Accuracy",
        "`SVC`'s",
    )
    for name, split in tables:
        rows = _TEST_ENTRIES // split.X.shape[1]
        mine = measure(ours(split), split, rows)
        peers = [model and measure(model, split, rows) for model in (svc(split), intelex(split))]
        fits = (f"{peer.seconds / mine.seconds:.1f}x" if peer else "" for peer in peers)
        predictions = (
            f"{peer.predict_seconds / mine.predict_seconds:.1f}x" if peer else "" for peer in peers
        )
        accuracies = (f"{result.accuracy:.4f}" for result in (mine, peers[0]) if result)
        markdown.row(
            name, _shape(split), mine.model.feature_map_, mine.seconds, *fits, *predictions, *accuracies
        )


def small(seed: int) -> None:
    tables = [("covertype", first(covertype(), 2000)), ("usps", first(usps(), 2000))]
    _race([*tables, *(drawn(seed + index, 1500, 5000) for index in range(3))])


def medium(seed: int) -> None:
    tables = [
        ("clusters", clusters(seed, 16_000, 16, 26, 0.01)),
        ("clusters", clusters(seed, 15_000, 10, 2, 0.05)),
    ]
    _race([*_real(), *tables, *(drawn(seed + index, 5000, 25_000) for index in range(3))])


def _line(table: str, contestant: str, result: Result) -> None:
    model = getattr(result.model, "best_estimator_", result.model)
    method = (
        f"{model.feature_map_}, {model.n_components_:,} components" if hasattr(model, "feature_map_") else ""
    )
    markdown.row(table, contestant, method, result.seconds, result.predict_seconds, f"{result.accuracy:.4f}")


def large(seed: int) -> None:
    markdown.header("Table", "Contestant", "Method", "Fit, s", "Predict, s", "Accuracy")
    split = first(covertype(), 50_000)
    for name, model in (("torchlin", ours(split)), ("`SVC`", svc(split)), ("intelex", intelex(split))):
        if model is not None:
            _line("Covertype, 50,000 rows" * (name == "torchlin"), name, measure(model, split))
    split = covertype()
    _line("All of covertype", "torchlin", measure(ours(split), split))
    _line("", "torchlin, `C=30`, `gamma=1.5`", measure(ours(split, C=30, gamma=1.5), split))
    split = waves(seed, 400_000, 20, 2, 1.2, 1.0)
    _line("Smooth and noisy, 400,000 x 20", "torchlin", measure(ours(split), split))
    _line("", '`feature_map="nystroem"`', measure(ours(split, feature_map="nystroem"), split))


def images(seed: int) -> None:
    markdown.header("Table", "Contestant", "Method", "Fit, s", "Predict, s", "Accuracy")
    split = fashion()
    rows = _TEST_ENTRIES // split.X.shape[1]
    _line("Fashion-MNIST", "torchlin", measure(ours(split), split, rows))
    _line("", "`SVC`", measure(svc(split), split, rows))


def search(seed: int) -> None:
    """3 folds x 3 values of C x 3 of gamma, and the refit."""
    markdown.header("Table", "Contestant", "Method", "Fit, s", "Predict, s", "Accuracy")
    for name, split, gammas in (
        ("Covertype, 10,000 rows", first(covertype(), 10_000), [0.1, 0.3, 1.0]),
        ("usps", usps(), [0.002, 0.006, 0.018]),
    ):
        grid = {"C": [1, 10, 100], "gamma": gammas}
        _line(name, "`SearchCV`", measure(SearchCV(ours(split), grid, cv=3, scoring="accuracy"), split))
        _line("", "`GridSearchCV` on `SVC`", measure(GridSearchCV(svc(split), grid, cv=3, n_jobs=-1), split))


def choice(seed: int) -> None:
    methods = ("exact", "local", "nystroem")
    markdown.header("Table", "Rows x numbers, classes", "auto", "Accuracy", *methods, "Below the best")
    tables = [*_real(), *(drawn(seed + index, 4000, 30_000) for index in range(6))]
    for name, split in [*tables, ("medium waves", waves(seed, 70_000, 6, 2, 2.5, 0.5))]:
        auto = ours(split).fit(split.X, split.y)
        # An exact model's accuracy has settled at this gap, which is the others' default.
        models = [
            auto,
            *(ours(split, feature_map=method, tol=1e-2).fit(split.X, split.y) for method in methods),
        ]
        scores = [model.score(split.test_X, split.test_y) for model in models]
        figures = (f"{score:.4f}" for score in (*scores, max(scores[1:]) - scores[0]))
        markdown.row(name, _shape(split), auto.feature_map_, *figures)


CASES = {case.__name__: case for case in (small, medium, large, images, search, choice)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seed", type=int, default=0, help="the first of those that draw tables")


def run(options: argparse.Namespace) -> None:
    warnings.simplefilter("ignore", FutureWarning)
    for classes in (2, 3):  # Nothing is timed before the kernels are compiled.
        split = waves(0, 30_000, 5, classes, 1.2, 1.0)
        measure(ours(split), split)
    for name in options.cases:
        print(f"\n{name}\n")
        CASES[name](options.seed)
