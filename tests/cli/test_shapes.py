from pathlib import Path

import numpy as np
import pytest

import torchlin


@pytest.fixture
def frame(customers):
    known, debt, hours = np.random.default_rng(0).normal(size=(3, len(customers)))
    return customers.assign(known=known, debt=debt, hours=hours)


def test_flags_and_yaml_declare_the_same_columns(train, run, frame):
    flags = "--monotone age=increasing --special age=-999,age=0 --sign debt=-1 --log debt --offset known"
    report = train(f"{flags} --spline hours=3 --drop plan,member --json", frame=frame).report
    Path("job.yaml").write_text(
        """
        drop: [plan, member]
        sign: {debt: -1}
        columns:
          - {kind: bucketized, name: age, monotone: increasing, special: [-999, 0]}
          - {kind: offset, name: known}
          - {kind: numeric, name: debt, log: true}
          - {kind: spline, name: hours, df: 3}
        """
    )
    again = run(f"train --json --verbose 0 --config {report['run_dir']}/config.yaml").report
    for each in (report, again, train("--config job.yaml --json", frame=frame).report):
        assert list(map(repr, torchlin.load(each["model"]).columns_)) == [
            "Bucketized('age', monotone='increasing', special=[-999.0, 0.0])",
            "Offset('known')",
            "Numeric('debt', log=True, sign=-1)",
            "Spline('hours', df=3)",
        ]


@pytest.mark.parametrize("command", ["train", "tune --grid C=0.1,1"])
def test_constraints_speak_of_the_positive_class(run, frame, command):
    """Age raises the chance of `good`, the second class, which the weights point toward."""
    frame.to_csv("rows.csv", index=False)
    flags = "--data rows.csv --target label --verbose 0 --json --features age,known --positive bad"
    report = run(f"{command} {flags} --sign age=-1 --offset known").report
    model = torchlin.load(report["model"])
    assert model.coef_[0, 0] > 0.1 and model.coef_[0, 1] == -1
    assert model.fit("rows.csv", "label").coef_[0, 1] == -1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sign age", "--sign takes COL=+1 or COL=-1"),
        ("--monotone age=up", "monotone of 'age' must be"),
        ("--spline agee", "agee"),
        ("--offset age --penalty-factor age=2", "an offset has no penalty"),
    ],
)
def test_refusals(train, flags, message):
    result = train(flags)
    assert result.status and message in result.err
