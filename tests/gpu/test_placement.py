"""Which device and back end a fit takes, and where its model can go."""

import pickle
import warnings
from shutil import which

import numpy as np
import pytest
from processes import python

from tests.gpu.tables import COLUMNS, as_tensors
from torchlin import LogisticRegression
from torchlin.model import devices
from torchlin.runtime.cuda import runs_triton

pytestmark = pytest.mark.triton


@pytest.mark.parametrize(
    ("rows", "options", "device"),
    [
        (100, {}, "cpu"),
        (400, {}, "cuda:0"),
        (400, {"backend": "numba"}, "cpu"),
        (400, {"solver": "sgd"}, "cpu"),
        (400, {"solver": "sgd", "batch_size": 100_000}, "cuda:0"),
        (100, {"backend": "triton"}, "cuda:0"),
    ],
)
def test_auto_takes_a_gpu_where_it_gains(gpu, table, monkeypatch, rows, options, device):
    monkeypatch.setattr(devices, "_CELLS_FOR_A_GPU", 1000)
    with warnings.catch_warnings(action="ignore"):
        assert LogisticRegression(max_epochs=1, **options).fit(*table(rows)).device_ == device


@pytest.fixture
def cold_triton(gpu, monkeypatch, tmp_path):
    """Triton as it is before its first launch on a real GPU, with an empty cache."""
    from triton import runtime
    from triton.backends.nvidia.driver import CudaDriver

    for module in (
        "encoding.pack_cuda",
        "kernels.gpu.backend",
    ):  # Imported while the interpreter is still on.
        monkeypatch.setattr(f"torchlin.{module}.launch", None)
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_LIBCUDA_PATH", str(tmp_path))
    monkeypatch.setattr(runtime, "driver", type(runtime.driver)())
    monkeypatch.setattr(CudaDriver, "is_active", lambda: True)
    runs_triton.cache_clear()
    yield runtime.driver
    runs_triton.cache_clear()


def test_triton_runs_once_its_driver_has_started(gpu, cold_triton):
    cold_triton.set_active(object())
    assert runs_triton(gpu)


@pytest.mark.parametrize(
    ("compiler", "cause"), [(None, "C compiler"), ("absent", "No such file"), (which("false"), "exit status")]
)
def test_without_a_working_c_compiler_torch_runs(
    gpu, cold_triton, table, monkeypatch, caplog, compiler, cause
):
    from triton.runtime import build

    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CC", compiler) if compiler else monkeypatch.delenv("CC", raising=False)
    if hasattr(build, "_find_compiler"):  # Triton remembers its answer.
        monkeypatch.setattr(build, "_find_compiler", build._find_compiler.__wrapped__)
    X, y = table(200)
    frame, tensors = as_tensors(X, gpu)
    with caplog.at_level("INFO", "torchlin"):
        model = LogisticRegression(columns=COLUMNS, device=gpu).fit(tensors, y)
    assert cause in caplog.text
    assert (model.backend_, model.device_) == ("torch", "cuda:0")
    expected = LogisticRegression(columns=COLUMNS).fit(frame, y)
    np.testing.assert_allclose(model.predict_proba(tensors), expected.predict_proba(frame), atol=1e-2)


def test_a_model_from_a_gpu_scores_without_one(gpu, table, tmp_path):
    X, y = table(300)
    model = LogisticRegression(device="cuda", backend="triton").fit(X, y)
    model.save(tmp_path / "model")
    (tmp_path / "both").write_bytes(pickle.dumps((model, X, model.decision_function(X))))
    program = (
        "import numpy, pickle, sys, torchlin\n"
        "model, X, scores = pickle.load(open(sys.argv[1] + '/both', 'rb'))\n"
        "for each in model, torchlin.load(sys.argv[1] + '/model'):\n"
        "    numpy.testing.assert_allclose(each.decision_function(X), scores, atol=1e-5)"
    )
    result = python("-c", program, tmp_path, env={"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "0"})
    assert result.status == 0, result.err
