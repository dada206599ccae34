"""The manual's ways to serve a model with other tools."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from random_columns import draw_rows

from torchlin import LogisticRegression
from torchlin.columns import Crossed, Date, MultiValued
from torchlin.export import to_onnx

MANUAL = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()


@pytest.fixture(scope="module")
def clicks():
    generator = np.random.default_rng(0)
    columns = [
        *("amount", "city", "tags", Crossed(["tags", "plan"], 50), Date("at", timezone="Europe/Oslo")),
        *(MultiValued("ids", weights="shares"), MultiValued("words", separator="|")),
    ]
    model = LogisticRegression(columns=columns)
    model.fit(draw_rows(generator, 200, 1, 0, lists=True), generator.choice(["no", "yes"], 200))
    return model, draw_rows(generator, 60, 2, 0.2, lists=True)


def test_onnxruntime_alone_serves_records(clicks, tmp_path):
    model, frame = clicks
    (tmp_path / "model.onnx").write_bytes(to_onnx(model))
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    for record in records:
        record["at"] = record["at"] and datetime.fromisoformat(str(record["at"])).replace(tzinfo=UTC)
    for record in records[::2]:  # As JSON brings them.
        record["at"] = record["at"].replace(tzinfo=None).isoformat() if record["at"] else ""
    for record in records[::3]:
        record["tags"] = record["tags"] and tuple(record["tags"])
    (recipe,) = re.findall(r"```py\n(.*?)```", MANUAL, re.DOTALL)
    others = "import sys; sys.modules.update(dict.fromkeys(['torchlin', 'torch', 'onnx', 'pandas']))"
    call = f"import datetime as d; print(json.dumps(predict({repr(records).replace('datetime.', 'd.')})))"
    program = "\n".join([others, recipe, call])
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert not done.stderr
    found = json.loads(done.stdout)
    np.testing.assert_allclose(found["p_yes"], model.predict_proba(frame)[:, 1], atol=1e-5, rtol=0)
    assert found["prediction"] == model.predict(frame).tolist()


@pytest.mark.filterwarnings("ignore:::mlflow")
def test_mlflow_saves_and_loads_a_model(clicks, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    import mlflow.pyfunc
    import mlflow.sklearn

    model, frame = clicks
    record = frame.to_dict("records")[0]
    wanted = model.predict_proba(record)
    (serialization,) = re.findall(r'save_model\(.*serialization_format="(\w+)"', MANUAL)
    # Given no requirements, MLflow finds them by loading the model in another process, which is slow.
    mlflow.sklearn.save_model(model, "model", serialization_format=serialization, pip_requirements=[])
    np.testing.assert_array_equal(mlflow.sklearn.load_model("model").predict_proba(record), wanted)
    np.testing.assert_array_equal(mlflow.pyfunc.load_model("model").predict(frame), model.predict(frame))
