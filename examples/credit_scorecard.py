"""Credit card default: from the raw file to a monotone scorecard, its report and its SQL.

    python examples/credit_scorecard.py "default of credit card clients.csv.gz" --out scorecard

The file is Yeh and Lien's, from the UCI repository: 30,000 accounts in Taiwan, in September 2005. The SQL is
run in DuckDB, which must be installed.
"""

from pathlib import Path

import duckdb
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from study import run

import torchlin
from torchlin import reporting
from torchlin.columns import Bucketized
from torchlin.export import to_sql

TARGET = "default payment next month"
# What a declined customer is told. Sex, age and marital status are left out, as lenders often must.
NAMES = {
    "PAY_0": "Months late in September",
    "PAY_2": "Months late in August",
    "PAY_3": "Months late in July",
    "PAY_4": "Months late in June",
    "PAY_6": "Months late in April",
    "LIMIT_BAL": "Credit limit",
    "PAY_AMT1": "Amount paid in September",
    "PAY_AMT2": "Amount paid in August",
    "PAY_AMT3": "Amount paid in July",
}
# A status below 1 is a code for a way of being on time, so it stays outside the order.
COLUMNS = [
    Bucketized("PAY_0", [2, 3], monotone="increasing", special=[-2, -1, 0]),
    *(Bucketized(name, [1, 3], monotone="increasing") for name in ("PAY_2", "PAY_3", "PAY_4", "PAY_6")),
    Bucketized("LIMIT_BAL", bins=10, monotone="decreasing"),
    *(Bucketized(f"PAY_AMT{month}", [1, 2000, 5000, 15_000], monotone="decreasing") for month in (1, 2, 3)),
]


def study(path: Path, out: Path) -> dict[str, float]:
    accounts = pd.read_csv(path, header=1)  # The first line only numbers the columns.
    train, test = train_test_split(accounts, test_size=0.3, stratify=accounts[TARGET], random_state=0)
    model = torchlin.LogisticRegression(columns=COLUMNS).fit(train, TARGET)
    card = reporting.scorecard(model, pdo=20, base=(600, 50), names=NAMES)
    print(card)

    evaluation = reporting.evaluate(model, test, TARGET, by="SEX")
    summary = reporting.summary(model, train, TARGET)
    about = "30% of the accounts, held out"
    reporting.write_report(
        model, evaluation, out / "report.html", data=about, summary=summary, scorecard=card
    )

    query = to_sql(card, "accounts", "duckdb", keep=["ID"], reasons=3)
    (out / "scorecard.sql").write_text(query)
    with duckdb.connect() as database:
        served = database.register("accounts", test).sql(query).df().set_index("ID").loc[test["ID"]]
    expected = pd.concat([card.points(test), card.reasons(test, 3)], axis=1).set_axis(served.index)
    served = served[expected.columns].astype(expected.dtypes)
    agrees = ((served == expected) | (served.isna() & expected.isna())).all(axis=1)

    # What the constraints and the choice of columns cost.
    everything = train.drop(columns="ID")
    free = torchlin.LogisticRegression(bins="auto", C=0.01).fit(everything, TARGET)
    return {
        "Gini of the scorecard's model": evaluation.metrics["gini"] or 0,
        "Gini of its whole points": 2 * roc_auc_score(test[TARGET], -expected["points"]) - 1,
        "Gini with every column, unconstrained": 2 * roc_auc_score(test[TARGET], free.decision_function(test))
        - 1,
        "share of accounts on which the SQL agrees": agrees.mean(),
    }


if __name__ == "__main__":
    run(study, __doc__)
