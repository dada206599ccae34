from torchlin.estimators.linear import LogisticRegression
from torchlin.estimators.loading import load
from torchlin.estimators.svm import RBFSVM, LinearSVM

__all__ = ["RBFSVM", "LinearSVM", "LogisticRegression", "load"]
