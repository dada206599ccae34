"""Wald tests and intervals: for each coefficient, and for each column's coefficients together."""

import numpy as np
import pandas as pd
from scipy import sparse, special

from torchlin.reporting.contrasts import odds_ratios
from torchlin.reporting.inference.cholesky import Cholesky, dependent
from torchlin.reporting.inference.newton import Optimum
from torchlin.reporting.inference.parameters import Parameters


def estimates_of(
    contrasts: sparse.csr_array, parameters: Parameters, found: Optimum, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of these contrasts of the stacked weights, class after class.

    Returns:
        The estimates, which are NaN if aliased and infinite if separated; which of them have a variance;
        and the covariance of those.
    """
    dense, absorbed, outputs = parameters
    terms = sparse.csr_array(sparse.kron(sparse.eye_array(outputs), contrasts @ dense.basis, "csr"))
    estimates, counts = (contrasts @ found.w).T.ravel(), np.diff(terms.indptr)
    is_absorbed = np.tile(np.diff((contrasts @ absorbed.basis).indptr) > 0, outputs)
    aliased = (counts > 0) & (abs(terms) @ ~found.information.aliased == 0)
    known = (counts > 0) & ~aliased & ~is_absorbed
    separated = is_absorbed & (np.abs(contrasts @ found.last_step).T.ravel() > 0.1)
    separated[known] = found.covariance.unbounded(terms[known], found.earlier)
    estimates[separated], estimates[aliased] = np.copysign(np.inf, estimates[separated]), np.nan
    known &= ~separated
    return estimates, known, terms[known] @ (terms[known] @ covariance).T


def by_coefficient(
    estimates: np.ndarray, errors: np.ndarray, units: np.ndarray, level: float
) -> dict[str, np.ndarray]:
    z, reach = estimates / errors, special.ndtri((1 + level) / 2) * errors
    low, high = estimates - reach, estimates + reach
    return {
        "estimate": estimates,
        "std_error": errors,
        "z": z,
        "p_value": 2 * special.ndtr(-np.abs(z)),
        "low": low,
        "high": high,
        "unit": units,
        "odds_ratio": odds_ratios(estimates * units),
        "odds_low": odds_ratios(low * units),
        "odds_high": odds_ratios(high * units),
    }


def _chi_square(estimates: np.ndarray, covariance: np.ndarray) -> float:
    """NaN if the covariance is singular, as that of too few clusters is."""
    if len(estimates) == 1:
        return float(estimates[0] ** 2 / covariance[0, 0]) if covariance[0, 0] > 0 else np.nan
    if dependent(covariance, covariance.diagonal()).any():
        return np.nan
    return float(estimates @ Cholesky.of(covariance, covariance.diagonal()).solve(estimates))


def by_column(
    columns: pd.Categorical, parameters: Parameters, found: Optimum, covariance: np.ndarray
) -> pd.DataFrame:
    """A joint test and the variance inflation of each column. `columns` has that of each dense feature.

    Aliased and separated coefficients are left out.
    """
    information, owners = found.information, np.tile(columns.codes, parameters.outputs)
    each = sparse.eye_array(len(owners), format="csr")
    usable = ~information.aliased & ~found.covariance.unbounded(each, found.earlier)
    estimates, matrix, rows = parameters.dense.flat(found.w), information.matrix, []
    intercepts = np.flatnonzero(owners < 0)
    explained = np.linalg.pinv(matrix[np.ix_(intercepts, intercepts)]) @ matrix[intercepts]
    for place in range(len(columns.categories)):
        own = np.flatnonzero((owners == place) & usable)
        if not len(own):
            rows.append((0, np.nan, np.nan))
            continue
        block = np.ix_(own, own)
        # Its covariance, against that if the model had no other column.
        alone = matrix[block] - matrix[np.ix_(own, intercepts)] @ explained[:, own]
        inflation = np.linalg.slogdet(found.covariance.matrix[block])[1] + np.linalg.slogdet(alone)[1]
        rows.append((len(own), _chi_square(estimates[own], covariance[block]), np.exp(inflation / len(own))))
    table = pd.DataFrame(rows, pd.Index(columns.categories, name="column"), ["df", "chi2", "vif"])
    table.insert(2, "p_value", special.chdtrc(table["df"], table["chi2"]))
    return table
