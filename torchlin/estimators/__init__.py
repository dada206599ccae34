"""The scikit-learn surface, and saving and loading."""

from torchlin.estimators.models import LinearSVM, LogisticRegression, load

__all__ = ["LinearSVM", "LogisticRegression", "load"]
