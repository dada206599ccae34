"""A GPU that runs out of memory, and kernels that keep within theirs."""

import warnings

import numpy as np
import pytest
import torch
from benchmarks.reference import Reference

import torchlin
from tests.gpu.tables import COLUMNS, as_tensors
from torchlin import LogisticRegression
from torchlin.kernels import BACKENDS
from torchlin.kernels.wrappers import streamed
from torchlin.objective.losses import LOGISTIC
from torchlin.solvers.auto import AutoSolver

pytestmark = [pytest.mark.triton, pytest.mark.usefixtures("whole_tiles")]


@pytest.mark.parametrize(("failures", "backend"), [(1, "triton, streamed"), (2, "numba")])
@pytest.mark.parametrize("tensors", [False, True])
def test_running_out_of_memory_moves_the_run(gpu, table, monkeypatch, failures, backend, tensors):
    X, y = table(12_000)
    frame, there = as_tensors(X, gpu)
    end_epoch, calls = AutoSolver.end_epoch, []

    def short_of_memory(self):
        calls.append(self.w.is_cuda)
        if len(calls) <= failures:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        end_epoch(self)

    monkeypatch.setattr(AutoSolver, "end_epoch", short_of_memory)
    monkeypatch.setattr("torchlin.solvers.auto.SPECIALISED", ())
    monkeypatch.setattr(streamed, "BLOCK_CELLS", 50_000)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = LogisticRegression(columns=COLUMNS, device=gpu).fit(there if tensors else frame, y)
    assert (model.backend_, calls[:2]) == (backend, [True, False])
    assert ["ran out of memory" in str(warning.message) for warning in caught] == [True] * (failures - 1)
    reference = Reference(
        frame.astype({"shop": "category", "colour": "Int8"}).astype({"colour": "category"}), y
    )
    assert reference.gap(model, "logistic") < 1e-4


def test_tensors_leave_a_full_gpu_without_more_work_on_it(gpu, monkeypatch):
    def full(*arguments, **options):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    data = torch.arange(600.0, device=gpu).view(200, 3) % 7
    monkeypatch.setattr("torchlin.data.dataset.distinct_on_gpu", full)
    monkeypatch.setattr("torchlin.runtime.cuda.BLOCK_CELLS", 30)
    model = LogisticRegression().fit(data[:, :2], data[:, 2] > 3, data[:, 0])
    assert model.device_ == "cpu"
    data = data.cpu().numpy()
    expected = LogisticRegression().fit(data[:, :2], data[:, 2] > 3, data[:, 0])
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-9)


def test_other_errors_are_not_taken_for_a_lack_of_memory(gpu, table, monkeypatch):
    def broken(self):
        assert self.w.is_cuda
        raise RuntimeError("illegal memory access")

    monkeypatch.setattr(AutoSolver, "end_epoch", broken)
    with pytest.raises(RuntimeError, match="illegal"):
        LogisticRegression(device=gpu).fit(*table(100))


@pytest.mark.parametrize("outputs", [1, 3])
def test_values_that_are_not_finite_stay_inside_the_result(gpu, monkeypatch, outputs):
    spare = []

    def with_room_behind(self, shape, **options):
        memory = self.new_full((int(np.prod(shape)) + 200,), 0, **options)
        spare.append(memory[-200:])
        return memory[:-200].view(shape)

    codes = torch.arange(9, dtype=torch.int32)[:, None] % 3 + 1
    batch = torchlin.Batch(torch.ones(9, 2), codes, None, codes[:, 0] % 2).to(gpu)
    monkeypatch.setattr(torch.Tensor, "new_zeros", with_room_behind)
    gradient, _ = BACKENDS["triton"]().gradient(
        batch, torch.full((7, outputs), torch.nan, device=gpu), LOGISTIC
    )
    assert gradient[-1].isnan().all()
    assert not torch.cat(spare).any()
