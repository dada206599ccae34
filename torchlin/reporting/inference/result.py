"""What `summary` returns, and how it prints."""

import math
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
import pyarrow as pa

from torchlin.data.schema import Label
from torchlin.reporting.display import Displayed, TextTable
from torchlin.reporting.tables import feature_label, formatted

_MOST_ROWS = 100


def _p_value(value: float) -> str:
    return "<0.0001" if value < 1e-4 else formatted(value, ".4f")


def _records(table: pd.DataFrame) -> list[dict[str, object]]:
    """JSON has no NaN or infinity."""
    finite = table.reset_index().replace([np.inf, -np.inf], np.nan)
    return pa.Table.from_pandas(finite, preserve_index=False).to_pylist()


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Displayed):
    """The estimates of a logistic regression, with their standard errors.

    Attributes:
        coefficients: by feature, or with more than two classes by class and feature. `estimate`, `std_error`,
            `z`, `p_value`, `low` and `high` are of the log-odds. `odds_ratio`, `odds_low` and `odds_high` are
            for an increase of one `unit`. `reference` marks the level that the others are set against.
        columns: by column, the Wald test that all its coefficients are zero: `df`, `chi2` and `p_value`; and
            `vif`, the variance inflation factor.
        covariance: of the estimates that have a standard error.
        observations: the rows, or the sum of their frequency weights.
        classes: those whose odds are against `reference_class`.
        cov, clusters, level: the kind of error; how many groups there are, if any; the intervals' coverage.
        degrees_of_freedom: how many parameters are estimated. A penalty makes them count for less.
        aic, bic: None if the rows have sampling or class weights, or some levels have no standard errors.
        objective: the model's `objective_`, by which a report knows whose summary this is.
        notes: what a reader needs to know about these figures.
    """

    coefficients: pd.DataFrame
    columns: pd.DataFrame
    covariance: pd.DataFrame
    observations: int
    classes: list[Label]
    reference_class: Label
    cov: str
    clusters: int | None
    level: float
    deviance: float
    null_deviance: float
    degrees_of_freedom: float
    aic: float | None
    bic: float | None
    objective: float
    notes: list[str]

    def to_dict(self) -> dict[str, object]:
        """JSON values, without the covariance."""
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "covariance"}
        return values | {"coefficients": _records(self.coefficients), "columns": _records(self.columns)}

    def _heading(self) -> str:
        odds = repr(self.classes[0]) if len(self.classes) == 1 else "each class"
        errors = {
            "model": "model-based",
            "robust": "robust",
            "cluster": f"clustered in {self.clusters or 0:,} groups",
        }
        return (
            f"Logistic regression on {self.observations:,} observations: the odds of {odds} against "
            f"{self.reference_class!r}. Standard errors are {errors[self.cov]}."
        )

    def _fit(self) -> TextTable:
        figures = {
            "Deviance": self.deviance,
            "Null deviance": self.null_deviance,
            "AIC": self.aic,
            "BIC": self.bic,
        }
        cells = {name: f"{value:,.2f}" for name, value in figures.items() if value is not None}
        cells["Parameters"] = f"{self.degrees_of_freedom:,.1f}".removesuffix(".0")
        return TextTable("Fit", list(cells), [list(cells.values())], 0)

    def _coefficients(self, most: int) -> TextTable:
        table, title = self.coefficients.reset_index(), "Coefficients"
        if len(table) > most:
            title = (
                f"The {most} of {len(table):,} coefficients that are furthest from zero, in standard errors"
            )
            table = table.loc[table["z"].abs().nlargest(most).index].sort_index()
        keys = ["class"] * ("class" in table)
        rows = [
            [
                *(str(row[key]) for key in keys),
                feature_label(row["feature"], row),
                "aliased" if math.isnan(row["estimate"]) else f"{row['estimate'] + 0:.4g}",
                formatted(row["std_error"], ".4g"),
                formatted(row["z"], ".2f"),
                _p_value(row["p_value"]),
                formatted(row["odds_ratio"], ".4g"),
                "" if math.isnan(row["odds_low"]) else f"{row['odds_low']:.4g} to {row['odds_high']:.4g}",
            ]
            for row in table.to_dict("records")
        ]
        heads = [
            "Feature",
            "Estimate",
            "Std. error",
            "z",
            "p-value",
            "Odds ratio",
            f"{100 * self.level:g}% interval",
        ]
        return TextTable(title, [*map(str.capitalize, keys), *heads], rows, 1 + len(keys))

    def _columns(self, most: int) -> TextTable:
        table, title = self.columns.reset_index(), "Joint tests"
        if len(table) > most:
            title = f"Joint tests: the {most} largest of {len(table):,}"
            table = table.loc[table["chi2"].nlargest(most).index].sort_index()
        rows = [
            [name, str(df), formatted(chi2, ",.2f"), _p_value(p_value), formatted(vif, ",.2f")]
            for name, df, chi2, p_value, vif in table.itertuples(index=False)
        ]
        return TextTable(title, ["Column", "df", "Chi-square", "p-value", "VIF"], rows)

    def parts(self, most: int) -> list[TextTable | str]:
        """What it prints, with at most so many rows in a table."""
        return [self._heading(), self._coefficients(most), self._columns(most), self._fit(), *self.notes]

    def _parts(self) -> list[TextTable | str]:
        return self.parts(_MOST_ROWS)
