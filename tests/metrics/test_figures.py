import io

import numpy as np
import pytest
from sklearn import metrics

from torchlin.metrics import figures


def drawn(figure):
    """Drawing is when matplotlib parses math and warns about glyphs."""
    figure.savefig(io.BytesIO(), format="raw", dpi=40)
    return figure.axes[0]


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def sample(n_classes, rows):
    rng = np.random.default_rng(0)
    targets = np.arange(rows) % n_classes
    return targets, 2 * np.eye(n_classes)[targets] + rng.normal(size=(rows, n_classes))


def test_learning_curve_draws_each_series():
    axes = drawn(figures.learning_curve([0.5, 1], {"train": [0.7, 0.4], "validation": [0.8, 0.5]}))
    assert legend(axes) == ["train", "validation"]
    assert axes.lines[1].get_xydata().tolist() == [[0.5, 0.8], [1, 0.5]]


def test_roc_curve_is_thinned_and_keeps_its_area():
    targets, scores = sample(2, 20_000)
    area = metrics.roc_auc_score(targets, scores[:, 1])
    axes = drawn(figures.roc_curve(targets, scores[:, 1:], ["bad", "good"]))
    x, y = axes.lines[1].get_data()
    assert len(x) <= 2000
    assert np.trapezoid(y, x) == pytest.approx(area, abs=1e-4)
    assert legend(axes) == [f"good (AUC {area:.3f})"]


def test_confusion_matrix_shows_weights_with_truth_down():
    axes = drawn(figures.confusion_matrix([0, 0, 1], [[-1], [1], [1]], ["a", "b"], [1, 3, 1200]))
    assert [text.get_text() for text in axes.texts] == ["1", "3", "0", "1,200"]
    assert axes.images[0].get_array().tolist() == [[0.25, 0.75], [0, 1]]


def test_class_names_stay_text():
    names = ["$x^$", "_hidden", "猫", "a\tb"]
    shown = ["$x^$", "_hidden", r"\u732b", r"a\tb"]
    assert [text.split()[0] for text in legend(drawn(figures.roc_curve(*sample(4, 40), names)))] == shown
    axes = drawn(figures.confusion_matrix(*sample(4, 40), names))
    assert [label.get_text() for label in axes.get_xticklabels()] == shown


def test_a_hundred_classes_are_not_all_named():
    names = [f"class {index}" for index in range(100)]
    assert legend(drawn(figures.roc_curve(*sample(100, 1000), names)))[5:] == ["95 better classes"]
    axes = drawn(figures.confusion_matrix(*sample(100, 1000), names))
    assert [label.get_text() for label in axes.get_yticklabels()] == names[::4]


def test_one_class():
    assert "Undefined" in drawn(figures.roc_curve([1, 1], [[1], [2]], "ab")).texts[0].get_text()
    axes = drawn(figures.confusion_matrix([1, 1], [[1], [2]], "ab"))
    assert axes.images[0].get_array().tolist() == [[0, 0], [0, 1]]
