import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from torchlin.metrics import quick


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("classes", [2, 4])
def test_measures_are_scikit_learns(seed, classes):
    generator = np.random.default_rng(seed)
    targets, weights = generator.integers(0, classes, 300), generator.random(300) if seed % 2 else None
    logits = generator.normal(size=(300, classes)).round(1) * (np.arange(classes) > 0)
    rows = (targets, logits[:, 1] if classes == 2 else logits, weights)
    assert quick.accuracy(*rows) == pytest.approx(
        metrics.accuracy_score(targets, logits.argmax(1), sample_weight=weights)
    )
    assert quick.log_loss(*rows) == pytest.approx(
        metrics.log_loss(targets, softmax(logits, 1), sample_weight=weights)
    )
    if classes == 2:
        assert quick.roc_auc(*rows) == pytest.approx(metrics.roc_auc_score(*rows[:2], sample_weight=weights))
