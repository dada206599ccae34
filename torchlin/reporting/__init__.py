"""Evaluating and explaining a fitted model. Plots are in `figures`, and the HTML report in `page`."""

from torchlin.reporting.evaluation import Evaluation, evaluate
from torchlin.reporting.explanation import coefficients, contributions, reasons
from torchlin.reporting.importance import permutation_importance
from torchlin.reporting.inference.result import Summary
from torchlin.reporting.inference.summary import summary
from torchlin.reporting.page import write_report
from torchlin.reporting.path import RegularisationPath, regularisation_path
from torchlin.reporting.scorecards import Scorecard, scorecard

__all__ = [
    "Evaluation",
    "RegularisationPath",
    "Scorecard",
    "Summary",
    "coefficients",
    "contributions",
    "evaluate",
    "permutation_importance",
    "reasons",
    "regularisation_path",
    "scorecard",
    "summary",
    "write_report",
]
