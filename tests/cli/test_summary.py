import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from torchlin.data.splits import hold_out

EXPLAIN = "explain model.safetensors --intervals"


@pytest.mark.parametrize("by", [None, "--group", "--time"])
def test_the_rows_that_train_held_out_are_left_out(train, run, customers, by):
    frame = customers.assign(week=np.arange(300) // 6, good=(customers.label == "good") * 1)
    plan = "{kind: categorical, name: plan, reference: basic}"
    options = f"--features age,plan --C inf --seed 3 --positive good {f'{by} week' if by else ''}"
    assert train(f"--out model.safetensors {options} --columns", plan, frame=frame).status == 0
    keys = [frame.week.to_numpy() if by == flag else None for flag in ("--group", "--time")]
    rows = frame[~hold_out(frame.good.to_numpy(), 0.2, 3, *keys)]
    wanted = smf.logit("good ~ age + plan", rows).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": rows.week}
    )
    found = json.loads(run(f"{EXPLAIN} --data rows.csv --group week --json --out table.csv").out)
    table = pd.read_csv("table.csv", index_col="feature").loc[["(intercept)", "plan=plus", "plan=pro", "age"]]
    np.testing.assert_allclose(table[["estimate", "std_error"]].T, [wanted.params, wanted.bse], 5e-5)
    assert (found["observations"], found["cov"]) == (len(rows), "cluster")
    assert found["aic"] == pytest.approx(wanted.aic)


def test_counts_and_what_is_refused(train, run, customers):
    train(
        "--out model.safetensors --drop id --weight n --validation 0", frame=customers.assign(n=[1, 3] * 150)
    )
    printed = run(f"{EXPLAIN} --data rows.csv --frequency-weights --level 0.9 --reference-class good").out
    assert "600 observations: the odds of 'bad' against 'good'" in printed and "90% interval" in printed
    for words, reason in [
        (EXPLAIN, "Pass --data"),
        (f"{EXPLAIN} --data rows.csv --cov model", "--frequency-weights"),
        (f"{EXPLAIN} --data rows.csv --cov cluster", "--cov cluster and --group go together"),
        (f"{EXPLAIN} --data rows.csv --group clinic", "'clinic'"),
        ("explain model.safetensors --cov robust", "are for --intervals"),
    ]:
        result = run(words)
        assert result.status == 2 and reason in result.err, result.err


def test_built_in_data(run):
    run("train --dataset breast-cancer --verbose 0 --out model.safetensors")
    assert "The 5 of 31 coefficients" in run(f"{EXPLAIN} --dataset breast-cancer --top 5").out
