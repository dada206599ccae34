"""Metrics of a classifier, computed from its raw scores. Plots are in `torchlin.metrics.figures`."""

TITLES = {
    "roc_auc": "ROC AUC",
    "gini": "Gini",
    "average_precision": "Average precision",
    "ks": "KS",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "calibration_intercept": "Calibration intercept",
    "calibration_slope": "Calibration slope",
    "observed_over_expected": "Observed / expected",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
}
