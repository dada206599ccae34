"""Standard errors, intervals and tests for a logistic regression. `summary.py` takes the steps in order."""
